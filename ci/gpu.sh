#!/bin/sh
# Checks built binaries on a machine with a GPU. Build them with `make build/conformance build/demo`.
# PYTHON needs the packages of tests/requirements.txt, NVIDIA's cuBLAS and cuDNN, and for the last step torch.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
packages=$("$python" -c 'import site; print(site.getsitepackages()[0])')
export LD_LIBRARY_PATH="$PWD/dist/lib$(printf ':%s' "$packages"/nvidia/*/lib):${LD_LIBRARY_PATH:-}"
export MXNET_LIBRARY_PATH="$PWD/dist/lib/libmxnet.so"

"$python" -c 'import mxnet, sys; sys.exit(None if mxnet.context.num_gpus() else "There is no GPU.")'
build/conformance
(cd build && ./demo --gpu)
MXNET_CUDA_ALLOW_TENSOR_CORE=0 GPU_TYPES=${GPU_TYPES:-first} "$python" -m pytest -q tests/gpu/check_*.py
"$python" benches/gpu.py
