//! The `ouzel` command.

fn main() -> std::process::ExitCode {
    ouzel::enable_child_processes();
    ouzel::run(std::env::args_os())
}
