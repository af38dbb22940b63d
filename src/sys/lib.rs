//! All that differs between Linux, macOS and Windows. No other crate asks which system it is built for.

pub mod environment;
pub mod files;
pub mod hooks;
pub mod library;
pub mod net;
pub mod pages;
pub mod process;
pub mod shared;
pub mod text;
