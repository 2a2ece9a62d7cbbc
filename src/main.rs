//! The `ouzel` command.

fn main() -> std::process::ExitCode {
    ouzel::run(std::env::args_os())
}
