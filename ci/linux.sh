#!/bin/sh
# linux.sh ARCH FOLDER: leaves libmxnet.so and the Python package's _calls.abi3.so in the folder, and the library of 2017
# in its legacy/. They need no more than glibc 2.17. The code is that of `make`; only the link differs, and Zig does that.
# ci/requirements.txt has the tools.
set -eu
cd "$(dirname "$0")/.."
target=$1-unknown-linux-gnu
mkdir -p "$2/legacy"
folder=$(cd "$2" && pwd)
compile="cargo-zigbuild zig cc -- -target $1-linux-gnu.2.17"

# Zig would build in an unwinder of its own, which cannot pass on an exception that the host's C++ library throws. So the
# link gets a stand-in that has just the names of the system's.
first="DeleteException GetDataRelBase GetIP GetLanguageSpecificData GetRegionStart GetTextRelBase RaiseException Resume
  SetGR SetIP"
names() { for name in "$@"; do printf '_Unwind_%s;' "$name"; done; }
# shellcheck disable=SC2086
echo "GCC_3.0 { $(names $first) }; GCC_3.3 { $(names Backtrace) }; GCC_4.2.0 { $(names GetIPInfo) };" >"$folder/unwinder.map"
for name in $first Backtrace GetIPInfo; do echo "void _Unwind_$name(void) {}"; done >"$folder/unwinder.c"
$compile -shared -fPIC -Wl,-soname,libgcc_s.so.1 -Wl,--version-script,"$folder/unwinder.map" "$folder/unwinder.c" \
  -o "$folder/unwinder.so"

cat >"$folder/zig-cc" <<END
#!/bin/sh
for argument; do
  shift
  if [ "\$argument" = -lgcc_s ]; then set -- "\$@" "$folder/unwinder.so"; else set -- "\$@" "\$argument"; fi
done
exec $compile "\$@"
END
chmod +x "$folder/zig-cc"

built=${CARGO_TARGET_DIR:-target}/release
cross=
if [ "$1" != "$(uname -m)" ]; then
  . ci/rust-for.sh
  export CARGO_TARGET_DIR=build/cross
  built=build/cross/$target/release
  cross=--target=$target
fi
cargo rustc --release --locked ${cross:+"$cross"} -p mxide-capi --features "${FEATURES:-}" -- -C linker="$folder/zig-cc"
cp "$built/libmxnet.so" "$folder/"
cargo rustc --release --locked ${cross:+"$cross"} -p mxide-capi-legacy -- -C linker="$folder/zig-cc"
cp "$built/libmxnet_legacy.so" "$folder/legacy/libmxnet.so"
PYO3_NO_PYTHON=1 cargo rustc --release --locked --target="$target" --manifest-path python/calls/Cargo.toml \
  --target-dir build/calls -- -C linker="$folder/zig-cc"
cp "build/calls/$target/release/libmxide_calls.so" "$folder/_calls.abi3.so"
