//! Rewrites of symbols, and libraries that extend this one.
