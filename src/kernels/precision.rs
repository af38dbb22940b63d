//! How much accuracy inference may trade for speed.

use std::sync::LazyLock;

use mxide_tensor::{Result, bail};

/// The names are those of PyTorch's `set_float32_matmul_precision`. Each level also allows the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Highest,
    /// Products of 16-bit integers.
    High,
    /// Products of bytes.
    Medium,
}

impl Precision {
    /// What `MXIDE_PRECISION` asks for.
    pub fn chosen() -> Result<Self> {
        static CHOSEN: LazyLock<Result<Precision>> = LazyLock::new(|| {
            let setting = std::env::var_os("MXIDE_PRECISION").unwrap_or_default();
            match setting.to_str() {
                Some("" | "highest") => Ok(Precision::Highest),
                Some("high") => Ok(Precision::High),
                Some("medium") => Ok(Precision::Medium),
                _ => bail!("MXIDE_PRECISION is {setting:?}, but must be highest, high or medium"),
            }
        });
        CHOSEN.clone()
    }
}
