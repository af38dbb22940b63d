//! MXNet's environment variables for GPUs. Each is read once.

use std::sync::LazyLock;

fn flag(name: &str, default: bool) -> bool {
    match std::env::var(name).unwrap_or_default().to_ascii_lowercase().as_str() {
        "" => default,
        "0" | "false" => false,
        _ => true,
    }
}

fn number(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(default)
}

/// Whether the products that MXNet computes in TF32 may be computed in it here.
pub static ALLOWS_TF32: LazyLock<bool> = LazyLock::new(|| flag("MXNET_CUDA_ALLOW_TENSOR_CORE", true));

/// Whether equal inputs must give equal bits, which rules out atomic sums.
pub static IS_DETERMINISTIC: LazyLock<bool> = LazyLock::new(|| flag("MXNET_ENFORCE_DETERMINISM", false));

pub static ALLOWS_GRAPHS: LazyLock<bool> = LazyLock::new(|| flag("MXNET_ENABLE_CUDA_GRAPHS", true));

pub static ALLOWS_PEER_ACCESS: LazyLock<bool> = LazyLock::new(|| flag("MXNET_ENABLE_GPU_P2P", true));

/// The share of a GPU's memory that idle blocks must leave to the driver and the libraries.
pub static RESERVE_PERCENT: LazyLock<usize> = LazyLock::new(|| number("MXNET_GPU_MEM_POOL_RESERVE", 5).min(100));

/// 0 trusts cuDNN's heuristics, 1 times its algorithms, and 2 also lifts the limit on their workspace.
pub static AUTOTUNE_LEVEL: LazyLock<usize> = LazyLock::new(|| number("MXNET_CUDNN_AUTOTUNE_DEFAULT", 1));
