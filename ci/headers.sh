#!/bin/sh
# headers.sh DIRECTORY: generates the C headers there. CBINDGEN names the program.
set -eu
directory=$1
config=$(mktemp)
trap 'rm -f "$config"' EXIT

generate() {
  cat cbindgen.toml "ci/headers/$1.toml" >"$config"
  printf '\n[defines]\n"feature = legacy" = "MXNET_LEGACY_ABI"\n' >>"$config"
  mkdir -p "$(dirname "$directory/$3")"
  "${CBINDGEN:-cbindgen}" --quiet --config "$config" "src/capi/$2" >"$directory/$3"
}

generate mx mx/mod.rs mxnet/c_api.h
generate predict predict.rs mxnet/c_predict_api.h
generate nnvm nnvm/mod.rs nnvm/c_api.h
generate mxide mxide.rs mxide.h
