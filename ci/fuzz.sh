#!/bin/sh
# fuzz.sh SECONDS [TARGET...]: runs fuzz targets for so long each. Findings go to fuzz/artifacts.
set -eu
cd "$(dirname "$0")/.."
seconds=$1
shift
export PATH="$PATH:$PWD/build/bin"
cargo fuzz --version >/dev/null 2>&1 || cargo install --locked --root build cargo-fuzz

MXNET_LIBRARY_PATH=$PWD/dist/lib/libmxnet.so PYTHONPATH=tests:tests/operators \
  build/venv/bin/python fuzz/seeds.py build/corpus
TMPDIR=$(mktemp -d -p /dev/shm)
export TMPDIR
trap 'rm -r "$TMPDIR"' EXIT
# The parsers are safe Rust, so overflow checks take a sanitizer's place, and stable Rust will do.
for target in ${*:-$(cargo fuzz list)}; do
  cargo fuzz run --dev --sanitizer none --target-dir build/fuzz "$target" "build/corpus/$target" -- \
    -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_final_stats=1
done
