#!/usr/bin/env bash
# Builds Ouzel for 64-bit Arm Linux, and runs the CPU's golden tests on it under qemu-user.
#
# Needs Rust's standard library for that target (`rustup target add aarch64-unknown-linux-gnu`), and
# Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user. The tests themselves run on
# the host. ARM_CARGO names another cargo for the Arm build, which also gets this script's arguments.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/target/arm
target=aarch64-unknown-linux-gnu
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    "${ARM_CARGO:-cargo}" build --locked --target "$target" --target-dir "$folder" "$@"

export OUZEL_BINARY=$folder/ouzel
printf '#!/usr/bin/env bash\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu %q "$@"\n' \
    "$folder/$target/debug/ouzel" >"$OUZEL_BINARY"
chmod +x "$OUZEL_BINARY"

"$OUZEL_BINARY" eval --backend cpu --weights tests/golden/conv-mish-canonical.pb.gz <<<startpos 2>&1 |
    grep NEON
cargo test --test cli -- --ignored --exact golden::cpu_briefly
