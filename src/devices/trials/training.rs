//! Tries training's kernels in a child, once for each device, driver and network.

use std::sync::atomic::AtomicBool;

use serde::Serialize;

use super::child::{ChildRequest, DeviceName};
use super::supervisor::{ChildOutcome, supervise};
use crate::gpu::cache::{KERNELS_DIGEST, file_stem};
use crate::gpu::pace::driver_timeout;
use crate::gpu::{BackendError, Device};
use crate::util::cache::{cache_folder, write_cached};

/// A stage of the trial builds about twenty programs, or takes a whole step on a slow device.
const TIMEOUTS: u32 = 5;

/// Says how the driver crashed or hung, if it did. It fails if the trial is stopped or killed, and
/// leaves any other failure for the trainer to report.
pub fn try_training(
    device: &Device,
    trial: &impl Serialize,
    stop: &AtomicBool,
) -> Result<Option<String>, BackendError> {
    let trial = serde_json::to_string(trial).expect("it is plain data");
    let subject = format!("[{trial},{KERNELS_DIGEST:?}]").into_bytes();
    let name = format!(
        "{}-training-{:08x}.json",
        file_stem(device),
        crc32fast::hash(&subject)
    );
    let record = cache_folder().map(|folder| folder.join("trials").join(name));
    if record.as_ref().is_some_and(|path| path.exists()) {
        return Ok(None);
    }
    let request = ChildRequest::Train(DeviceName::of(device), trial);
    match supervise(&request, TIMEOUTS * driver_timeout(), stop, drop) {
        Some(ChildOutcome::Crashed(crash)) => Ok(Some(crash.to_string())),
        Some(ChildOutcome::Killed(cause)) => Err(cause),
        Some(ChildOutcome::Stopped) => Err(BackendError("stopped while trying the kernels".into())),
        Some(ChildOutcome::Finished) => {
            // Without a cache the trial is only repeated.
            let _ = record.map(|path| write_cached(&path, &subject));
            Ok(None)
        }
        None | Some(ChildOutcome::Failed(_)) => Ok(None),
    }
}
