//! The error that the OpenCL runtime and the backends share.

/// A device's failure, worded for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BackendError(pub String);
