//! Random integers and orders.

use std::collections::HashSet;
use std::ops::Range;

use mxide_graph::prelude::*;

use crate::samplers::set_output_type;
use crate::source::{below, fill, share_below, uniform};

operator! {
    /// Integers from low up to but not including high, all equally likely.
    "_random_randint" | "random_randint" () => pub struct RandInt {
        /// The least result.
        low: i64,
        /// One more than the greatest result.
        high: i64,
        /// The result's shape.
        shape: MaybeDims = MaybeDims(None),
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type; int32 unless it is given or inferred.
        dtype: TypeOrNone<{ types::of(&[DType::I32, DType::I64]) }> = TypeOrNone(None),
    }
}

impl RandInt {
    fn range(&self, dtype: DType) -> Result<Range<i64>> {
        let Self { low, high, .. } = *self;
        ensure!(low < high, "the range is empty: low ({low}) must be less than high ({high})");
        let fits = dtype == DType::I64 || [low, high - 1].into_iter().all(|bound| i32::try_from(bound).is_ok());
        ensure!(fits, "the range from low ({low}) to high ({high}) does not fit int32");
        Ok(low..high)
    }
}

impl Signature for RandInt {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output_to_param(0, self.shape.0.as_ref())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        set_output_type(dtypes, self.dtype.0, DType::I32)
    }
}

sampler!(RandInt);

impl Kernel for RandInt {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let Range { start: low, end: high } = self.range(outputs[0].dtype)?;
        let draw = |stream: &mut _| low.wrapping_add_unsigned(below(stream, high.abs_diff(low)));
        if outputs[0].dtype == DType::I64 {
            fill(context, outputs[0].data(), |stream, _| draw(stream));
        } else {
            fill(context, outputs[0].data(), |stream, _| draw(stream) as i32);
        }
        Ok(())
    }

    fn gpu(&self, gpu: &Session, context: &Context, _: &[View], outputs: &[View]) -> Result<()> {
        gpu.fill_with_integers(context.random_key(), self.range(outputs[0].dtype)?, &outputs[0])
    }
}

operator! {
    /// Puts the items along the first axis in a random order.
    "_shuffle" | "_npi_shuffle" | "shuffle" ("data") => pub struct Shuffle {}
}

impl Signature for Shuffle {}

impl Operator for Shuffle {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::RANDOM
    }
}

impl Kernel for Shuffle {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, _: usize) -> Option<usize> {
        Some(0)
    }

    fn cpu(&self, context: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let count = outputs[0].shape.first().copied().unwrap_or(1);
        let size = outputs[0].bytes.len() / count;
        // MXNet goes up through a vector and down through rows. Each way gives every order alike.
        let is_vector = outputs[0].shape.len() == 1;
        context.with_random(|generator| {
            let stream = generator.serial_stream();
            if is_vector {
                return with_bits!(outputs[0].dtype, T => {
                    let items = outputs[0].bits::<T>();
                    (1..count).for_each(|last| items.swap(last, share_below(stream, last + 1)));
                });
            }
            for last in (1..count).rev() {
                let (earlier, item) = outputs[0].bytes.split_at_mut(last * size);
                if let Some(other) = earlier.chunks_exact_mut(size).nth(share_below(stream, last + 1)) {
                    other.swap_with_slice(&mut item[..size]);
                }
            }
        });
        Ok(())
    }
}

operator! {
    /// Rows of distinct classes from a log-uniform distribution, and how many draws each row took.
    "_sample_unique_zipfian" () => pub struct UniqueZipfian {
        /// The number of classes.
        range_max: i32,
        /// The number of rows, and of classes in each.
        shape: MaybeDims = MaybeDims(None),
    }
}

impl Signature for UniqueZipfian {
    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output_to_param(0, self.shape.0.as_ref())?;
        let Some(shape) = shapes.output(0) else { return Ok(()) };
        let [rows, wanted] = shape[..] else { bail!("shape must have 2 dimensions, but is {shape}") };
        let classes = self.range_max;
        ensure!(wanted <= classes.max(0) as usize, "{wanted} distinct classes cannot be drawn from {classes}");
        shapes.set_output(1, [rows])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        (0..2).try_for_each(|output| dtypes.set_output(output, DType::I64))
    }
}

sampler!(UniqueZipfian);

impl Kernel for UniqueZipfian {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (classes, tries) = outputs.split_at_mut(1);
        let (wanted, tries) = (classes[0].shape[1], tries[0].data::<i64>());
        tries.fill(0);
        let mut rows = classes[0].data::<i64>().chunks_mut(wanted.max(1)).zip(tries).try_vec()?;
        let log_range = f64::from(self.range_max).ln();
        context.with_random(|generator| {
            let streams = generator.streams(rows.len().max(1));
            let step = rows.len().div_ceil(streams.len()).max(1);
            parallel::try_for_each(streams.iter_mut().zip(rows.chunks_mut(step)), |(stream, rows)| {
                for (row, tries) in rows {
                    let mut seen = HashSet::new();
                    seen.try_reserve(row.len())?;
                    let draws = std::iter::repeat_with(|| {
                        **tries += 1;
                        (uniform::<f64>(stream) * log_range).exp().round() as i64 - 1
                    });
                    row.iter_mut().zip(draws.filter(|&class| seen.insert(class))).for_each(|(slot, new)| *slot = new);
                }
                Ok(())
            })
        })
    }
}
