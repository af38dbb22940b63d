# Sourced: makes sure that $RUSTC, or else rustc, has the standard library for $target.
# shellcheck shell=sh disable=SC2154
if [ ! -d "$(rustc --print target-libdir --target "$target")" ]; then
  toolchain=$PWD/build/rust-$target
  standard_library=rust-std-$target
  if [ "$target" = x86_64-pc-windows-gnullvm ]; then
    # conda-forge has only the source of this one, so Cargo compiles it.
    standard_library=rust-src
    export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
  fi
  if [ ! -d "$toolchain" ]; then
    command -v micromamba >/dev/null || { echo "Run 'rustup target add $target', or install micromamba." >&2; exit 1; }
    micromamba create -qy -p "$toolchain" -c conda-forge --no-deps rust=1.94.0 "$standard_library=1.94.0" \
      "rust-std-$(uname -m)-unknown-linux-gnu=1.94.0" libzlib libgcc libstdcxx
  fi
  export RUSTC="$toolchain/bin/rustc"
fi
