//! Finding and counting elements. The outputs' shapes depend on the values.

use mxide_graph::prelude::*;
use mxide_kernels::strided::copy;
use mxide_ops_tensor::{Indexing, Overflow, count_true, true_positions};

/// A graph may have been given the shape of a dynamic output, and wrongly.
pub fn check_found(found: &Shape, output: &TensorMut) -> Result<()> {
    ensure!(found == output.shape, "the result has shape {found}, but the output has {}", output.shape);
    Ok(())
}

operator! {
    /// The coordinates of the elements that are not 0, a row for each.
    "_npx_nonzero" | "_npi_nonzero" ("x") => struct Nonzero {}
}

impl Signature for Nonzero {
    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }
}

impl Operator for Nonzero {
    fn compute(&self) -> Compute<'_> {
        Compute::Dynamic(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Dynamic for Nonzero {
    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        Ok(vec![[count_true(&inputs[0].cast()?), inputs[0].shape.len().max(1)].into()])
    }
}

impl Kernel for Nonzero {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (shape, positions) = (inputs[0].shape, true_positions(inputs[0])?);
        let (&width, outer) = shape.split_last().unwrap_or((&1, &[]));
        let rank = outer.len() + 1;
        check_found(&[positions.len(), rank].into(), &outputs[0])?;
        parallel::for_rows(outputs[0].data::<i64>(), rank, 2 * rank, |first, rows| {
            // Only the first element found in each line along the last axis takes divisions.
            let (mut line, mut line_at) = (0..0, vec![0; outer.len()]);
            for (row, &position) in rows.chunks_exact_mut(rank).zip(&positions[first..]) {
                if !line.contains(&position) {
                    let mut rest = position / width;
                    line = rest * width..(rest + 1) * width;
                    line_at.iter_mut().zip(outer).rev().for_each(|(at, len)| (*at, rest) = (rest % len, rest / len));
                }
                row.iter_mut().zip(&line_at).for_each(|(to, &at)| *to = at as i64);
                row[rank - 1] = (position - line.start) as i64;
            }
        });
        Ok(())
    }
}

operator! {
    /// How often each integer from 0 on occurs, or the sum of its weights.
    "_npi_bincount" ("data", "weights") => struct BinCount {
        /// The least number of bins.
        minlength: i32 = 0,
        /// Whether there are weights.
        has_weights: bool = false,
    }
}

impl BinCount {
    fn shape(&self, bins: Tensor) -> Result<Shape> {
        let (mut least, mut most) = (0, -1);
        for_each_run(bins, |_, bins| bins.iter().for_each(|&bin| (least, most) = (bin.min(least), bin.max(most))));
        ensure!(least >= 0, "data must not be negative, but holds {least}");
        let shape = Shape::from([(most as usize).wrapping_add(1).max(self.minlength.max(0) as usize)]);
        Spec::new(&shape, DType::I64).check().map(|()| shape)
    }
}

/// Visits the elements as i64, a few at a time with the position of the first, so that no large copy is made.
fn for_each_run(bins: Tensor, mut visit: impl FnMut(usize, &[i64])) {
    const RUN: usize = 1024;
    let mut wide = [0i64; RUN];
    for (index, bytes) in bins.bytes.chunks(RUN * bins.dtype.size()).enumerate() {
        let shape = Shape::from([bytes.len() / bins.dtype.size()]);
        copy(Tensor { shape: &shape, bytes, ..bins }, &mut TensorMut::of(&shape, &mut wide[..shape[0]]));
        visit(index * RUN, &wide[..shape[0]]);
    }
}

fn tally<T: Number>(bins: Tensor, len: usize, add: impl Fn(T, usize) -> T) -> Result<Scratch<T>> {
    let mut totals = Scratch::zeroed(len)?;
    let slots = &mut totals[..];
    for_each_run(bins, |first, bins| {
        (first..).zip(bins).for_each(|(at, &bin)| slots[bin as usize] = add(slots[bin as usize], at));
    });
    Ok(totals)
}

impl Signature for BinCount {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.has_weights))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(data) = shapes.partial_input(0) {
            ensure!(data.len() <= 1, "data must be a vector, but has shape {data}");
        }
        shapes.same(0..shapes.input_count(), [])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        if let Some(dtype) = dtypes.input(0) {
            ensure!(!dtype.is_float(), "data must hold integers, not {dtype}");
        }
        dtypes.same([usize::from(self.has_weights)], [0])
    }
}

impl Operator for BinCount {
    fn compute(&self) -> Compute<'_> {
        Compute::Dynamic(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        if self.has_weights {
            Indexing::Slices(0, Overflow::Refuse).set_part_gradient(g, 1, g.input(0))
        } else {
            Ok(())
        }
    }
}

impl Dynamic for BinCount {
    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        Ok(vec![self.shape(inputs[0])?])
    }
}

impl Kernel for BinCount {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (bins, output) = (inputs[0], &mut outputs[0]);
        check_found(&self.shape(bins)?, output)?;
        let len = output.shape[0];
        match inputs.get(1) {
            Some(weights) if weights.dtype.is_float() => {
                let weights = weights.cast::<f64>()?;
                output.store(&tally(bins, len, |total: f64, at| total + weights[at])?);
            }
            Some(weights) => {
                let weights = weights.cast::<i64>()?;
                output.store(&tally(bins, len, |total: i64, at| total.wrapping_add(weights[at]))?);
            }
            None => {
                let counts = tally(bins, len, |count: i64, _| count + 1)?;
                output.store(&counts);
                let stored = output.view().cast::<i64>()?;
                if let Some((count, _)) = counts.iter().zip(stored.iter()).find(|(count, stored)| count != stored) {
                    bail!("a count of {count} does not fit in the data's type {}", output.dtype);
                }
            }
        }
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Nonzero::def(), BinCount::def()]
}
