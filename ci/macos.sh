#!/bin/sh
# macos.sh ARCH FOLDER: leaves libmxnet.dylib in the folder, and that of 2017 in its legacy/.
# Rust's own LLD links them, since Zig would export every symbol. ci/requirements.txt has the tools.
set -eu
cd "$(dirname "$0")/.."
[ "$1" = aarch64 ] || { echo "The library for macOS is built only for aarch64." >&2; exit 1; }
target=aarch64-apple-darwin
. ci/rust-for.sh

# All that the link needs of Apple's SDK is a list of what the system library exports, and Zig carries one. LLD refuses
# the newest architecture in that list, and does not find plain arm64 there, so the one is renamed to the other.
export SDKROOT="$PWD/build/cross/MacOSX.sdk"
zig=$(python -c 'import ziglang; print(*ziglang.__path__)')
mkdir -p "$SDKROOT/usr/lib"
for name in System c m iconv; do
  sed 's/arm64e\.x1-/arm64-/g' "$zig/lib/libc/darwin/libSystem.tbd" >"$SDKROOT/usr/lib/lib$name.tbd"
done

# A dependency has a file of assembly.
export CC_aarch64_apple_darwin="cargo-zigbuild zig cc -- -target aarch64-macos.11.0"
export AR_aarch64_apple_darwin="python -m ziglang ar"
export CARGO_TARGET_DIR=build/cross CARGO_TARGET_AARCH64_APPLE_DARWIN_LINKER=rust-lld MACOSX_DEPLOYMENT_TARGET=11.0
cargo build --release --locked --target $target -p mxide-capi -p mxide-capi-legacy --features "${FEATURES:-}"

built=$CARGO_TARGET_DIR/$target/release
mkdir -p "$2/legacy"
cp $built/libmxnet.dylib "$2/"
cp $built/libmxnet_legacy.dylib "$2/legacy/libmxnet.dylib"
