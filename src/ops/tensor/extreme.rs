//! Where the greatest or the least element lies.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;

use crate::rows::{holds_positions, store_indices};
use crate::rules::{around, derive, reduced};

params! {
    pub struct Along {
        /// The axis to search along. By default the input is flattened.
        pub axis: Option<i32> = None,
        /// Keep the axis, with length 1.
        pub keepdims: bool = false,
    }
}

pub struct ArgExtreme<const IS_MAX: bool>(pub Along);

impl<const IS_MAX: bool> ArgExtreme<IS_MAX> {
    /// NaN beats every number, and a tie goes to the earlier.
    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn beats<T: Element>(value: T, best: T) -> bool {
        (if IS_MAX { value > best } else { value < best }) | ((value != value) & (best == best))
    }

    fn in_run<T: Element>(run: &[T]) -> usize {
        const TILE: usize = 64;
        let (mut best, mut best_at) = (run[0], 0);
        vectorized!(T, |_| for (tile, values) in run.chunks(TILE).enumerate() {
            if values.iter().fold(false, |any, &value| any | Self::beats(value, best)) {
                for (at, &value) in values.iter().enumerate() {
                    if Self::beats(value, best) {
                        (best, best_at) = (value, tile * TILE + at);
                    }
                }
            }
        });
        best_at
    }

    /// Searches as many neighbouring columns as `found` has, from the start of `data` on.
    fn in_columns<T: Element>(data: &[T], len: usize, stride: usize, found: &mut [i64]) {
        let mut bests = data[..found.len()].to_vec();
        found.fill(0);
        vectorized!(T, |_| for row in 1..len {
            for ((best, found), &value) in bests.iter_mut().zip(found.iter_mut()).zip(&data[row * stride..]) {
                (*best, *found) = if Self::beats(value, *best) { (value, row as i64) } else { (*best, *found) };
            }
        });
    }

    fn search<T: Element>(data: &[T], len: usize, inner: usize, found: &mut [i64]) {
        const COLUMNS: usize = 1024;
        parallel::for_each_row(found, inner, len * inner, |outer, found| {
            let block = &data[outer * len * inner..][..len * inner];
            if inner == 1 {
                found[0] = Self::in_run(block) as i64;
                return;
            }
            parallel::for_each(found.chunks_mut(COLUMNS).enumerate(), |(part, found)| {
                Self::in_columns(&block[part * COLUMNS..], len, inner, found);
            });
        });
    }
}

impl<const IS_MAX: bool> Signature for ArgExtreme<IS_MAX> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| {
            let axes = match self.0.axis {
                Some(axis) => vec![input.axis(axis)?],
                None => (0..input.len()).collect(),
            };
            Ok(reduced(input, &axes, self.0.keepdims))
        })
    }
}

impl<const IS_MAX: bool> Operator for ArgExtreme<IS_MAX> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl<const IS_MAX: bool> Kernel for ArgExtreme<IS_MAX> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (outer, len, inner) = around(inputs[0].shape, self.0.axis)?;
        ensure!(len > 0, "an empty axis of shape {} cannot be searched", inputs[0].shape);
        let mut found = Scratch::new(outer * inner)?;
        match inputs[0].dtype {
            DType::U8 => Self::search::<u8>(inputs[0].data(), len, inner, &mut found),
            DType::I8 => Self::search::<i8>(inputs[0].data(), len, inner, &mut found),
            dtype => with_number!(dtype, T => Self::search::<T>(&inputs[0].cast()?, len, inner, &mut found)),
        }
        store_indices(&found, &mut outputs[0])
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (outer, len, inner) = around(&inputs[0].shape, self.0.axis)?;
        if !holds_positions(outputs[0].dtype, len) {
            return unsupported();
        }
        let how = if IS_MAX { Reduction::Max } else { Reduction::Min };
        gpu.find_extreme(how, &inputs[0].reshaped([outer, len, inner]), &outputs[0])
    }
}

pub fn operators() -> Vec<OpDef> {
    let channel = |()| ArgExtreme::<true>(Along { axis: Some(1), keepdims: false });
    vec![
        OpDef::new("argmax", "The index of the greatest element along an axis.", &["data"], ArgExtreme::<true>),
        OpDef::new("argmin", "The index of the least element along an axis.", &["data"], ArgExtreme::<false>),
        OpDef::new("argmax_channel", "The index of the greatest element along the second axis.", &["data"], channel),
    ]
}
