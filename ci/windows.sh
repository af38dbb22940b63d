#!/bin/sh
# windows.sh ARCH FOLDER: leaves libmxnet.dll and its import library in the folder, and those of 2017 in its legacy/.
# They need only the C runtime that comes with Windows 10. ci/requirements.txt has the tools.
set -eu
cd "$(dirname "$0")/.."
[ "$1" = x86_64 ] || { echo "The library for Windows is built only for x86_64." >&2; exit 1; }
target=x86_64-pc-windows-gnullvm
. ci/rust-for.sh

export CARGO_TARGET_DIR=build/cross CARGO_TARGET_X86_64_PC_WINDOWS_GNULLVM_LINKER="$PWD/ci/windows-linker.sh"
cargo build --release --locked --target $target -p mxide-capi -p mxide-capi-legacy --features "${FEATURES:-}"

built=$CARGO_TARGET_DIR/$target/release
mkdir -p "$2/legacy"
cp $built/mxnet.dll "$2/libmxnet.dll"
cp $built/libmxnet.dll.a "$2/libmxnet.lib"
cp $built/mxnet_legacy.dll "$2/legacy/libmxnet.dll"
cp $built/libmxnet_legacy.dll.a "$2/legacy/libmxnet.lib"
