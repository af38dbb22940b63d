//! How much accuracy inference may trade for speed.

use std::sync::LazyLock;

use mxide_tensor::{Result, bail};

/// The names are those of PyTorch's `set_float32_matmul_precision`. Each level also allows the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Highest,
    /// Products of 16-bit integers.
    High,
    /// What models of that type get. `MXIDE_PRECISION` has no name for it.
    Bfloat16,
    /// Products of bytes.
    Medium,
}

impl Precision {
    /// As a limit, it allows whatever the user chose.
    pub const LOWEST: Self = Self::Medium;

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

    /// What the user chose, or this if it is more accurate.
    pub fn limiting_choice(self) -> Result<Self> {
        Ok(Self::chosen()?.min(self))
    }

    /// How far a network's outputs may be from those of f32, relative to their norm.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::Highest => 0.0,
            Self::High => 1e-3,
            Self::Bfloat16 | Self::Medium => 5e-2,
        }
    }

    /// The next more accurate level.
    pub fn raised(self) -> Self {
        match self {
            Self::Medium => Self::Bfloat16,
            Self::Bfloat16 => Self::High,
            Self::High | Self::Highest => Self::Highest,
        }
    }
}
