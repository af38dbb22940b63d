# Sourced: makes sure that $RUSTC, or else rustc, has the standard library for $target.
# shellcheck shell=sh disable=SC2154
if [ ! -d "$(rustc --print target-libdir --target "$target")" ]; then
  toolchain=$PWD/build/rust-$target
  if [ ! -d "$toolchain" ]; then
    command -v micromamba >/dev/null || { echo "Run 'rustup target add $target', or install micromamba." >&2; exit 1; }
    micromamba create -qy -p "$toolchain" -c conda-forge --no-deps rust=1.94.0 "rust-std-$target=1.94.0" \
      "rust-std-$(uname -m)-unknown-linux-gnu=1.94.0" libzlib libgcc libstdcxx
  fi
  export RUSTC="$toolchain/bin/rustc"
fi
