//! Sorting, and choosing the first few of an order. NaN is greater than any number, and ties keep their order.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, gather};

use crate::lookup::Indexing;
use crate::rows::{Overflow, holds_positions, store_indices};
use crate::rules::{around, product};

/// A type whose values can be packed with their positions into integers that sort as the values do.
pub trait Ranked: Number {
    type Entry: Ord + Copy;
    const MOST_POSITIONS: usize;
    fn key(self) -> u64;
    fn entry(self, position: usize, is_ascending: bool) -> Self::Entry;
    fn position(entry: Self::Entry) -> usize;
}

macro_rules! ranked {
    ($($type:ty: $key:ty, $entry:ty, |$x:ident| $to_key:expr;)+) => {$(
        impl Ranked for $type {
            type Entry = $entry;
            const MOST_POSITIONS: usize = <$key>::MAX as usize;

            #[inline(always)]
            fn key(self) -> u64 {
                let $x = self;
                let key: $key = $to_key;
                key.into()
            }

            #[inline(always)]
            fn entry(self, position: usize, is_ascending: bool) -> $entry {
                let key = self.key() as $key;
                <$entry>::from(if is_ascending { key } else { !key }) << <$key>::BITS | position as $entry
            }

            #[inline(always)]
            fn position(entry: $entry) -> usize {
                entry as $key as usize
            }
        }
    )+};
}

// The bits of floats rise with their magnitude, so those of negative ones are flipped. Both zeros get one key.
ranked! {
    f32: u32, u64, |x| if x.is_nan() { u32::MAX } else if x < 0.0 { !x.to_bits() } else { x.to_bits() | 1 << 31 };
    f64: u64, u128, |x| if x.is_nan() { u64::MAX } else if x < 0.0 { !x.to_bits() } else { x.to_bits() | 1 << 63 };
    i64: u64, u128, |x| x as u64 ^ 1 << 63;
}

const TILE: usize = 32;

/// Fills `first` with the positions of the first elements in order. `entries` is working memory.
fn rank<T: Ranked>(line: &[T], is_ascending: bool, entries: &mut Vec<T::Entry>, first: &mut [i64]) {
    let count = first.len();
    let keep_first = |entries: &mut Vec<T::Entry>| {
        entries.select_nth_unstable(count - 1);
        entries.truncate(count);
        line[T::position(entries[count - 1])]
    };
    entries.clear();
    // Once enough candidates are known, most tiles hold nothing that beats the last of them.
    let mut bar = None;
    vectorized!(T, |_| for (tile, values) in line.chunks(TILE).enumerate() {
        let loses = |value: T, bar: T| if is_ascending { value >= bar } else { value <= bar };
        if bar.is_some_and(|bar| values.iter().fold(true, |all, &value| all & loses(value, bar))) {
            continue;
        }
        let candidates = (tile * TILE..).zip(values).filter(|(_, value)| !bar.is_some_and(|bar| loses(**value, bar)));
        entries.extend(candidates.map(|(position, value)| value.entry(position, is_ascending)));
        if entries.len() > 2 * count {
            bar = Some(keep_first(entries));
        }
    });
    if entries.len() > count {
        keep_first(entries);
    }
    entries.sort_unstable();
    first.iter_mut().zip(entries).for_each(|(position, entry)| *position = T::position(*entry) as i64);
}

/// Exchanges the last two axes.
fn swapped<T: Element>(data: &[T], dims: [usize; 3]) -> Result<Scratch<T>> {
    let mut result = Scratch::new(data.len())?;
    gather(data, &Window::whole(&dims.into()).permute(&[0, 2, 1]), &mut result);
    Ok(result)
}

choice! {
    enum Returned { Both = "both", Indices = "indices", Mask = "mask", Values = "value" }
}

type IndexType = TypeIn<{ types::FLOATS | types::of(&[DType::I32, DType::I64, DType::U8]) }>;

operator! {
    /// The k greatest or least elements along an axis, in order.
    "topk" | "_npx_topk" ("data") => struct TopK {
        /// The axis to choose along. With None the input is flattened.
        axis: Option<i32> = Some(-1),
        /// How many to choose; all if it is less than 1.
        k: i32 = 1,
        /// Whether to give their values, their indices, both, or a mask that is 1 in their places.
        ret_typ: Returned = Returned::Indices,
        /// Choose the least.
        is_ascend: bool = false,
        /// The type of the indices.
        dtype: IndexType = TypeIn(DType::F32),
    }
}

impl TopK {
    fn count(&self, len: usize) -> usize {
        if self.k > 0 { self.k as usize } else { len }
    }

    fn has_values(&self) -> bool {
        matches!(self.ret_typ, Returned::Values | Returned::Both)
    }

    fn indexing(&self) -> Indexing {
        Indexing::Elements(self.axis, Overflow::Refuse)
    }

    /// The positions of the chosen elements, laid out as the result is.
    fn positions<T: Ranked>(&self, input: Tensor) -> Result<Scratch<i64>> {
        let ((outer, len, inner), data) = (around(input.shape, self.axis)?, input.cast::<T>()?);
        ensure!(len <= T::MOST_POSITIONS, "an axis of length {len} is too long to sort");
        let (count, moved) = (self.count(len), (inner > 1).then(|| swapped(&data, [outer, len, inner])).transpose()?);
        let (lines, mut positions) = (moved.as_deref().unwrap_or(&data), Scratch::new(outer * inner * count)?);
        parallel::try_for_rows(&mut positions, count, len + 16 * count, |first, positions| {
            // `rank` holds twice the count and one more tile, at most.
            let mut entries = fallible::with_capacity(len.min(2 * count + TILE))?;
            for (line, positions) in lines[first * len..].chunks(len).zip(positions.chunks_mut(count)) {
                rank(line, self.is_ascend, &mut entries, positions);
            }
            Ok(())
        })?;
        if inner > 1 { swapped(&positions, [outer, inner, count]) } else { Ok(positions) }
    }
}

impl Signature for TopK {
    fn outputs(&self) -> Names {
        Names::outputs(1 + usize::from(self.has_values()))
    }

    fn hidden_outputs(&self) -> usize {
        usize::from(self.ret_typ == Returned::Values)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let (lines, axis) = match self.axis {
            Some(axis) => (input.clone(), input.axis(axis)?),
            None => ([product(&input)].into(), 0),
        };
        let (len, count) = (lines[axis], self.count(lines[axis]));
        ensure!(count <= len, "k is {count}, but there are only {len} elements to choose from");
        shapes.set_output(0, if self.ret_typ == Returned::Mask { input } else { lines.with(axis, count) })?;
        shapes.same([], 0..shapes.output_count())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match self.ret_typ {
            Returned::Indices => return dtypes.set_output(0, self.dtype.0),
            Returned::Both => dtypes.set_output(1, self.dtype.0)?,
            Returned::Values => dtypes.set_output(1, DType::I64)?,
            Returned::Mask => {}
        }
        dtypes.same([0], [0])
    }
}

impl Operator for TopK {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        if self.has_values() { self.indexing().set_whole_gradient(g, 0, g.output(1)) } else { Ok(()) }
    }
}

impl Kernel for TopK {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let positions = with_number!(inputs[0].dtype, T => self.positions::<T>(inputs[0]))?;
        let flat = Shape::from([positions.len()]);
        let indices = Tensor::of(&flat, &positions);
        match self.ret_typ {
            Returned::Indices => store_indices(&positions, &mut outputs[0]),
            Returned::Values | Returned::Both => {
                self.indexing().read(inputs[0], indices, &mut outputs[0])?;
                store_indices(&positions, &mut outputs[1])
            }
            Returned::Mask => {
                let mut ones = OwnedTensor::new(Spec::new(&flat, outputs[0].dtype))?;
                Program::new(|[]| 1.0.into()).evaluate(&[], &mut [ones.view_mut()])?;
                outputs[0].bytes.fill(0);
                self.indexing().write(ones.view(), indices, &mut outputs[0])
            }
        }
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (outer, len, inner) = around(&inputs[0].shape, self.axis)?;
        let lines = inputs[0].reshaped([outer, len, inner]);
        let is_mask = self.ret_typ == Returned::Mask;
        let indices = &outputs[outputs.len() - 1];
        if !is_mask && !holds_positions(indices.dtype, len) {
            return unsupported();
        }
        let positions = gpu.first_in_order(&lines, self.count(len), self.is_ascend)?;
        if !is_mask {
            gpu.copy(&positions, indices)?;
        }
        if self.ret_typ == Returned::Indices {
            return Ok(());
        }
        let firsts = View::positions(&lines.shape).slice(1, 0, 1);
        let places =
            gpu.compute(&positions.shape, DType::I64, [&firsts, &positions], |[first, at]| first + at * inner as f64)?;
        let elements = [1, lines.shape.size(), 1];
        if !is_mask {
            return gpu.take_rows(&lines.reshaped(elements), &places, &outputs[0]);
        }
        let ones = gpu.compute(&places.shape, outputs[0].dtype, [], |[]| 1.0.into())?;
        gpu.clear(&outputs[0])?;
        gpu.put_rows(&ones, &places, &outputs[0].reshaped(elements))
    }
}

params! {
    struct Sort {
        /// The axis to sort along. With None the input is flattened.
        axis: Option<i32> = Some(-1),
        /// Put the least first.
        is_ascend: bool = true,
    }
}

params! {
    struct ArgSort {
        /// The axis to sort along. With None the input is flattened.
        axis: Option<i32> = Some(-1),
        /// Put the least first.
        is_ascend: bool = true,
        /// The type of the indices.
        dtype: IndexType = TypeIn(DType::F32),
    }
}

pub fn operators() -> Vec<OpDef> {
    let all = |axis, is_ascend, ret_typ, dtype| TopK { axis, k: 0, ret_typ, is_ascend, dtype };
    let sort = move |Sort { axis, is_ascend }| all(axis, is_ascend, Returned::Values, TypeIn(DType::I64));
    let argsort = move |ArgSort { axis, is_ascend, dtype }| all(axis, is_ascend, Returned::Indices, dtype);
    vec![
        TopK::def(),
        OpDef::new("sort _npi_sort", "Sorts along an axis.", &["data"], sort),
        OpDef::new("argsort _npi_argsort", "The indices that would sort an axis.", &["data"], argsort),
    ]
}
