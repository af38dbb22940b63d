//! Runs a program on tensors: shares them among the threads, and gives the machine a place for each.
//!
//! The machine reads and writes arrays where they lie if it can. One that is broadcast or of another type is staged, a
//! tile at a time, and so is the end of every array, which does not fill a block.

use std::cell::Cell;
use std::ptr::NonNull;

use bytemuck::{cast_slice, cast_slice_mut};
use mxide_tensor::{DType, Result, Scalar, Scratch, Tensor, TensorMut, convert, f16, with_bits};
use smallvec::SmallVec;

use super::machine::{BLOCK, Lane, Pass, Place};
use super::{Binary, Program, Step, Unary};
use crate::parallel;
use crate::strided::{Axis, Window};
use crate::vector::MOST_LANES;

const TILE: usize = 4 * BLOCK;
/// The longest row that is laid out once if it repeats, as a bias does.
const LONGEST_PERIOD: usize = 4 * TILE;
/// The fewest elements that repay laying out a row again, as each sample's values for its channels need.
const LEAST_STRETCH: usize = 8 * TILE;
/// For fewer integers, finding a narrower type takes longer than it saves.
const NARROWED_FROM: usize = 256;
const MOST_KEPT_BYTES: usize = 64 << 10;
/// Operands and results of more bytes together are taken to be in no cache.
const CACHED_BYTES: usize = 16 << 20;

/// The most values that [`Program::map_tile`] takes: a tile of a product.
pub(crate) const MOST_MAPPED: usize = 3 * BLOCK;
const MOST_MAPPED_TEMPORARIES: usize = 8;
const MOST_MAPPED_CONSTANTS: usize = 16;

struct Input<'a> {
    tensor: &'a Tensor<'a>,
    /// How it is broadcast, unless it is as large as the results.
    window: Option<Box<Window>>,
}

/// A broadcast input whose elements repeat with a period, throughout each stretch of the results.
struct Repetition {
    period: usize,
    stretch: usize,
}

/// One task's part of each output.
type Parts<'a> = SmallVec<[(DType, &'a mut [u8]); 4]>;

/// How the machine gets an input.
#[derive(Clone, Copy, PartialEq)]
enum Feed {
    Direct,
    Staged,
    /// It repeats after this many elements, which are staged once, with a tile more.
    Periodic(usize),
}

/// A whole program, as most activations are. Its own loop reads, computes and writes at once, which the machine does in
/// turns.
#[derive(Clone, Copy)]
enum LonePrimitive {
    Unary(Unary),
    WithConstant(Binary, f32),
}

impl LonePrimitive {
    /// There are no fewer values than results.
    fn map(self, values: &[f32], results: &mut [f32]) {
        match self {
            Self::Unary(function) => function.on_floats(values, results),
            Self::WithConstant(function, right) => function.on_floats_and_constant(values, right, results),
        }
    }

    /// In place, if there are no values. Some primitives look through their results again, which should find them cached.
    fn map_in_tiles(self, values: Option<&[f32]>, results: &mut [f32]) {
        #[repr(align(64))]
        struct Tile([f32; TILE]);
        if let Some(values) = values {
            let tiles = values.chunks(4 * TILE).zip(results.chunks_mut(4 * TILE));
            return tiles.for_each(|(values, results)| self.map(values, results));
        }
        let mut copy = Tile([0.0; TILE]);
        for results in results.chunks_mut(TILE) {
            copy.0[..results.len()].copy_from_slice(results);
            self.map(&copy.0, results);
        }
    }
}

thread_local! {
    /// Small calls are many, and would spend longer on allocating this than on their arithmetic.
    static WORKSPACE: Cell<Option<Scratch<u8>>> = const { Cell::new(None) };
}

impl Program {
    /// Computes the outputs, which have one shape, from inputs that broadcast to it. Element types may all differ.
    pub fn evaluate(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let shape = outputs[0].shape;
        let size = shape.size();
        if size == 0 {
            return Ok(());
        }
        assert_eq!((inputs.len(), outputs.len()), (self.input_count, self.results.len()));
        assert!(outputs.iter().all(|output| output.bytes.len() == size * output.dtype.size()));
        let mut operands = SmallVec::<[Input; 4]>::new();
        for tensor in inputs {
            let is_broadcast = tensor.shape.size() != size;
            let window = is_broadcast.then(|| Window::broadcast(tensor.shape, shape).simplified().into());
            operands.push(Input { tensor, window });
        }
        let run = match self.lane_type(inputs, outputs, size) {
            DType::U8 => Self::run::<u8>,
            DType::I8 => Self::run::<i8>,
            DType::I32 => Self::run::<i32>,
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
        // The stretches are products of the last axes, so the shortest divides the others.
        let stretches = operands.iter().filter_map(|input| Some(input.repetition()?.stretch));
        let stretch = stretches.min().unwrap_or(size);
        parallel::try_for_each(std::iter::from_fn(next_parts).enumerate(), |(task, mut parts): (usize, Parts)| {
            let (mut first, end) = (task * step, size.min((task + 1) * step));
            while first < end {
                let len = (stretch - first % stretch).min(end - first);
                let own = parts
                    .iter_mut()
                    .filter_map(|(dtype, bytes)| Some((*dtype, bytes.split_off_mut(..len * dtype.size())?)));
                run(self, &operands, first, &mut own.collect())?;
                first += len;
            }
            Ok(())
        })
    }

    fn lane_type(&self, inputs: &[Tensor], outputs: &[TensorMut], size: usize) -> DType {
        let input_types = inputs.iter().map(|input| input.dtype);
        let output_types = outputs.iter().map(|output| output.dtype);
        match self.computed_in(input_types.clone().chain(output_types.clone())) {
            DType::I64 if size >= NARROWED_FROM => {
                self.narrowest_integer(&Vec::from_iter(input_types), &Vec::from_iter(output_types))
            }
            dtype => dtype,
        }
    }

    /// Whether it is a function of one value, and small enough for [`map_tile`](Self::map_tile).
    pub fn can_map_tiles(&self) -> bool {
        let code = self.bytecode();
        let is_small = code.temporaries <= MOST_MAPPED_TEMPORARIES && code.constants.len() <= MOST_MAPPED_CONSTANTS;
        self.input_count == 1 && self.results.len() == 1 && is_small
    }

    /// Computes the results of at least the first `len` values, on this thread and without allocating.
    pub(crate) fn map_tile(&self, values: &[f32; MOST_MAPPED], results: &mut [f32; MOST_MAPPED], len: usize) {
        match self.lone_primitive() {
            Some(primitive) => primitive.map(values, &mut results[..len.next_multiple_of(MOST_LANES)]),
            None => self.map_tile_on_machine(values, results, len),
        }
    }

    fn lone_primitive(&self) -> Option<LonePrimitive> {
        match (&self.steps[..], &self.results[..]) {
            (&[Step::Input(0), Step::Unary(function, 0)], [1]) => Some(LonePrimitive::Unary(function)),
            (&[Step::Input(0), Step::Constant(right), Step::Binary(function, 0, 1)], [2]) => {
                Some(LonePrimitive::WithConstant(function, right.get()))
            }
            _ => None,
        }
    }

    fn map_tile_on_machine(&self, values: &[f32; MOST_MAPPED], results: &mut [f32; MOST_MAPPED], len: usize) {
        #[repr(align(64))]
        struct Temporaries([[f32; BLOCK]; MOST_MAPPED_TEMPORARIES]);
        thread_local! {
            static TEMPORARIES: Cell<Temporaries> = const { Cell::new(Temporaries([[0.0; BLOCK]; MOST_MAPPED_TEMPORARIES])) };
        }
        assert!(self.can_map_tiles() && len <= MOST_MAPPED);
        let code = self.bytecode();
        let mut constants = [0f32; MOST_MAPPED_CONSTANTS];
        constants.iter_mut().zip(&code.constants).for_each(|(constant, value)| *constant = value.get());
        let mut places = [Place::streaming(NonNull::from(values).cast()); 2 + MOST_MAPPED_TEMPORARIES];
        places[1] = Place::streaming(NonNull::from(results).cast());
        let temporaries = TEMPORARIES.with(Cell::as_ptr);
        for (index, place) in places[2..][..code.temporaries].iter_mut().enumerate() {
            // SAFETY: the pointer is to this thread's own memory, which no borrow covers.
            *place = Place::fixed(unsafe { NonNull::new_unchecked((&raw mut (*temporaries).0[index]).cast()) });
        }
        // SAFETY: the values and the results are whole blocks, and no instruction writes to an input.
        unsafe { Pass::new(code, &constants[..code.constants.len()], &places, len) }.run();
    }

    /// Computes some parts that start at the element `first`, and lie within one stretch of each input that repeats.
    fn run<T: Lane>(&self, inputs: &[Input], first: usize, outputs: &mut Parts) -> Result<()> {
        let count = outputs[0].1.len() / outputs[0].0.size();
        if let ([Input { tensor, window: None }], [(DType::F32, results)]) = (inputs, &mut outputs[..])
            && tensor.dtype == DType::F32
            && let Some(primitive) = self.lone_primitive()
        {
            let values = tensor.held_by.is_none().then(|| &tensor.data()[first..]);
            primitive.map_in_tiles(values, cast_slice_mut(results));
            return Ok(());
        }
        let code = self.bytecode();
        let tile = TILE.min(count.next_multiple_of(BLOCK));
        let mut feeds = SmallVec::<[Feed; 4]>::new();
        inputs.iter().for_each(|input| feeds.push(input.feed::<T>(count)));
        // A result that is stored early must not land on an input that is still to be read.
        let is_safe = |result: usize| {
            let is_spared = |(index, input): (usize, &Input)| {
                input.tensor.held_by != Some(result) || code.may_overwrite(index, result)
            };
            inputs.iter().enumerate().all(is_spared)
        };
        let mut is_direct = SmallVec::<[bool; 4]>::new();
        outputs.iter().enumerate().for_each(|(result, output)| is_direct.push(output.0 == T::DTYPE && is_safe(result)));

        let stage_len =
            |feed: &Feed| if let Feed::Periodic(period) = feed { tile + period.next_multiple_of(BLOCK) } else { tile };
        let len = feeds.iter().map(stage_len).sum::<usize>() + outputs.len() * tile + code.temporaries * T::FIXED_LEN;
        let kept = WORKSPACE.try_with(Cell::take).ok().flatten().filter(|kept| kept.len() >= len * size_of::<T>());
        let mut workspace = kept.map_or_else(|| Scratch::zeroed((len * size_of::<T>()).max(8 << 10)), Ok)?;
        let mut memory: &mut [T] = cast_slice_mut(&mut workspace[..len * size_of::<T>()]);
        let mut take = |len: usize| memory.split_off_mut(..len).expect("the workspace has them all");
        let mut stages = SmallVec::<[&mut [T]; 8]>::new();
        feeds.iter().for_each(|feed| stages.push(take(stage_len(feed))));
        outputs.iter().for_each(|_| stages.push(take(tile)));
        let mut places = SmallVec::<[Place<T>; 12]>::from_elem(Place::fixed(NonNull::dangling()), stages.len());
        (0..code.temporaries).for_each(|_| places.push(Place::fixed(NonNull::from(take(T::FIXED_LEN)).cast())));

        // A float16 equals 0.1 only if that is rounded in the same way.
        let compares_halves =
            outputs[0].0 == DType::Bool && matches!(inputs, [input] if input.tensor.dtype == DType::F16);
        let constant = |value: &Scalar| {
            if compares_halves { mxide_tensor::Element::cast(value.get::<f16>()) } else { value.get() }
        };
        let mut constants = SmallVec::<[T; 8]>::new();
        code.constants.iter().for_each(|value| constants.push(constant(value)));

        for ((input, feed), stage) in inputs.iter().zip(&feeds).zip(&mut stages) {
            if let Feed::Periodic(period) = feed {
                let repeated = &mut stage[..tile + period];
                let starts = (first - first % period..).step_by(TILE);
                repeated.chunks_mut(TILE).zip(starts).for_each(|(stage, start)| input.stage(start, &[], stage));
            }
        }
        let stages_nothing = feeds.iter().all(|&feed| feed == Feed::Direct) && !is_direct.contains(&false);
        let mut prefetched_slots = SmallVec::<[usize; 8]>::new();
        let bytes = inputs.iter().map(|input| input.tensor.shape.size()).max().unwrap_or(0) * size_of::<T>();
        if bytes * stages.len() > CACHED_BYTES {
            let is_own_array = |&input: &usize| feeds[input] == Feed::Direct && inputs[input].tensor.held_by.is_none();
            prefetched_slots.extend((0..inputs.len()).filter(is_own_array));
            prefetched_slots
                .extend((0..outputs.len()).filter(|&result| is_direct[result]).map(|result| inputs.len() + result));
        }
        let mut start = 0;
        while start < count {
            let whole_blocks = (count - start) / BLOCK * BLOCK;
            let is_end = whole_blocks == 0;
            let len = match is_end {
                true => count - start,
                false if stages_nothing => whole_blocks,
                false => whole_blocks.min(tile),
            };
            let mut targets = SmallVec::<[NonNull<u8>; 4]>::new();
            for (dtype, bytes) in outputs.iter_mut() {
                targets.push(NonNull::from(&mut bytes[start * dtype.size()..][..len * dtype.size()]).cast());
            }
            for (index, input) in inputs.iter().enumerate() {
                let size = input.tensor.dtype.size();
                let own = match (input.tensor.held_by, &input.window) {
                    (Some(output), _) => {
                        assert_eq!(outputs[output].0, input.tensor.dtype);
                        NonNull::slice_from_raw_parts(targets[output], len * size)
                    }
                    (None, None) => NonNull::from(&input.tensor.bytes[(first + start) * size..][..len * size]),
                    (None, Some(_)) => NonNull::from(&[][..]),
                };
                let stage = &mut *stages[index];
                places[index] = Place::streaming(match feeds[index] {
                    Feed::Direct if !is_end => own.cast(),
                    Feed::Periodic(period) => NonNull::from(&mut stage[(first + start) % period..]).cast(),
                    _ => {
                        // SAFETY: these bytes were sliced above, and nothing writes to them before the pass.
                        input.stage(first + start, unsafe { own.as_ref() }, &mut stage[..len]);
                        NonNull::from(stage).cast()
                    }
                });
            }
            for (result, target) in targets.iter().enumerate() {
                let slot = inputs.len() + result;
                let is_direct = is_direct[result] && !is_end;
                places[slot] =
                    Place::streaming(if is_direct { target.cast() } else { NonNull::from(&mut *stages[slot]).cast() });
            }
            let prefetched: SmallVec<[_; 8]> = prefetched_slots.iter().map(|&slot| places[slot]).collect();
            // SAFETY: a direct place is a slice of whole blocks of `T`, and a stage has a tile, from any phase of its
            // period. Results are in this task's parts or in the workspace, and inputs share those only where that is safe.
            unsafe { Pass::new(code, &constants, &places, len) }.prefetching(&prefetched).run();
            for (result, (dtype, bytes)) in
                outputs.iter_mut().enumerate().filter(|&(result, _)| is_end || !is_direct[result])
            {
                let target = &mut bytes[start * dtype.size()..][..len * dtype.size()];
                convert(T::DTYPE, cast_slice(&stages[inputs.len() + result][..len]), *dtype, target);
            }
            start += len;
        }
        drop(stages);
        if workspace.len() <= MOST_KEPT_BYTES {
            let _ = WORKSPACE.try_with(|kept| kept.set(Some(workspace)));
        }
        Ok(())
    }
}

impl Input<'_> {
    fn repetition(&self) -> Option<Repetition> {
        let (period, stretch) = match self.window.as_ref()?.axes[..] {
            [Axis { stride: 0, len }] => (1, len),
            [Axis { stride: 0, len: repeats }, Axis { len, .. }] => (len, repeats * len),
            [.., Axis { stride: 0, len: repeats }, Axis { len, .. }] if repeats * len >= LEAST_STRETCH => {
                (len, repeats * len)
            }
            _ => return None,
        };
        (period <= LONGEST_PERIOD).then_some(Repetition { period, stretch })
    }

    /// For `count` elements of one stretch.
    fn feed<T: Lane>(&self, count: usize) -> Feed {
        match self.repetition() {
            Some(Repetition { period, .. }) if count > 2 * (TILE + period) => Feed::Periodic(period),
            None if self.window.is_none() && self.tensor.dtype == T::DTYPE => Feed::Direct,
            _ => Feed::Staged,
        }
    }

    /// Fills at most a tile with the elements from `first` on. `own` has their bytes, unless they are broadcast.
    fn stage<T: Lane>(&self, first: usize, own: &[u8], stage: &mut [T]) {
        let dtype = self.tensor.dtype;
        let len = stage.len();
        let mut gathered;
        let bytes = match &self.window {
            None => own,
            Some(window) if dtype == T::DTYPE => return window.read(self.tensor.data(), first, stage),
            Some(window) => {
                gathered = [0u64; TILE];
                with_bits!(dtype, B => window.read::<B>(self.tensor.bits(), first, &mut cast_slice_mut(&mut gathered)[..len]));
                &cast_slice(&gathered)[..len * dtype.size()]
            }
        };
        convert(dtype, bytes, T::DTYPE, cast_slice_mut(stage));
    }
}
