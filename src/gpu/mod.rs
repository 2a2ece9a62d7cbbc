//! The OpenCL runtime that inference and training share: devices, programs and their cache, and
//! waiting with a deadline.

pub mod api;
pub mod cache;
mod device;
pub mod pace;
mod session;
pub mod source;

pub use device::{Device, Limits, devices, platforms};
pub use session::Session;

/// A device's failure, worded for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BackendError(pub String);
