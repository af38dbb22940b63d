use std::str::FromStr;

use crate::{Element, Error, Result, error};

/// A number that stays exact whether it was written as an integer or not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Integer(i64),
    Real(f64),
}

impl Scalar {
    pub fn get<T: Element>(self) -> T {
        match self {
            Self::Integer(value) => T::of_i64(value),
            Self::Real(value) => T::of_f64(value),
        }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        let is_integer = (value as i64 as f64).to_bits() == value.to_bits() && value < i64::MAX as f64;
        if is_integer { Self::Integer(value as i64) } else { Self::Real(value) }
    }
}

impl FromStr for Scalar {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let real = || text.parse::<f64>().map(Self::from).map_err(|_| error!("{text:?} is not a number"));
        text.parse().map(Self::Integer).or_else(|_| real())
    }
}
