#!/bin/sh
# headers.sh ROOT: generates the C headers in ROOT/include, and in ROOT/src/capi/legacy/include those that the 2017
# library has in their place. CBINDGEN names the program.
set -eu
current=$1/include
legacy=$1/src/capi/legacy/include
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# generate HEADER SETTINGS SOURCE...: SETTINGS names files in ci/headers, and the sources lie in src/capi.
generate() {
  header=$1
  cp cbindgen.toml "$scratch/settings.toml"
  for name in $2; do cat "ci/headers/$name.toml" >>"$scratch/settings.toml"; done
  shift 2
  count=0
  for source; do
    count=$((count + 1))
    echo "#[path = \"$PWD/src/capi/$source\"] mod source$count;"
  done >"$scratch/sources.rs"
  mkdir -p "$(dirname "$header")"
  "${CBINDGEN:-cbindgen}" --quiet --config "$scratch/settings.toml" "$scratch/sources.rs" >"$header"
}

generate "$current/mxnet/c_api.h" mx core/types.rs v1/last_error.rs v1/mx/mod.rs v1/revised/mx.rs
generate "$current/mxnet/c_predict_api.h" predict v1/last_error.rs v1/predict.rs
generate "$current/mxnet/runtime/c_runtime_api.h" packed v1/packed.rs
generate "$current/nnvm/c_api.h" nnvm v1/nnvm/mod.rs v1/revised/nnvm.rs
generate "$current/mxide.h" mxide v1/mxide.rs

generate "$legacy/mxnet/c_api.h" "legacy mx" core/types.rs v1/last_error.rs v1/mx/mod.rs legacy/revised/mx.rs
generate "$legacy/nnvm/c_api.h" nnvm v1/nnvm/mod.rs legacy/revised/nnvm.rs
