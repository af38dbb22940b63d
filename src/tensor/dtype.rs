use std::fmt;

use crate::{Result, error};

/// An element type. The numbers are those of the C API and of `.params` files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    U8 = 3,
    I32 = 4,
    I8 = 5,
    I64 = 6,
    Bool = 7,
    BF16 = 12,
}

impl DType {
    /// In the order of their names, as type texts list them.
    pub const ALL: [Self; 9] =
        [Self::BF16, Self::Bool, Self::F16, Self::F32, Self::F64, Self::I32, Self::I64, Self::I8, Self::U8];

    pub fn from_code(code: i32) -> Result<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.code() == code).ok_or_else(|| error!("unknown dtype code {code}"))
    }

    #[inline]
    pub const fn code(self) -> i32 {
        self as i32
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::F16 => "float16",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::I8 => "int8",
            Self::I64 => "int64",
            Self::Bool => "bool",
            Self::BF16 => "bfloat16",
        }
    }

    /// Bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Which of f32, f64 and i64 holds every value of this type.
    #[inline]
    pub const fn as_number(self) -> Self {
        if self.is_float() { self.as_float() } else { Self::I64 }
    }

    /// Which of f32 and f64 stands for this type in floating-point arithmetic.
    #[inline]
    pub const fn as_float(self) -> Self {
        if matches!(self, Self::F32 | Self::F16 | Self::BF16) { Self::F32 } else { Self::F64 }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! with_type {
    ($key:expr, $T:ident => $body:expr; $($pattern:pat => $type:ty),+) => {
        match $key {
            $($pattern => {
                type $T = $type;
                $body
            })+
        }
    };
}

/// Evaluates the body with `$T` as the [`Float`](crate::Float) that stands for a dtype.
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!($dtype.as_float(), $T => $body; $crate::DType::F32 => f32, _ => f64)
    };
}

/// Evaluates the body with `$T` as the [`Number`](crate::Number) that stands for a dtype.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!($dtype.as_number(), $T => $body;
            $crate::DType::F32 => f32, $crate::DType::F64 => f64, _ => i64)
    };
}

/// Evaluates the body with `$T` as some [`Element`](crate::Element) of a dtype's size, for moving data unread.
#[macro_export]
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!($dtype.size(), $T => $body; 1 => u8, 2 => $crate::f16, 4 => f32, _ => i64)
    };
}

/// Evaluates the body with `$T` as a dtype's own [`Element`](crate::Element). It compiles the body nine times.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!($dtype, $T => $body;
            $crate::DType::F32 => f32, $crate::DType::F64 => f64, $crate::DType::F16 => $crate::f16,
            $crate::DType::U8 => u8, $crate::DType::I32 => i32, $crate::DType::I8 => i8, $crate::DType::I64 => i64,
            $crate::DType::Bool => $crate::Bool, $crate::DType::BF16 => $crate::bf16)
    };
}
