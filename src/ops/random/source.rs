//! Basic draws, and the split of an array over the generator's streams.
//!
//! Both give the numbers of MXNet's CPU build, so that a seeded script starts from the same weights.

use mxide_graph::prelude::*;
use mxide_kernels::random::{Mt, STREAMS};

/// An array takes one more stream for each so many elements, until it has them all.
const ELEMENTS_PER_STREAM: usize = 64;
/// What a draw costs, in the units of [`parallel`].
const DRAW_COST: usize = 16;
const WORD_RANGE: f64 = (1u64 << 32) as f64;

/// A number in [0, 1), from one word for f32 and from two for f64.
#[inline]
pub fn uniform<T: Float>(stream: &mut Mt) -> T {
    let mut fraction = f64::from(stream.next_u32()) / WORD_RANGE;
    if T::DTYPE == DType::F64 {
        fraction = (fraction + f64::from(stream.next_u32())) / WORD_RANGE;
    }
    T::of_f64(fraction).min(T::ONE - T::epsilon() / T::of_f64(2.0))
}

/// A standard normal number. The other one of the pair is dropped.
pub fn normal<T: Float>(stream: &mut Mt) -> T {
    normal_pair(stream)[0]
}

/// Two standard normal numbers, by the polar method.
pub fn normal_pair<T: Float>(stream: &mut Mt) -> [T; 2] {
    let two = T::of_f64(2.0);
    loop {
        let [x, y] = [(); 2].map(|()| two * uniform::<T>(stream) - T::ONE);
        let square = x * x + y * y;
        if square <= T::ONE && square != T::ZERO {
            let stretch = (-two * square.ln() / square).sqrt();
            return [y * stretch, x * stretch];
        }
    }
}

/// A standard normal number from two in [0, 1), by Box and Muller's method, which never rejects.
pub fn normal_of(first: Expr, second: Expr) -> Expr {
    (-2.0 * (-first).ln_1p()).sqrt() * (second * std::f64::consts::TAU).cos()
}

/// An integer below a bound that is not 0: the remainder of 63 bits, as in MXNet, or of 128 where those are too few.
pub fn below(stream: &mut Mt, bound: u64) -> u64 {
    if bound < 1 << 63 {
        ((u64::from(stream.next_u32()) << 31) + u64::from(stream.next_u32())) % bound
    } else {
        ((u128::from(stream.next_u64()) << 64 | u128::from(stream.next_u64())) % u128::from(bound)) as u64
    }
}

/// An integer below a bound that is not 0, without bias. As in libstdc++, it is the share that one word falls in.
pub fn share_below(stream: &mut Mt, bound: usize) -> usize {
    let Ok(bound) = u32::try_from(bound) else { return below(stream, bound as u64) as usize };
    let width = u32::MAX / bound;
    loop {
        let share = stream.next_u32() / width;
        if share < bound {
            return share as usize;
        }
    }
}

/// Uniform numbers from the one stream that MXNet draws whole arrays from.
pub fn serial_uniforms<T: Float>(context: &Context, count: usize) -> Result<Scratch<T>> {
    let mut numbers = Scratch::new(count)?;
    context.with_random(|generator| {
        let stream = generator.serial_stream();
        numbers.fill_with(|| uniform(stream));
    });
    Ok(numbers)
}

/// Sets each element to `draw(stream, index)`.
pub fn fill<T: Send>(context: &Context, output: &mut [T], draw: impl Fn(&mut Mt, usize) -> T + Sync) {
    if output.is_empty() {
        return;
    }
    let count = output.len().div_ceil(ELEMENTS_PER_STREAM).min(STREAMS);
    let step = output.len().div_ceil(count);
    let per_task = parallel::units_per_task(count, step * DRAW_COST);
    context.with_random(|generator| {
        let tasks = generator.streams(count).chunks_mut(per_task).zip(output.chunks_mut(per_task * step));
        parallel::for_each(tasks.enumerate(), |(task, (streams, part))| {
            for (at, (stream, run)) in (task * per_task..).zip(streams.iter_mut().zip(part.chunks_mut(step))) {
                (at * step..).zip(run).for_each(|(index, value)| *value = draw(stream, index));
            }
        });
    });
}

/// As [`fill`], for a tensor of any type.
pub fn fill_tensor(
    context: &Context,
    output: &mut TensorMut,
    draw: impl Fn(&mut Mt, usize) -> f64 + Sync,
) -> Result<()> {
    with_float!(output.dtype, T => {
        let draw = |stream: &mut Mt, index| T::of_f64(draw(stream, index));
        if output.dtype == T::DTYPE {
            fill(context, output.data(), draw);
        } else {
            let mut wide = Scratch::new(output.shape.size())?;
            fill(context, &mut wide, draw);
            output.store(&wide);
        }
    });
    Ok(())
}

/// Which of a sampler's ends are f32. It decides how many words a draw takes, and how arithmetic rounds.
#[derive(Clone, Copy)]
pub struct Precision {
    has_single_parameters: bool,
    has_single_draws: bool,
    pub output: DType,
}

impl Precision {
    pub fn new(parameters: DType, output: DType) -> Self {
        Self {
            has_single_parameters: parameters.as_float() == DType::F32,
            has_single_draws: output == DType::F32,
            output,
        }
    }

    #[inline]
    pub fn uniform(self, stream: &mut Mt) -> f64 {
        if self.has_single_draws { uniform::<f32>(stream).into() } else { uniform(stream) }
    }

    pub fn normal(self, stream: &mut Mt) -> f64 {
        if self.has_single_draws { normal::<f32>(stream).into() } else { normal(stream) }
    }

    pub fn difference(self, high: f64, low: f64) -> f64 {
        rounded_if(self.has_single_parameters, high - low)
    }

    pub fn product(self, parameter: f64, draw: f64) -> f64 {
        rounded_if(self.has_single_parameters && self.has_single_draws, parameter * draw)
    }
}

/// Rounds to f32, unless that would overflow.
fn rounded_if(is_single: bool, value: f64) -> f64 {
    if is_single && (value as f32).is_finite() { (value as f32).into() } else { value }
}
