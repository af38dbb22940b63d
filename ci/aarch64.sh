#!/bin/sh
# Cross-builds for aarch64, and runs the kernels' tests and the conformance suite under qemu.
set -eu
cd "$(dirname "$0")/.."
target=aarch64-unknown-linux-gnu

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-gcc >/dev/null; then
  echo "Install the packages qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross." >&2
  exit 1
fi
. ci/rust-for.sh

export CARGO_TARGET_DIR=build/aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
cargo test -q --locked --target $target -p mxide-kernels
cargo test -q --locked --target $target -p mxide-engine --test pool
cargo build -q --locked --target $target -p mxide-capi
library=$CARGO_TARGET_DIR/$target/debug
aarch64-linux-gnu-gcc -std=c99 -O1 -D_XOPEN_SOURCE=700 capi-tests/*.c -Iinclude -L$library -lmxnet -lm -pthread \
  -o $library/conformance
CC=aarch64-linux-gnu-gcc qemu-aarch64 -E LD_LIBRARY_PATH=$library $library/conformance
