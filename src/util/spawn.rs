//! What all child processes have in common.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io};

/// Khronos's OpenCL loader splits these lists in place, in the process's own environment. A child
/// would inherit only the first entry, and find only the first driver.
const DRIVER_LISTS: [&str; 2] = ["OCL_ICD_FILENAMES", "OPENCL_LAYERS"];

/// Set where Ouzel runs inside an interpreter, which is then the process's executable.
pub static INTERPRETER_COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();

/// The program that starts Ouzel's command line, and any arguments that must come first.
pub fn own_command() -> io::Result<Vec<OsString>> {
    match INTERPRETER_COMMAND.get() {
        Some(words) => Ok(words.clone()),
        None => Ok(vec![env::current_exe()?.into()]),
    }
}

/// The lists as they were at the first call, which must come before the first call of OpenCL.
pub fn driver_lists() -> &'static [(&'static str, OsString)] {
    static LISTS: OnceLock<Vec<(&str, OsString)>> = OnceLock::new();
    let read = |name| Some((name, env::var_os(name)?));
    LISTS.get_or_init(|| DRIVER_LISTS.into_iter().filter_map(read).collect())
}

/// A child that sees the same OpenCL drivers, opens no console window, and does not get the
/// terminal's Ctrl-C, which would look like a crash.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.envs(driver_lists().iter().map(|(name, list)| (name, list)));
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    {
        const CREATE_NO_WINDOW: u32 = 0x0800_0000;
        std::os::windows::process::CommandExt::creation_flags(&mut command, CREATE_NO_WINDOW);
    }
    command
}
