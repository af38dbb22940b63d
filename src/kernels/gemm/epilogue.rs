//! What happens to a product's results while they are still in registers or the nearest cache.

use mxide_tensor::Float;

use crate::formula::Unary;
use crate::vectorized;

#[derive(Clone, Copy, Default)]
pub enum Activation<'a, T> {
    #[default]
    None,
    /// Between a lower and an upper bound, which covers ReLU.
    Clamp(T, T),
    /// Each column's factor for negative values.
    Slopes(&'a [T]),
    Function(Unary),
}

/// `output = activation(product + bias + residual)`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    /// Whether the output's old contents count as part of the product.
    pub accumulate: bool,
    /// One value for each column.
    pub bias: Option<&'a [T]>,
    /// Laid out as the output is.
    pub residual: Option<&'a [T]>,
    pub activation: Activation<'a, T>,
}

impl<T: Float> Activation<'_, T> {
    /// Applies it to part of a row, from `column` on.
    pub fn apply(&self, values: &mut [T], column: usize) {
        match *self {
            Self::None => {}
            Self::Clamp(low, high) => {
                vectorized!(T, |maths| values.iter_mut().for_each(|x| *x = maths.min(maths.max(*x, low), high)));
            }
            Self::Slopes(slopes) => vectorized!(T, |_| {
                for (x, &slope) in values.iter_mut().zip(&slopes[column..]) {
                    *x = if *x > T::ZERO { *x } else { *x * slope };
                }
            }),
            Self::Function(function) => {
                for values in values.chunks_mut(64) {
                    let mut arguments = [T::ZERO; 64];
                    arguments[..values.len()].copy_from_slice(values);
                    function.on_floats(&arguments[..values.len()], values);
                }
            }
        }
    }
}

impl<'a, T: Float> Epilogue<'a, T> {
    /// Adds the product to the output, and does no more.
    pub fn accumulating() -> Self {
        Self { accumulate: true, ..Self::default() }
    }

    pub fn with_bias(bias: Option<&'a [T]>) -> Self {
        Self { bias, ..Self::default() }
    }

    /// The epilogue of the output's columns from `first` on.
    pub(crate) fn skip_columns(&self, first: usize) -> Self {
        let activation = match self.activation {
            Activation::Slopes(slopes) => Activation::Slopes(&slopes[first..]),
            other => other,
        };
        let skip = |values: &'a [T]| &values[first..];
        Self { accumulate: self.accumulate, bias: self.bias.map(skip), residual: self.residual.map(skip), activation }
    }

    /// Finishes the products in part of a row, which starts at `column` and at `offset` in the output.
    pub(crate) fn finish(&self, values: &mut [T], column: usize, offset: usize) {
        let terms = [self.bias.map(|bias| &bias[column..]), self.residual.map(|residual| &residual[offset..])];
        for term in terms.into_iter().flatten() {
            vectorized!(T, |_| values.iter_mut().zip(term).for_each(|(value, &term)| *value += term));
        }
        self.activation.apply(values, column);
    }
}
