//! What an algorithm is, and the list of them.

use std::any::{Any, TypeId};

use mxide_tensor::{Float, Result, Scratch, Shape, Tensor};

use super::bfloat16::Bfloat16;
use super::depthwise::Depthwise;
use super::depthwise_transposed::TransposedDepthwise;
use super::direct::Direct;
use super::narrow::Narrow;
use super::phases::Phases;
use super::quantized::{Bytes, Quantized, Words};
use super::scatter::Scatter;
use super::small_groups::SmallGroups;
use super::unpacked::Unpacked;
use super::winograd::{Winograd, Winograd1d};
use super::{Convolution, Direction};
use crate::Precision;
use crate::epilogue::Output;
use crate::strided::{Window, gather};
use crate::vector::for_type;

/// Estimated cycles of one core. It follows from the shape and the processor alone, so that runs are repeatable.
pub type Cost = f64;

pub trait ConvAlgorithm<T>: 'static {
    /// Algorithms that name the same type share one copy of the weights.
    type Weights: Packing<T>;

    /// The level that must allow it.
    const PRECISION: Precision = Precision::Highest;

    /// `None` if it cannot do this case.
    fn cost(conv: &Convolution) -> Option<Cost>;

    /// Sets every element of the output, for a case that has a cost.
    fn run(weights: &Self::Weights, io: &ConvIo<T>) -> Result<()>;
}

/// Weights in the order in which an algorithm reads them, and whatever it learns of them. That may depend on the channels,
/// the groups, and the kernel with its stride and dilation, but not on the images.
pub trait Packing<T>: Any + Send + Sync + Sized {
    /// If not, the algorithm reads [`ConvIo::weights`].
    const HOLDS_WEIGHTS: bool = true;

    fn pack(conv: &Convolution, weights: &[T]) -> Result<Self>;

    /// For the [mirror](Convolution::mirrored) of the convolution that the weights belong to.
    fn pack_mirrored(conv: &Convolution, weights: &[T]) -> Result<Self>
    where
        T: Float,
    {
        Self::pack(conv, &mirror(conv, weights)?)
    }
}

/// Swaps each group's filters with its channels, and reverses the taps. `conv` is what the result is for.
pub fn mirror<T: Float>(conv: &Convolution, weights: &[T]) -> Result<Scratch<T>> {
    let (inputs, outputs) = conv.group_size();
    let taps = conv.sliding.tap_count();
    let given = Window::whole(&Shape::from([conv.groups, inputs, outputs, taps]));
    let mut mirrored = Scratch::new(weights.len())?;
    gather(weights, &given.permute(&[0, 2, 1, 3]).slice(3, taps - 1, taps, -1), &mut mirrored);
    Ok(mirrored)
}

/// The arrays of one run. Their lengths have been checked, and the output is borrowed by this alone.
pub struct ConvIo<'a, T> {
    conv: Convolution,
    input: &'a [T],
    weights: Tensor<'a>,
    output: Output<'a, T>,
}

impl<'a, T: Float> ConvIo<'a, T> {
    /// In the transposed direction, the input has the shape of the convolution's output, and the reverse.
    pub(super) fn new(
        conv: Convolution,
        direction: Direction,
        input: &'a [T],
        weights: Tensor<'a>,
        output: Output<'a, T>,
    ) -> Self {
        let (input_len, output_len) = (conv.sliding.input_len(conv.inputs), conv.sliding.output_len(conv.outputs));
        let expected = match direction {
            Direction::Forward => (input_len, output_len, conv.outputs),
            Direction::Transposed => (output_len, input_len, conv.inputs),
        };
        assert_eq!((input.len(), output.len(), output.columns()), expected);
        assert_eq!(weights.shape.size(), conv.weights_len());
        Self { conv, input, weights, output }
    }

    pub fn conv(&self) -> &Convolution {
        &self.conv
    }

    pub fn input(&self) -> &'a [T] {
        self.input
    }

    /// As the caller has them. They are of `T`, unless the algorithm holds its own.
    pub fn weights(&self) -> Tensor<'a> {
        self.weights
    }

    pub fn output(&self) -> &Output<'a, T> {
        &self.output
    }
}

pub type AnyWeights = dyn Any + Send + Sync;
type Pack<T> = fn(&Convolution, &[T]) -> Result<Box<AnyWeights>>;

/// A [`ConvAlgorithm`] as an item of a list.
pub struct Algorithm<T> {
    pub name: fn() -> &'static str,
    pub direction: Direction,
    pub packing: fn() -> TypeId,
    pub holds_weights: bool,
    pub precision: Precision,
    pub cost: fn(&Convolution) -> Option<Cost>,
    pub pack: Pack<T>,
    pub pack_mirrored: Pack<T>,
    pub run: fn(&AnyWeights, &ConvIo<T>) -> Result<()>,
}

impl<T: Float> Algorithm<T> {
    const fn of<A: ConvAlgorithm<T>>(direction: Direction) -> Self {
        Self {
            name: std::any::type_name::<A>,
            direction,
            packing: TypeId::of::<A::Weights>,
            holds_weights: A::Weights::HOLDS_WEIGHTS,
            precision: A::PRECISION,
            cost: A::cost,
            pack: |conv, weights| Ok(Box::new(A::Weights::pack(conv, weights)?)),
            pack_mirrored: |conv, weights| Ok(Box::new(A::Weights::pack_mirrored(conv, weights)?)),
            run: |weights, io| A::run(weights.downcast_ref().expect("the plan checks its weights"), io),
        }
    }

    /// Each forward algorithm also serves a transposed convolution that has no stride.
    pub fn all() -> &'static [Self] {
        use Direction::{Forward, Transposed};
        static SINGLE: &[Algorithm<f32>] = &[
            Algorithm::of::<Direct<1>>(Forward),
            Algorithm::of::<Direct<2>>(Forward),
            Algorithm::of::<Direct<4>>(Forward),
            Algorithm::of::<Direct<8>>(Forward),
            Algorithm::of::<Direct<16>>(Forward),
            Algorithm::of::<Unpacked>(Forward),
            Algorithm::of::<Winograd>(Forward),
            Algorithm::of::<Winograd1d>(Forward),
            Algorithm::of::<Narrow>(Forward),
            Algorithm::of::<Depthwise>(Forward),
            Algorithm::of::<SmallGroups>(Forward),
            Algorithm::of::<Quantized<Words>>(Forward),
            Algorithm::of::<Bfloat16>(Forward),
            Algorithm::of::<Quantized<Bytes>>(Forward),
            Algorithm::of::<Phases>(Transposed),
            Algorithm::of::<Scatter>(Transposed),
            Algorithm::of::<TransposedDepthwise>(Transposed),
        ];
        static DOUBLE: &[Algorithm<f64>] = &[
            Algorithm::of::<Direct<1>>(Forward),
            Algorithm::of::<Unpacked>(Forward),
            Algorithm::of::<Depthwise>(Forward),
            Algorithm::of::<Phases>(Transposed),
            Algorithm::of::<Scatter>(Transposed),
            Algorithm::of::<TransposedDepthwise>(Transposed),
        ];
        for_type::<&[Self]>(&SINGLE, &DOUBLE)
    }
}
