//! Chooses an algorithm for a convolution, and runs it.

use std::any::TypeId;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use mxide_tensor::{DType, Float, Keep, Result, Scratch, Shape, Tensor, convert, derive};

use super::algorithm::{Algorithm, AnyWeights, ConvIo, Cost};
use super::{Convolution, subnormals};
use crate::epilogue::{Epilogue, Output, PostOp};
use crate::sliding::Sliding;
use crate::{Precision, parallel};

/// What packing costs for each weight.
const PACKING_CYCLES: Cost = 0.6;
/// So few results stay in a cache, where one pass of a function over them is quicker than starting it for each tile.
const MAPPED_IN_CACHE: usize = 2 << 20;
/// The elements of an input that are converted together, and so stay in the second-level cache.
const CONVERTED_AT_ONCE: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    /// From images shaped as the convolution's output to ones shaped as its input. That is both a deconvolution and the
    /// gradient of the input.
    Transposed,
}

/// How often the weights serve before they change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    Once,
    /// As in inference, which may also give up some precision.
    Many(Precision),
}

/// A convolution, with the algorithm that was chosen for it.
#[derive(Clone, Copy, Debug)]
pub struct ConvPlan {
    /// As the algorithm sees it.
    conv: Convolution,
    direction: Direction,
    /// Whether a forward algorithm stands in for a transposed one.
    is_mirrored: bool,
    dtype: DType,
    /// Its place in the list for that type.
    algorithm: usize,
}

/// Plans whose keys are equal share their packed weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WeightsKey {
    packing: TypeId,
    is_mirrored: bool,
    channels: [usize; 3],
    kernel: [[usize; 3]; 3],
}

struct PackedWeights<T> {
    packed: Box<AnyWeights>,
    /// What undoes the scaling of filters that had subnormal weights, for each output channel.
    unscaling: Option<Scratch<T>>,
    /// The weights after that scaling or after conversion, for an algorithm that reads them as they lie.
    copy: Option<Scratch<T>>,
}

/// A plan with all that it needs but images.
#[derive(Clone)]
pub struct PreparedConv<'a, T> {
    plan: ConvPlan,
    packed: Arc<PackedWeights<T>>,
    weights: Tensor<'a>,
}

impl ConvPlan {
    /// For arithmetic in `dtype`, which is f32 or f64.
    pub fn new(conv: Convolution, direction: Direction, dtype: DType, reuse: Reuse) -> Self {
        let candidates = match dtype {
            DType::F64 => Self::candidates::<f64>(conv, direction, reuse),
            _ => Self::candidates::<f32>(conv, direction, reuse),
        };
        let cheapest = candidates.into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
        cheapest.expect("each direction has an algorithm for every case").0
    }

    /// A plan for each algorithm that can do the case, with its cost.
    pub fn candidates<T: Float>(conv: Convolution, direction: Direction, reuse: Reuse) -> Vec<(Self, Cost)> {
        let precision = if let Reuse::Many(precision) = reuse { precision } else { Precision::Highest };
        let candidate = |(index, algorithm): (usize, &Algorithm<T>)| {
            let is_mirrored = algorithm.direction != direction;
            let is_exact = algorithm.precision == Precision::Highest;
            let can_mirror = direction == Direction::Transposed && algorithm.holds_weights && is_exact;
            let conv = if is_mirrored { conv.mirrored().filter(|_| can_mirror)? } else { conv };
            let packs_each_time = reuse == Reuse::Once && algorithm.holds_weights;
            let packing = if packs_each_time { PACKING_CYCLES * conv.weights_len() as f64 } else { 0.0 };
            let plan = Self { conv, direction: algorithm.direction, is_mirrored, dtype: T::DTYPE, algorithm: index };
            Some((plan, (algorithm.cost)(&conv)? + packing))
        };
        let allowed =
            Algorithm::<T>::all().iter().enumerate().filter(|(_, algorithm)| algorithm.precision <= precision);
        allowed.filter_map(candidate).collect()
    }

    fn algorithm<T: Float>(&self) -> &'static Algorithm<T> {
        assert_eq!(self.dtype, T::DTYPE);
        &Algorithm::all()[self.algorithm]
    }

    pub fn algorithm_name<T: Float>(&self) -> &'static str {
        let path = (self.algorithm::<T>().name)();
        let name_start = path[..path.find('<').unwrap_or(path.len())].rfind(':').map_or(0, |colon| colon + 1);
        &path[name_start..]
    }

    /// The convolution that runs, unless the algorithm is a transposed one.
    pub fn as_forward(&self) -> Option<&Convolution> {
        (self.direction == Direction::Forward).then_some(&self.conv)
    }

    pub fn output_channels(&self) -> usize {
        if self.direction == Direction::Forward { self.conv.outputs } else { self.conv.inputs }
    }

    /// Whether [`prepare`](Self::prepare) makes a copy of the weights.
    pub fn packs<T: Float>(&self) -> bool {
        self.algorithm::<T>().holds_weights
    }

    pub fn weights_key<T: Float>(&self) -> WeightsKey {
        let Convolution { inputs, outputs, groups, sliding } = self.conv;
        WeightsKey {
            packing: (self.algorithm::<T>().packing)(),
            is_mirrored: self.is_mirrored,
            channels: [inputs, outputs, groups],
            kernel: sliding.axes.map(|axis| [axis.kernel, axis.stride, axis.dilate]),
        }
    }

    /// Packs weights of any type of float, or finds them packed. They are kept with the array that they belong to.
    pub fn prepare<'a, T: Float>(&self, weights: Tensor<'a>, keep: Keep) -> Result<PreparedConv<'a, T>> {
        assert_eq!(weights.shape.size(), self.conv.weights_len());
        let key = (self.weights_key::<T>(), weights.dtype);
        let packed = derive(&key, [weights.stamp].into_iter(), keep, |is_kept| self.pack(weights, is_kept))?;
        Ok(PreparedConv { plan: *self, packed, weights })
    }

    fn pack<T: Float>(&self, given: Tensor, is_kept: bool) -> Result<PackedWeights<T>> {
        let algorithm = self.algorithm::<T>();
        let mut converted = None;
        if given.dtype != T::DTYPE {
            let floats = converted.insert(Scratch::<T>::new(self.conv.weights_len())?);
            convert(given.dtype, given.bytes, T::DTYPE, cast_slice_mut(floats));
        }
        let weights = converted.as_deref().unwrap_or_else(|| given.data());
        // Looking at the weights would take as long as the product, if that reads each of them just a few times.
        let is_worth_a_look = is_kept || self.conv.pixels() >= 256.0;
        let rescaled = is_worth_a_look.then(|| subnormals::rescale(weights, self.channel_runs())).transpose()?;
        let (scaled, unscaling) = rescaled.flatten().unzip();
        let pack = if self.is_mirrored { algorithm.pack_mirrored } else { algorithm.pack };
        let packed = pack(&self.conv, scaled.as_deref().unwrap_or(weights))?;
        // An algorithm of low precision falls back on the weights, in any type, for data that it cannot quantize.
        let may_read_them = !algorithm.holds_weights || algorithm.precision != Precision::Highest;
        let copy = scaled.filter(|_| may_read_them).or(converted.filter(|_| !algorithm.holds_weights));
        Ok(PackedWeights { packed, unscaling, copy })
    }

    /// Which of the caller's weights serve which output channel.
    fn channel_runs(&self) -> subnormals::ChannelRuns {
        let channels = self.output_channels();
        let taps = self.conv.sliding.tap_count();
        if self.direction == Direction::Forward && !self.is_mirrored {
            return subnormals::ChannelRuns { channels, groups: 1, run_len: self.conv.filter_len() };
        }
        subnormals::ChannelRuns { channels, groups: self.conv.groups, run_len: taps }
    }
}

impl<T: Float> PreparedConv<'_, T> {
    pub(super) fn plan(&self) -> &ConvPlan {
        &self.plan
    }

    pub fn run(&self, input: &[T], output: Output<T>) -> Result<()> {
        self.run_on(self.plan.conv.sliding, input, output)
    }

    /// On a part of the images, such as some of their rows. Every algorithm does any size that the cut axis has.
    pub(super) fn run_on(&self, sliding: Sliding, input: &[T], output: Output<T>) -> Result<()> {
        if output.len() == 0 {
            return Ok(());
        }
        let mut longer = Epilogue::default();
        let output = match &self.packed.unscaling {
            Some(factors) => output.preceded_by(PostOp::Scale(factors), &mut longer),
            None => output.part(0..output.len()),
        };
        let weights = self.packed.copy.as_deref().map_or(self.weights, |copy| Tensor::of(self.weights.shape, copy));
        let conv = Convolution { sliding, ..self.plan.conv };
        let compute = |output: Output<T>| {
            let io = ConvIo::new(conv, self.plan.direction, input, weights, output);
            (self.plan.algorithm::<T>().run)(&*self.packed.packed, &io)
        };
        if output.len() <= MAPPED_IN_CACHE { output.mapping_afterwards(compute) } else { compute(output) }
    }
}

impl<T: Float> PreparedConv<'_, T> {
    /// For a caller that keeps the packed weights itself, with an algorithm that [packs](ConvPlan::packs) them exactly.
    pub(crate) fn into_owned(self) -> OwnedConv<T> {
        assert!(self.plan.packs::<T>() && self.plan.algorithm::<T>().precision == Precision::Highest);
        OwnedConv { packed: self.packed, shape: self.weights.shape.clone() }
    }
}

pub(crate) struct OwnedConv<T> {
    packed: Arc<PackedWeights<T>>,
    shape: Shape,
}

impl<T: Float> OwnedConv<T> {
    /// The plan has the key of the one that packed them.
    pub fn with(&self, plan: &ConvPlan) -> PreparedConv<'_, T> {
        PreparedConv { plan: *plan, packed: self.packed.clone(), weights: Tensor::of::<T>(&self.shape, &[]) }
    }
}

impl PreparedConv<'_, f32> {
    /// For an input of any type. A layer with few weights converts it a piece at a time, in the cache.
    pub fn run_converting(&self, input: Tensor, output: Output<f32>) -> Result<()> {
        if input.dtype == DType::F32 {
            return self.run(input.data(), output);
        }
        let size = input.dtype.size();
        let converted = |elements: std::ops::Range<usize>| {
            let mut floats = Scratch::<f32>::new(elements.len())?;
            parallel::for_rows(&mut floats, 1, 1, |first, floats| {
                let bytes = &input.bytes[(elements.start + first) * size..][..floats.len() * size];
                convert(input.dtype, bytes, DType::F32, cast_slice_mut(floats));
            });
            Result::<_>::Ok(floats)
        };
        let len = input.shape.size();
        let is_in_pieces =
            |conv: &&Convolution| conv.is_light() && conv.sliding.outer_axis() < 2 && len > CONVERTED_AT_ONCE;
        let Some(conv) = self.plan.as_forward().filter(is_in_pieces) else {
            return self.run(&converted(0..len)?, output);
        };
        let count = len.div_ceil(CONVERTED_AT_ONCE).next_multiple_of(parallel::available_threads());
        parallel::try_for_each(conv.sliding.pieces(count), |piece| {
            self.run_on(piece.sliding, &converted(piece.inputs(conv.inputs))?, output.part(piece.outputs(conv.outputs)))
        })
    }
}
