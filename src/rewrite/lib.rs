//! Rewrites of a user's symbol: partitioning, mixed precision and quantization.
