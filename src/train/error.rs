//! Why training stopped.

use crate::backend::BackendError;

#[derive(Debug, thiserror::Error)]
pub enum TrainError {
    #[error(transparent)]
    Device(#[from] BackendError),
    #[error("the loss is not finite")]
    NotFinite,
    #[error("the data has no position to train on")]
    NoPositions,
    /// A network, a stored state or a batch size that training cannot use.
    #[error("{0}")]
    Unusable(String),
}
