//! Operators that give the same elements another shape.

use mxide_graph::prelude::*;

use crate::rules::{derive, joined, product, reduced, typed_as_first};

const KEEP: i64 = 0;
const INFER: i64 = -1;
const KEEP_REST: i64 = -2;
const MERGE_TWO: i64 = -3;
const SPLIT: i64 = -4;

/// The shape that `Reshape`'s codes make of an input's, which may have unknown dimensions.
pub fn resolve_reshape(input: &Shape, codes: &Dims, reverse: bool) -> Result<Shape> {
    resolve(input, codes, reverse, false)
}

/// As [`resolve_reshape`] for a view, in which an inferred dimension may leave the last elements over.
pub fn resolve_view(input: &Shape, codes: &Dims, reverse: bool) -> Result<Shape> {
    resolve(input, codes, reverse, true)
}

fn resolve(input: &Shape, codes: &Dims, reverse: bool, rounds_down: bool) -> Result<Shape> {
    let invalid = |why: &str| error!("cannot reshape {input} to {codes}: {why}");
    let (mut dims, mut remaining) = (input.to_vec(), codes.to_vec());
    if reverse {
        dims.reverse();
        remaining.reverse();
    }
    let (mut dims, mut remaining) = (dims.into_iter(), remaining.into_iter());
    let (mut output, mut inferred_at) = (Shape::default(), None);
    while let Some(code) = remaining.next() {
        let dim = dims.next().ok_or_else(|| invalid("the input has too few dimensions"));
        match code {
            KEEP => output.push(dim?),
            INFER => {
                ensure!(
                    inferred_at.replace(output.len()).is_none(),
                    "{}",
                    invalid("only one dimension can be inferred")
                );
                output.push(1);
            }
            KEEP_REST => output.extend(dim.into_iter().chain(dims.by_ref())),
            MERGE_TWO => output
                .push(product(&[dim?, dims.next().ok_or_else(|| invalid("there is no dimension to merge with"))?])),
            SPLIT => {
                let parts = remaining.next().zip(remaining.next());
                output.extend(
                    parts
                        .and_then(|parts| split_dim(dim.ok()?, parts))
                        .ok_or_else(|| invalid("a dimension cannot be split so"))?,
                );
            }
            1.. => output.push(code as usize),
            _ => return Err(invalid("a code is less than -4")),
        }
    }
    if let Some(at) = inferred_at {
        let regroups = codes.contains(&MERGE_TWO) || codes.contains(&SPLIT);
        output[at] = match comparable_sizes(input, &output, regroups) {
            (UNKNOWN, _) | (_, UNKNOWN) => UNKNOWN,
            (0, 0) => 0,
            (size, rest) if rest != 0 && (rounds_down || size % rest == 0) => size / rest,
            (size, rest) => return Err(invalid(&format!("its size {size} is no multiple of {rest}"))),
        };
    }
    if reverse {
        output.reverse();
    }
    Ok(output)
}

/// The sizes before and after a reshape, without the unknown dimensions if it keeps them all, since they then cancel.
pub fn comparable_sizes(input: &Shape, output: &Shape, merges_or_splits: bool) -> (usize, usize) {
    let known = |shape: &Shape| -> Shape { shape.iter().copied().filter(|&dim| dim != UNKNOWN).collect() };
    let (known_input, known_output) = (known(input), known(output));
    let keeps_unknowns = !merges_or_splits && input.len() - known_input.len() == output.len() - known_output.len();
    if keeps_unknowns { (product(&known_input), product(&known_output)) } else { (product(input), product(output)) }
}

/// Two factors of a dimension, of which one may be -1.
pub fn split_dim(dim: usize, parts: (i64, i64)) -> Option<[usize; 2]> {
    let other = |part: i64| if dim == UNKNOWN { UNKNOWN } else { dim / part as usize };
    let parts = match parts {
        (INFER, second @ 1..) => [other(second), second as usize],
        (first @ 1.., INFER) => [first as usize, other(first)],
        (first @ 1.., second @ 1..) => [first as usize, second as usize],
        _ => return None,
    };
    (dim == UNKNOWN || product(&parts) == dim).then_some(parts)
}

/// Checks that the first input and the output have one size, and works out an input's only unknown dimension from that.
pub fn keep_size(shapes: &mut Shapes) -> Result<()> {
    let (Some(input), Some(output)) = (shapes.partial_input(0), shapes.output(0)) else { return Ok(()) };
    let known: Shape = input.iter().copied().filter(|&dim| dim != UNKNOWN).collect();
    if known.len() == input.len() {
        ensure!(input.size() == output.size(), "cannot reshape {input} to {output}: their sizes differ");
    } else if known.len() + 1 == input.len() && known.size() > 0 {
        let missing = output.size() / known.size();
        shapes.set_input(0, input.iter().map(|&dim| if dim == UNKNOWN { missing } else { dim }).collect::<Shape>())?;
    }
    Ok(())
}

operator! {
    /// Gives an array another shape of the same size.
    "Reshape" | "reshape" ("data") => struct Reshape {
        /// The new dimensions, or codes: 0 keeps a dimension, -1 infers one, -2 keeps all that remain, -3 merges two,
        /// and -4 splits one into the next two values.
        shape: Dims = Dims::default(),
        /// Match codes to dimensions from the right.
        reverse: bool = false,
        /// The older form of shape, in which 0 infers a dimension.
        target_shape: Dims = Dims::default(),
        /// With target_shape, keep the first dimension.
        keep_highest: bool = false,
    }
}

impl Signature for Reshape {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        if !self.shape.is_empty() {
            shapes.set_output(0, resolve_reshape(&input, &self.shape, self.reverse)?)?;
        } else if !self.target_shape.is_empty() {
            let code = |(axis, &dim): (usize, &i64)| {
                if axis == 0 && self.keep_highest {
                    KEEP
                } else if dim == 0 {
                    INFER
                } else {
                    dim
                }
            };
            shapes.set_output(
                0,
                resolve_reshape(&input, &Dims(self.target_shape.iter().enumerate().map(code).collect()), false)?,
            )?;
        }
        keep_size(shapes)
    }
}

impl Operator for Reshape {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

operator! {
    /// Merges all axes but the first.
    "Flatten" | "flatten" | "_npx_batch_flatten" ("data") => struct Flatten {}
}

impl Signature for Flatten {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let (&first, rest) = input.split_first().unwrap_or((&1, &[]));
        shapes.set_output(0, [first, product(rest)])?;
        keep_size(shapes)
    }
}

impl Operator for Flatten {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

operator! {
    /// Inserts an axis of length 1.
    "expand_dims" | "_npi_expand_dims" ("data") => struct ExpandDims {
        /// The new axis's place in the result.
        axis: i32,
    }
}

impl Signature for ExpandDims {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(mut shape) = shapes.partial_input(0) {
            let axis = mxide_tensor::resolve_axis(self.axis.into(), shape.len() + 1)?;
            shape.insert(axis, 1);
            shapes.set_output(0, shape)?;
        }
        let Some(mut shape) = shapes.partial_output(0) else { return Ok(()) };
        let axis = shape.axis(self.axis)?;
        shape.remove(axis);
        shapes.set_input(0, shape)
    }
}

impl Operator for ExpandDims {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

operator! {
    /// Removes axes of length 1.
    "squeeze" ("data") => struct Squeeze {
        /// The axes to remove. By default, all that have length 1.
        axis: Option<Dims> = None,
    }
}

/// The named axes, which must have length 1, or else all that have it, once that can be told.
pub fn squeezed_axes(input: &Shape, named: Option<&Dims>) -> Result<Option<Vec<usize>>> {
    let Some(named) = named else {
        return Ok(input.is_known().then(|| (0..input.len()).filter(|&axis| input[axis] == 1).collect()));
    };
    let axes = named.axes(input)?;
    for &axis in &axes {
        ensure!([1, UNKNOWN].contains(&input[axis]), "axis {axis} of shape {input} does not have length 1");
    }
    Ok(Some(axes))
}

impl Signature for Squeeze {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let Some(axes) = squeezed_axes(&input, self.axis.as_ref())? else { return Ok(()) };
        shapes.set_input(0, reduced(&input, &axes, true))?;
        shapes.set_output(0, reduced(&input, &axes, false))
    }
}

impl Operator for Squeeze {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

operator! {
    /// Gives lhs the shape of rhs, or replaces a range of its dimensions by a range of those of rhs.
    "reshape_like" | "_npx_reshape_like" ("lhs", "rhs") => struct ReshapeLike {
        /// The first axis of lhs to replace.
        lhs_begin: Option<i32> = None,
        /// The axis of lhs after the last to replace.
        lhs_end: Option<i32> = None,
        /// The first axis of rhs to use.
        rhs_begin: Option<i32> = None,
        /// The axis of rhs after the last to use.
        rhs_end: Option<i32> = None,
    }
}

fn axis_range(shape: &Shape, begin: Option<i32>, end: Option<i32>) -> Result<std::ops::Range<usize>> {
    let rank = shape.len() as i32;
    let [begin, end] = [begin.unwrap_or(0), end.unwrap_or(rank)].map(|axis| if axis < 0 { axis + rank } else { axis });
    ensure!(0 <= begin && begin <= end && end <= rank, "the axes {begin}..{end} are invalid for shape {shape}");
    Ok(begin as usize..end as usize)
}

impl Signature for ReshapeLike {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(like) = shapes.partial_input(1) else { return Ok(()) };
        let used = &like[axis_range(&like, self.rhs_begin, self.rhs_end)?];
        derive(shapes, |input| {
            let replaced = axis_range(input, self.lhs_begin, self.lhs_end)?;
            Ok(joined(&[&input[..replaced.start], used, &input[replaced.end..]]))
        })?;
        keep_size(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_as_first(dtypes)
    }
}

impl Operator for ReshapeLike {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Reshape::def(), Flatten::def(), ExpandDims::def(), Squeeze::def(), ReshapeLike::def()]
}
