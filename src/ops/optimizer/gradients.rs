//! What a trainer does to all its gradients at once: measuring, checking and clearing them.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;
use mxide_tensor::convert;

use crate::settings::{check_count, define, describe, settings};

settings! {
    struct Count { num_arrays: i32 }
    struct Start { init_output: bool = true }
    struct CountAndStart { num_arrays: i32 = 1, init_output: bool = true }
}

/// The sum of a function of every element. It adds in f64, in an order that no thread count changes.
fn sum_of(tensor: Tensor, term: impl Fn(f64) -> f64 + Sync) -> f64 {
    const TILE: usize = 512;
    const BLOCK: usize = 64 * TILE;
    const LANES: usize = 8;
    let size = tensor.dtype.size();
    let mut sums = vec![0.0; tensor.shape.size().div_ceil(BLOCK)];
    parallel::for_each(sums.iter_mut().zip(tensor.bytes.chunks(BLOCK * size)), |(sum, block)| {
        let (mut tile, mut lanes) = ([0.0; TILE], [0.0; LANES]);
        for bytes in block.chunks(TILE * size) {
            let tile = &mut tile[..bytes.len() / size];
            convert(tensor.dtype, bytes, DType::F64, bytemuck::cast_slice_mut(tile));
            for group in tile.chunks(LANES) {
                lanes.iter_mut().zip(group).for_each(|(lane, &value)| *lane += term(value));
            }
        }
        *sum = lanes.iter().sum();
    });
    sums.iter().sum()
}

pub fn sum_of_squares(tensor: Tensor) -> f64 {
    sum_of(tensor, |value| value * value)
}

enum Task {
    SumSquares,
    /// Unless it starts afresh, it can only clear what its output already holds.
    AllFinite {
        starts_afresh: bool,
    },
    Reset,
}

/// A task on a number of arrays, or on the one that is declared.
struct OnArrays(Task, Option<i32>);

impl OnArrays {
    fn count(&self) -> usize {
        self.1.unwrap_or(1) as usize
    }

    fn output_len(&self) -> Option<usize> {
        match self.0 {
            Task::SumSquares => Some(self.count()),
            Task::AllFinite { .. } => Some(1),
            Task::Reset => None,
        }
    }
}

impl Signature for OnArrays {
    fn check(&self) -> Result<()> {
        self.1.map_or(Ok(()), check_count)
    }

    fn inputs(&self, declared: Names) -> Names {
        self.1.map_or(declared, |_| Names::numbered("array_", self.count()))
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.output_len().iter().count())
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        if matches!(self.0, Task::Reset) { (0..self.count()).collect() } else { Vec::new() }
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.output_len().map_or(Ok(()), |len| shapes.set_output(0, [len]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        (1..self.count()).for_each(|input| dtypes.suggest_input(input, dtypes.input(0)));
        self.output_len().map_or(Ok(()), |_| dtypes.set_output(0, DType::F32))
    }
}

impl Operator for OnArrays {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for OnArrays {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        match self.0 {
            Task::SumSquares => outputs[0].store(&inputs.iter().copied().map(sum_of_squares).collect::<Vec<_>>()),
            Task::AllFinite { starts_afresh } => {
                // Zero times anything but a finite number is NaN.
                let is_finite = inputs.iter().all(|&input| sum_of(input, |value| value * 0.0) == 0.0);
                if starts_afresh || !is_finite {
                    outputs[0].store(&[f32::from(is_finite)]);
                }
            }
            Task::Reset => outputs.iter_mut().for_each(|array| array.bytes.fill(0)),
        }
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        match self.0 {
            Task::SumSquares => inputs.iter().enumerate().try_for_each(|(index, input)| {
                gpu.reduce(Reduction::Sum, &outputs[0].part(index, Shape::default()), [input], |[x]| x * x)
            }),
            Task::AllFinite { starts_afresh } => {
                let flag = &outputs[0];
                if starts_afresh {
                    gpu.copy(&View::number(1.0), flag)?;
                }
                inputs.iter().try_for_each(|input| {
                    let all =
                        gpu.reduced(Reduction::Min, Shape::default(), [input], |[x]| x.abs().lt(f64::INFINITY))?;
                    gpu.set(flag, [flag, &all], |[flag, all]| select(all, flag, 0.0))
                })
            }
            Task::Reset => outputs.iter().try_for_each(|array| gpu.clear(array)),
        }
    }
}

pub fn operators() -> Vec<OpDef> {
    let as_array_only = |arguments: &mut Vec<Field>| {
        describe(arguments);
        arguments[0].type_text = "NDArray".into();
    };
    vec![
        define("multi_sum_sq", "The sum of the squares of each array.", &["data[]"], |s: Count| {
            OnArrays(Task::SumSquares, Some(s.num_arrays))
        }),
        define("all_finite", "1 if every element is finite, or else 0.", &["data"], |s: Start| {
            OnArrays(Task::AllFinite { starts_afresh: s.init_output }, None)
        })
        .listed_as(as_array_only),
        define("multi_all_finite", "1 if every array is finite, or else 0.", &["data[]"], |s: CountAndStart| {
            OnArrays(Task::AllFinite { starts_afresh: s.init_output }, Some(s.num_arrays))
        }),
        define("reset_arrays", "Sets arrays to 0.", &["data[]"], |s: Count| OnArrays(Task::Reset, Some(s.num_arrays))),
    ]
}
