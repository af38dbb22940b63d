//! Runs a program on the CPU, a tile at a time: each step is a vectorised loop over data in the nearest cache.

use std::cell::RefCell;

use bytemuck::{cast_slice, cast_slice_mut};
use mxide_tensor::{DType, Element, Number, Result, Scratch, Shape, Tensor, TensorMut, convert, f16, with_bits};
use smallvec::SmallVec;

use super::{Binary, Program, Step, Unary};
use crate::strided::Window;
use crate::vector::prefetch;
use crate::{parallel, vectorized};

const TILE: usize = 512;
/// A task of this many elements is unlikely to find them in a near cache.
const STREAMED_FROM: usize = 1 << 14;

/// The most values that [`Program::map_in_place`] takes through a step together: a tile of a product.
pub(crate) const MAPPED_AT_ONCE: usize = 384;
const MOST_MAPPED_REGISTERS: usize = 12;

trait Lane: Number {
    fn unary(function: Unary, arguments: &[Self], results: &mut [Self]);
    fn binary(function: Binary, left: &[Self], right: &[Self], results: &mut [Self]);
}

macro_rules! lanes {
    ($($type:ty: $method:ident),+) => {$(
        impl Lane for $type {
            fn unary(function: Unary, arguments: &[Self], results: &mut [Self]) {
                function.$method(arguments, results);
            }

            fn binary(function: Binary, left: &[Self], right: &[Self], results: &mut [Self]) {
                function.$method(left, right, results);
            }
        }
    )+};
}

lanes!(f32: on_floats, f64: on_floats, i64: on_integers);

struct Operand<'a> {
    tensor: &'a Tensor<'a>,
    /// How it is broadcast, unless it is as large as the results.
    window: Option<Box<Window>>,
}

/// One task's part of each output.
type Parts<'a> = SmallVec<[(DType, &'a mut [u8]); 4]>;

impl Program {
    /// Computes the outputs, which have one shape, from inputs that broadcast to it. Element types may all differ.
    pub fn evaluate(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (shape, size) = (outputs[0].shape, outputs[0].shape.size());
        if size == 0 {
            return Ok(());
        }
        let window =
            |input: &Shape| (input.size() != size).then(|| Window::broadcast(input, shape).simplified().into());
        let mut operands = SmallVec::<[Operand; 4]>::new();
        inputs.iter().for_each(|tensor| operands.push(Operand { tensor, window: window(tensor.shape) }));
        let dtypes = inputs.iter().map(|input| input.dtype).chain(outputs.iter().map(|output| output.dtype));
        let run = match self.computed_in(dtypes) {
            DType::I64 => Self::run::<i64>,
            DType::F64 => Self::run::<f64>,
            _ => Self::run::<f32>,
        };
        if size <= TILE {
            let mut parts = Parts::new();
            outputs.iter_mut().for_each(|output| parts.push((output.dtype, output.bytes)));
            return run(self, &operands, 0, &mut parts);
        }
        let step = parallel::units_per_task(size.div_ceil(TILE), TILE * self.steps.len() / 4) * TILE;
        let mut chunks: SmallVec<[_; 4]> = outputs
            .iter_mut()
            .map(|output| (output.dtype, output.bytes.chunks_mut(step * output.dtype.size())))
            .collect();
        let next_parts = || chunks.iter_mut().map(|(dtype, chunks)| Some((*dtype, chunks.next()?))).collect();
        parallel::try_for_each(std::iter::from_fn(next_parts).enumerate(), |(task, mut parts): (usize, Parts)| {
            run(self, &operands, task * step, &mut parts)
        })
    }

    /// Whether it is a function of one value, and small enough for [`map_in_place`](Self::map_in_place).
    pub fn can_map_in_place(&self) -> bool {
        self.input_count == 1 && self.results.len() == 1 && self.register_count <= MOST_MAPPED_REGISTERS
    }

    /// Replaces each value by the program's result for it, on this thread and without allocating.
    pub(crate) fn map_in_place(&self, values: &mut [f32]) {
        thread_local! {
            static MEMORY: RefCell<[[f32; MAPPED_AT_ONCE]; MOST_MAPPED_REGISTERS]> =
                const { RefCell::new([[0.0; MAPPED_AT_ONCE]; MOST_MAPPED_REGISTERS]) };
        }
        MEMORY.with_borrow_mut(|memory| {
            for values in values.chunks_mut(MAPPED_AT_ONCE) {
                let mut registers = memory.each_mut().map(|register| &mut register[..values.len()]);
                for (&step, &place) in self.steps.iter().zip(&self.registers) {
                    let register = std::mem::take(&mut registers[place]);
                    match step {
                        Step::Input(_) => register.copy_from_slice(values),
                        Step::Constant(value) => register.fill(value.get()),
                        _ => compute(step, |step| &*registers[self.registers[step]], register),
                    }
                    registers[place] = register;
                }
                values.copy_from_slice(registers[self.registers[self.results[0]]]);
            }
        });
    }

    fn run<T: Lane>(&self, operands: &[Operand], first: usize, outputs: &mut Parts) -> Result<()> {
        let count = outputs[0].1.len() / outputs[0].0.size();
        let tile = TILE.min(count);
        let (mut on_stack, mut on_heap);
        let memory: &mut [T] = if self.register_count * tile <= 128 {
            on_stack = [T::ZERO; 128];
            &mut on_stack
        } else {
            on_heap = Scratch::new(self.register_count * tile)?;
            &mut on_heap
        };
        let mut registers = SmallVec::<[&mut [T]; 8]>::new();
        memory.chunks_exact_mut(tile).take(self.register_count).for_each(|register| registers.push(register));
        let streams = if count >= STREAMED_FROM { streams(operands, first, outputs) } else { Vec::new() };
        // A float16 equals 0.1 only if that is rounded in the same way.
        let compares_halves =
            outputs[0].0 == DType::Bool && matches!(operands, [operand] if operand.tensor.dtype == DType::F16);
        for (step, &register) in self.steps.iter().zip(&self.registers) {
            if let Step::Constant(value) = step {
                registers[register].fill(if compares_halves { value.get::<f16>().cast() } else { value.get() });
            }
        }
        // The last step can write to a lone output directly, since all inputs have been read by then.
        let computes_last = !matches!(self.steps.last(), Some(Step::Input(_) | Step::Constant(_)));
        let writes_directly = computes_last && outputs.len() == 1 && outputs[0].0 == T::DTYPE;
        for start in (0..count).step_by(tile) {
            let (len, mut fetched) = (tile.min(count - start), 0);
            let in_place = |step: usize| match self.steps[step] {
                Step::Input(input) => operands[input].in_place::<T>().map(|data| &data[first + start..][..len]),
                _ => None,
            };
            for (index, &step) in self.steps.iter().enumerate() {
                if matches!(step, Step::Constant(_)) || in_place(index).is_some() {
                    continue;
                }
                // A share of the next tile arrives during each step.
                for &(stream, size) in &streams {
                    let lines = TILE * size / 64;
                    let share = lines * fetched / self.steps.len()..lines * (index + 1) / self.steps.len();
                    share.for_each(|line| prefetch(stream.wrapping_add((start + TILE) * size + 64 * line)));
                }
                fetched = index + 1;
                let register = std::mem::take(&mut registers[self.registers[index]]);
                let value = |step: usize| in_place(step).unwrap_or_else(|| &registers[self.registers[step]][..len]);
                if let Step::Input(input) = step {
                    operands[input].load(first, start, outputs, &mut register[..len]);
                } else if writes_directly && index + 1 == self.steps.len() {
                    compute(step, value, &mut cast_slice_mut(outputs[0].1)[start..][..len]);
                } else {
                    compute(step, value, &mut register[..len]);
                }
                registers[self.registers[index]] = register;
            }
            for (&step, (dtype, output)) in self.results.iter().zip(outputs.iter_mut()).filter(|_| !writes_directly) {
                let values = in_place(step).unwrap_or_else(|| &registers[self.registers[step]][..len]);
                convert(
                    T::DTYPE,
                    cast_slice(values),
                    *dtype,
                    &mut output[start * dtype.size()..][..len * dtype.size()],
                );
            }
        }
        Ok(())
    }
}

/// Where a task starts in each array that it reads straight through, and the size of that array's elements.
fn streams(operands: &[Operand], first: usize, outputs: &Parts) -> Vec<(*const u8, usize)> {
    let stream = |operand: &Operand| match (operand.tensor.held_by, operand.tensor.dtype.size()) {
        (Some(output), size) => (outputs[output].1.as_ptr(), size),
        (None, size) => (operand.tensor.bytes.as_ptr().wrapping_add(first * size), size),
    };
    operands.iter().filter(|operand| operand.window.is_none()).map(stream).collect()
}

fn compute<'a, T: Lane>(step: Step, value: impl Fn(usize) -> &'a [T], results: &mut [T]) {
    match step {
        Step::Unary(function, x) => T::unary(function, value(x), results),
        Step::Binary(function, a, b) => T::binary(function, value(a), value(b), results),
        Step::Select(condition, yes, no) => {
            let choices = value(condition).iter().zip(value(yes).iter().zip(value(no)));
            vectorized!(T, |_| for (result, (&condition, (&yes, &no))) in results.iter_mut().zip(choices) {
                *result = if condition != T::ZERO { yes } else { no };
            });
        }
        Step::Input(_) | Step::Constant(_) => {}
    }
}

impl<'a> Operand<'a> {
    /// Its elements, if steps can read them where they are.
    fn in_place<T: Lane>(&self) -> Option<&'a [T]> {
        let is_plain = self.window.is_none() && self.tensor.held_by.is_none() && self.tensor.dtype == T::DTYPE;
        is_plain.then(|| self.tensor.data())
    }

    /// Fills a register with the tile at `start` in a task that begins at `first`.
    fn load<T: Lane>(&self, first: usize, start: usize, outputs: &Parts, register: &mut [T]) {
        let (dtype, len) = (self.tensor.dtype, register.len());
        let mut staging;
        let bytes = match (&self.window, self.tensor.held_by) {
            (_, Some(output)) => &outputs[output].1[start * dtype.size()..],
            (None, _) => &self.tensor.bytes[(first + start) * dtype.size()..],
            (Some(window), _) if dtype == T::DTYPE => return window.read(self.tensor.data(), first + start, register),
            (Some(window), _) => {
                staging = [0u64; TILE];
                with_bits!(dtype, B => {
                    window.read::<B>(self.tensor.bits(), first + start, &mut cast_slice_mut(&mut staging)[..len]);
                });
                cast_slice(&staging)
            }
        };
        convert(dtype, &bytes[..len * dtype.size()], T::DTYPE, cast_slice_mut(register));
    }
}
