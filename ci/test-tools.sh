#!/bin/sh
# Installs the programs that the tests need and this machine lacks. Rust itself must be there.
set -eu

missing=
# need PACKAGE COMMAND...: the package is missing unless the command works.
need() {
  package=$1
  shift
  "$@" >/dev/null 2>&1 || missing="$missing $package"
}

need build-essential command -v c++
need pkg-config command -v pkg-config
need golang-go command -v go
need openmpi-bin command -v mpirun.openmpi
need mpich command -v mpirun.mpich
need python3-venv python3 -c 'import ensurepip'

if [ -n "$missing" ]; then
  if ! command -v apt-get >/dev/null; then
    echo "The tests need what Debian calls:$missing. Install your system's packages for these." >&2
    exit 1
  fi
  echo "Installing what the tests need:$missing"
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -q
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy $missing
fi

if ! command -v cargo >/dev/null; then
  echo "Install Rust from https://rustup.rs." >&2
  exit 1
fi
cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
