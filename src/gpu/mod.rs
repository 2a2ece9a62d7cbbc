//! The OpenCL runtime that inference and training share: devices, programs and their cache,
//! launch lists, and waiting with a deadline.

pub mod api;
pub mod cache;
mod device;
pub mod hardware;
pub mod launch_list;
pub mod pace;
pub mod replay;
mod session;
pub mod signature;
pub mod source;
pub mod wait;

pub use crate::util::error::BackendError;
pub use device::{Device, DeviceLimits, devices, platforms};
pub use hardware::MatrixUnits;
pub use session::DeviceSession;
