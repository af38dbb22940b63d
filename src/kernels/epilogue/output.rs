//! The one place where post-ops are applied.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;

use mxide_tensor::{DType, Element, Float, Result, Scratch, Tensor, TensorMut};

use super::convert::byte_range;
use super::{Epilogue, PostOp, ROUNDER, store_as};
use crate::expression::MOST_MAPPED;
use crate::vector::{Disjoint, MOST_UNROLLED, Vector, VectorKernel, dispatch_once, opaque_here, prefetch, unrolled};
use crate::vectorized;

/// An array of rows of `columns` results, with the epilogue that sums pass on their way into it.
pub struct Output<'a, T> {
    bytes: Disjoint<u8>,
    len: usize,
    dtype: DType,
    columns: usize,
    accumulate: bool,
    post_ops: &'a [PostOp<'a, T>],
    /// Where it starts in the arrays of [`PostOp::Add`] and the like.
    origin: usize,
    _borrow: PhantomData<&'a mut [u8]>,
}

/// Where the sums in some registers belong: the same few columns of `R` rows.
#[derive(Clone, Copy)]
pub(crate) struct Block<const R: usize> {
    /// Where each row starts. A row that does not exist repeats the start of an earlier one, which is stored after it.
    pub rows: [usize; R],
    pub column: usize,
    /// The columns in a row's last vector.
    pub last_lanes: usize,
}

impl<const R: usize> Block<R> {
    /// Asks for `width` of its columns in an array that is laid out as the output is.
    #[inline(always)]
    pub fn prefetch<T>(&self, array: *const T, width: usize) {
        // If the compiler saw the column, it would work out the addresses for an array that is not there.
        let start = array.wrapping_add(opaque_here(self.column));
        for row in self.rows {
            for column in (0..width).step_by(64 / size_of::<T>()) {
                prefetch(start.wrapping_add(row + column));
            }
        }
    }
}

#[repr(C, align(64))]
struct Spill {
    values: [f32; MOST_MAPPED],
    mapped: [f32; MOST_MAPPED],
}

thread_local! {
    /// Holds the registers, as dense rows, for the steps that are too long to repeat in every kernel.
    static SPILL: RefCell<Spill> = const { RefCell::new(Spill { values: [0.0; MOST_MAPPED], mapped: [0.0; MOST_MAPPED] }) };
}

impl<'a, T: Float> Output<'a, T> {
    pub fn new(values: &'a mut [T], columns: usize, epilogue: &'a Epilogue<'a, T>) -> Self {
        Self::of_bytes(bytemuck::cast_slice_mut(values), T::DTYPE, columns, epilogue, 0)
    }

    /// For a tensor of `T` or, if that is f32, of any type that results can be [rounded to](super::convert).
    pub fn converting(tensor: &'a mut TensorMut, columns: usize, epilogue: &'a Epilogue<'a, T>) -> Self {
        Self::of_bytes(tensor.bytes, tensor.dtype, columns, epilogue, 0)
    }

    /// For a part of a layer's output that starts at the element `origin`. All that the kernels trust is checked here.
    pub(crate) fn of_bytes(
        bytes: &'a mut [u8],
        dtype: DType,
        columns: usize,
        epilogue: &'a Epilogue<'a, T>,
        origin: usize,
    ) -> Self {
        let len = bytes.len() / dtype.size();
        let is_f32 = T::DTYPE == DType::F32;
        assert!(dtype == T::DTYPE || (is_f32 && !epilogue.accumulate));
        assert!(len == 0 || bytes.as_ptr().addr().is_multiple_of(dtype.size()));
        for post_op in &epilogue.post_ops {
            assert!(match post_op {
                PostOp::Bias(values) | PostOp::Scale(values) | PostOp::LeakyRelu(values) => values.len() >= columns,
                PostOp::ScaleAndBias(scales, bias) => scales.len().min(bias.len()) >= columns,
                PostOp::Add(values) | PostOp::Multiply(values) => values.len() >= origin + len,
                PostOp::AddConverted(term) => is_f32 && term.len() >= origin + len,
                PostOp::Map(program) => is_f32 && program.can_map_tiles(),
                PostOp::Gate(_) => is_f32,
                PostOp::Clamp(..) => true,
            });
        }
        let Epilogue { accumulate, ref post_ops } = *epilogue;
        Self { bytes: Disjoint::new(bytes), len, dtype, columns, accumulate, post_ops, origin, _borrow: PhantomData }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// Whether it can hold sums that are still to be added to.
    pub(crate) fn holds_partial_sums(&self) -> bool {
        self.dtype == T::DTYPE
    }

    /// Whether sums go in just as they are.
    pub(crate) fn is_plain(&self) -> bool {
        self.holds_partial_sums() && !self.accumulate && self.post_ops.is_empty()
    }

    pub(crate) fn address(&self, element: usize) -> *mut u8 {
        self.bytes.at(element * self.dtype.size())
    }

    /// Some of its elements. Writing is unsafe, so the writers see to it that parts which overlap take turns.
    pub(crate) fn part(&self, elements: Range<usize>) -> Self {
        assert!(elements.start <= elements.end && elements.end <= self.len);
        let bytes = Disjoint::from_raw(self.address(elements.start));
        Self { bytes, len: elements.len(), origin: self.origin + elements.start, ..*self }
    }

    /// For one of several passes whose sums add up. Only the last applies the post-ops.
    pub(crate) fn for_pass(&self, is_first: bool, is_last: bool) -> Self {
        assert!((is_first && is_last) || self.holds_partial_sums());
        let post_ops = if is_last { self.post_ops } else { &[] };
        Self { accumulate: self.accumulate || !is_first, post_ops, ..*self }
    }

    /// Has `compute` write plain sums, which it can add to, and then stores those. The output is borrowed here alone.
    pub(crate) fn through_floats(self, compute: impl FnOnce(Output<T>) -> Result<()>) -> Result<()> {
        let mut sums = Scratch::<T>::new(self.len)?;
        compute(Output::new(&mut sums, self.columns, &Epilogue::default()))?;
        for (row, sums) in sums.chunks(self.columns).enumerate() {
            // SAFETY: this took the output by value.
            unsafe { self.store_row(sums, row * self.columns, 0) };
        }
        Ok(())
    }

    /// Has `compute` do all but a [`PostOp::Map`] at the end, which then takes one pass. The output is borrowed here alone.
    pub(crate) fn mapping_afterwards(self, compute: impl FnOnce(Output<T>) -> Result<()>) -> Result<()> {
        let ([post_ops @ .., PostOp::Map(program)], DType::F32) = (self.post_ops, self.dtype) else {
            return compute(self);
        };
        compute(Self { post_ops, ..self })?;
        let shape = [self.len].into();
        // SAFETY: this took the output by value, and `compute` is done with it.
        let values = unsafe { std::slice::from_raw_parts_mut(self.bytes.at(0).cast::<f32>(), self.len) };
        let in_place = Tensor { held_by: Some(0), ..Tensor::of::<f32>(&shape, &[]) };
        program.evaluate(&[in_place], &mut [TensorMut::of(&shape, values)])
    }

    /// Its post-ops, after one more. The list is kept in `epilogue`.
    pub(crate) fn preceded_by<'b>(&'b self, first: PostOp<'b, T>, epilogue: &'b mut Epilogue<'b, T>) -> Output<'b, T> {
        assert!(!self.accumulate && matches!(first, PostOp::Scale(scales) if scales.len() >= self.columns));
        epilogue.post_ops = [first].iter().chain(self.post_ops).copied().collect();
        Output { post_ops: &epilogue.post_ops, ..*self }
    }

    /// The arrays that are worth fetching ahead of a [`store`](Self::store): its own, and a residual or a factor.
    pub(crate) fn touched_arrays(&self) -> [Option<*const T>; 2] {
        let operand = self.post_ops.iter().find_map(|post_op| match post_op {
            PostOp::Add(values) | PostOp::Multiply(values) => Some(values.as_ptr().wrapping_add(self.origin)),
            _ => None,
        });
        [self.holds_partial_sums().then_some(self.bytes.at(0).cast_const().cast()), operand]
    }

    /// Applies the epilogue to some sums, and stores the results.
    ///
    /// # Safety
    /// The block lies within its length and its columns, and nothing else uses those elements meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector<T>, const R: usize, const C: usize>(
        &self,
        sums: [[V; C]; R],
        block: &Block<R>,
    ) {
        const { assert!(R * C <= MOST_UNROLLED && R * C * V::LANES <= MOST_MAPPED) };
        let mut values = sums;
        let is_single = const { size_of::<T>() == 4 };
        let width = (C - 1) * V::LANES + block.last_lanes;
        let lanes = |vector: usize| if vector == C - 1 { block.last_lanes } else { V::LANES };
        // These are macros, since a closure that is not inlined would lose the vector instructions.
        //
        // One loop over the values that the compiler chose not to unroll would keep them all in memory, even while they are
        // summed. And if it saw the first column, it would work out every post-op's addresses ahead of the loop over those.
        macro_rules! for_each {
            (|$row:pat_param, $vector:pat_param, $column:pat_param| $body:expr) => {{
                let first_column = opaque_here(block.column);
                unrolled!(index in 0..R * C => {
                    let ($row, $vector, $column) = (R - 1 - index / C, index % C, first_column + index % C * V::LANES);
                    $body;
                });
            }};
        }
        macro_rules! update {
            (
                $(columns: [$($of_column:ident = $per_column:expr),+],)? $(elements: $of_element:ident = $start:expr,)?
                |$value:ident| $new:expr
            ) => {
                for_each!(|row, vector, _column| {
                    $($(let $of_column = V::load_first($per_column.as_ptr().add(_column), lanes(vector));)+)?
                    $(let $of_element = V::load_first($start.add(block.rows[row] + _column), lanes(vector));)?
                    let $value = values[row][vector];
                    values[row][vector] = $new;
                })
            };
        }
        // The rows lie end to end, so each one's last vector is overwritten by the next one's first.
        macro_rules! spill {
            () => {{
                let spill = SPILL.with(RefCell::as_ptr);
                unrolled!(index in 0..R * C => {
                    values[index / C][index % C].store(spill.cast::<T>().add(index / C * width + index % C * V::LANES));
                });
                &mut *spill
            }};
        }
        let target = self.bytes.at(0).cast::<T>();
        // SAFETY: `of_bytes` checked that each post-op's array covers the output or its columns, within which the block
        // lies. The spill is used only if `T` is f32, holds `R × C` vectors, and is borrowed by nothing else.
        unsafe {
            if self.accumulate {
                update!(elements: old = target, |x| x.add(old));
            }
            for post_op in self.post_ops {
                match *post_op {
                    PostOp::Bias(bias) => update!(columns: [bias = bias], |x| x.add(bias)),
                    PostOp::Scale(scales) => update!(columns: [scale = scales], |x| x.mul(scale)),
                    PostOp::ScaleAndBias(scales, bias) => {
                        update!(columns: [scale = scales, bias = bias], |x| x.mul_add(scale, bias))
                    }
                    PostOp::Add(terms) => update!(elements: term = terms.as_ptr().add(self.origin), |x| x.add(term)),
                    PostOp::Multiply(factors) => {
                        update!(elements: factor = factors.as_ptr().add(self.origin), |x| x.mul(factor))
                    }
                    PostOp::Clamp(low, high) => update!(|x| x.clamp(V::splat(low), V::splat(high))),
                    PostOp::LeakyRelu(slopes) => update!(columns: [slope = slopes], |x| leaky_relu(x, slope)),
                    PostOp::Gate(gate) if is_single => update!(|x| gate.apply(x)),
                    PostOp::AddConverted(term) if is_single && term.is_of_bytes() => {
                        for_each!(|row, vector, column| {
                            let first = self.origin + block.rows[row] + column;
                            values[row][vector] = term.add_bytes_to(values[row][vector], first, lanes(vector));
                        })
                    }
                    _ if is_single => {
                        let results =
                            self.apply_to_spill(post_op, spill!(), &block.rows, block.column, width).cast::<T>();
                        for_each!(|row, vector, _| values[row][vector] =
                            V::load(results.add(row * width + vector * V::LANES)));
                    }
                    _ => unreachable!("the others are for f32"),
                }
            }
            // `for_each` goes from the last row to the first, as `Block` needs.
            if !is_single || self.holds_partial_sums() {
                for_each!(|row, vector, column| match (values[row][vector], target.add(block.rows[row] + column)) {
                    (value, place) if vector == C - 1 => value.store_first(place, block.last_lanes),
                    (value, place) => value.store(place),
                });
            } else if let Some(range) = byte_range(self.dtype) {
                let (low, high) = (V::splat(range[0].cast()), V::splat(range[1].cast()));
                for_each!(|row, vector, column| {
                    let rounded = values[row][vector].clamp(low, high).add(V::splat(ROUNDER.cast()));
                    rounded.store_low_bytes(self.bytes.at(block.rows[row] + column), lanes(vector));
                });
            } else {
                self.store_converted(spill!(), &block.rows, block.column, width);
            }
        }
    }

    /// Returns the half of the spill that has the results.
    #[inline(never)]
    fn apply_to_spill(
        &self,
        post_op: &PostOp<T>,
        spill: &mut Spill,
        rows: &[usize],
        column: usize,
        width: usize,
    ) -> *const f32 {
        match post_op {
            PostOp::Map(program) => {
                program.map_tile(&spill.values, &mut spill.mapped, rows.len() * width);
                spill.mapped.as_ptr()
            }
            PostOp::AddConverted(term) => {
                vectorized!(f32, |_| for (row, values) in rows.iter().zip(spill.values.chunks_mut(width)) {
                    term.add_to(values, self.origin + row + column);
                });
                spill.values.as_ptr()
            }
            _ => unreachable!("the others are applied in registers"),
        }
    }

    /// # Safety
    /// As for [`store`](Self::store).
    #[inline(never)]
    unsafe fn store_converted(&self, spill: &Spill, rows: &[usize], column: usize, width: usize) {
        // Narrow rows that lie end to end are converted as one.
        let is_dense = rows.is_sorted_by(|&earlier, &later| earlier + width == later);
        let (rows, width) = if is_dense { (&rows[..1], rows.len() * width) } else { (rows, width) };
        vectorized!(f32, |_| for (index, row) in rows.iter().enumerate().rev() {
            // SAFETY: these elements are one row of the block.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(self.address(row + column), width * self.dtype.size()) };
            store_as(self.dtype, &spill.values[index * width..][..width], bytes);
        });
    }

    /// As [`store`](Self::store), for the sums of some columns of one row, which are in memory.
    ///
    /// # Safety
    /// Nothing else uses those elements meanwhile.
    pub(crate) unsafe fn store_row(&self, sums: &[T], row_start: usize, column: usize) {
        assert!(column + sums.len() <= self.columns && row_start + column + sums.len() <= self.len);
        dispatch_once!([f32, f64] Row<'_> -> (), Row { output: self, sums, row_start, column });
    }
}

#[inline(always)]
fn leaky_relu<T: Float, V: Vector<T>>(x: V, slopes: V) -> V {
    let zero = V::splat(T::ZERO);
    x.clamp(V::splat(T::LOWEST), zero).mul_add(slopes, x.clamp(zero, V::splat(T::HIGHEST)))
}

struct Row<'a, T> {
    output: &'a Output<'a, T>,
    sums: &'a [T],
    row_start: usize,
    column: usize,
}

impl<T: Float> VectorKernel<T> for Row<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        const VECTORS: usize = 8;
        let mut done = 0;
        while done < self.sums.len() {
            let rest = &self.sums[done..];
            let last_lanes = V::LANES.min(rest.len());
            let block = Block { rows: [self.row_start], column: self.column + done, last_lanes };
            // SAFETY: the lanes that are loaded are in `rest`, and `store_row` checked where they go.
            unsafe {
                if rest.len() >= VECTORS * V::LANES {
                    let mut sums = [V::splat(T::ZERO); VECTORS];
                    for vector in 0..VECTORS {
                        sums[vector] = V::load(rest.as_ptr().add(vector * V::LANES));
                    }
                    self.output.store([sums], &block);
                    done += VECTORS * V::LANES;
                } else {
                    self.output.store([[V::load_first(rest.as_ptr(), last_lanes)]], &block);
                    done += last_lanes;
                }
            }
        }
    }
}
