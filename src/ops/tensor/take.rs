//! Operators that read an array at indices.

use mxide_graph::params::Params;
use mxide_graph::prelude::*;

use crate::lookup::{Indexing, Lookup, Rules};
use crate::rows::{Overflow, count_true};
use crate::rules::{derive, joined, product, reduced, typed_but_for_indices};

choice! {
    enum TakeMode { Clip = "clip", Raise = "raise", Wrap = "wrap" }
}

choice! {
    enum PickMode { Clip = "clip", Wrap = "wrap" }
}

params! {
    struct Take {
        /// The axis to take from.
        axis: i32 = 0,
        /// Whether an index outside the axis goes to its nearest end, is an error, or wraps around.
        mode: TakeMode = TakeMode::Clip,
    }
}

impl Take {
    fn overflow(&self) -> Overflow {
        match self.mode {
            TakeMode::Clip => Overflow::Clip,
            TakeMode::Raise => Overflow::Refuse,
            TakeMode::Wrap => Overflow::Wrap,
        }
    }

    fn build(self) -> Lookup<Self> {
        Lookup::new(Indexing::Slices(self.axis, self.overflow()), self)
    }
}

impl Rules for Take {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(indices) = shapes.partial_input(1) else { return Ok(()) };
        derive(shapes, |data| data.axis(self.axis).map(|axis| joined(&[&data[..axis], &indices, &data[axis + 1..]])))
    }

    fn sparse(&self, inputs: &[Stored]) -> Option<SparseKernel> {
        crate::sparse::take(self.overflow(), inputs).filter(|_| self.axis == 0)
    }
}

params! {
    struct Embedding {
        /// The number of rows of weight. An index outside them goes to the nearest.
        input_dim: i32,
        /// The length of each row.
        output_dim: i32,
        /// The type of weight, unless that is known.
        dtype: TypeIn<{ types::NUMBERS }> = TypeIn(DType::F32),
        /// Allow the gradient of weight to be row-sparse.
        sparse_grad: bool = false,
    }
}

impl Rules for Embedding {
    const INDICES: usize = 0;

    fn has_sparse_gradient(&self) -> bool {
        self.sparse_grad
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Self { input_dim, output_dim, .. } = *self;
        ensure!(input_dim > 0 && output_dim > 0, "input_dim {input_dim} and output_dim {output_dim} must be positive");
        shapes.set_input(1, [input_dim as usize, output_dim as usize])?;
        derive(shapes, |indices| Ok(joined(&[indices, &[output_dim as usize]])))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.suggest_input(1, dtypes.output(0).or(Some(self.dtype.0)));
        typed_but_for_indices(dtypes, 0)
    }

    fn sparse(&self, inputs: &[Stored]) -> Option<SparseKernel> {
        crate::sparse::embedding(inputs)
    }
}

params! {
    struct Pick {
        /// The axis to pick along.
        axis: Option<i32> = Some(-1),
        /// Keep the axis, with length 1.
        keepdims: bool = false,
        /// Whether an index outside the axis goes to its nearest end, or wraps around.
        mode: PickMode = PickMode::Clip,
    }
}

impl Pick {
    fn build(self) -> Lookup<Self> {
        let overflow = if self.mode == PickMode::Clip { Overflow::Clip } else { Overflow::Wrap };
        Lookup::new(Indexing::Elements(self.axis, overflow), self)
    }
}

impl Rules for Pick {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let axis = [data.axis(self.axis.ok_or_else(|| error!("axis must be a number, not None"))?)?];
        shapes.set_output(0, reduced(&data, &axis, self.keepdims))?;
        match shapes.partial_input(1).map(|indices| indices.len()) {
            Some(0) if data.len() == 1 => Ok(()),
            rank => shapes.set_input(1, reduced(&data, &axis, rank == Some(data.len()))),
        }
    }
}

struct BatchTake;

impl Rules for BatchTake {
    // MXNet's tests require that differentiating it fails.
    const HAS_GRADIENT: bool = false;

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([1], [0])?;
        let (Some(data), Some(indices)) = (shapes.input(0), shapes.input(1)) else { return Ok(()) };
        let fits = data.len() >= 2 && product(&data[..data.len() - 1]) == indices.size();
        ensure!(fits, "indices of shape {indices} must hold one index for each row of shape {data}");
        Ok(())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.suggest_input(1, Some(DType::I32));
        dtypes.same([0], [0])
    }
}

/// The shape of the part of an array that coordinates name, once it can be told.
pub fn shape_at_coordinates(whole: &Shape, indices: &Shape) -> Result<Option<Shape>> {
    ensure!(indices.len() > 1, "indices need at least 2 dimensions, but have shape {indices}");
    if indices[0] == UNKNOWN {
        return Ok(None);
    }
    ensure!(indices[0] <= whole.len(), "{} coordinates are too many for shape {whole}", indices[0]);
    Ok(Some(joined(&[&indices[1..], &whole[indices[0]..]])))
}

struct GatherNd;

impl Rules for GatherNd {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(data), Some(indices)) = (shapes.partial_input(0), shapes.partial_input(1)) else { return Ok(()) };
        shape_at_coordinates(&data, &indices)?.map_or(Ok(()), |part| shapes.set_output(0, part))
    }
}

operator! {
    /// The slices across an axis for which index is not 0.
    "_contrib_boolean_mask" | "_npi_boolean_mask" ("data", "index") => struct BooleanMask {
        /// The axis to choose along.
        axis: i32 = 0,
    }
}

impl Signature for BooleanMask {
    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_but_for_indices(dtypes, 1)
    }
}

impl Operator for BooleanMask {
    fn compute(&self) -> Compute<'_> {
        Compute::Dynamic(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        Indexing::Mask(self.axis).set_whole_gradient(g, 0, g.input(1))
    }
}

impl Dynamic for BooleanMask {
    fn is_shaped_by(&self, input: usize) -> bool {
        input == 1
    }

    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        let (data, mask) = (inputs[0].shape, inputs[1]);
        let axis = data.axis(self.axis)?;
        ensure!(mask.shape[..] == [data[axis]], "a mask of shape {} does not fit shape {data}", mask.shape);
        Ok(vec![data.with(axis, count_true(&mask.cast()?))])
    }
}

impl Kernel for BooleanMask {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (shape, given) = (&self.dynamic_shapes(context, inputs)?[0], outputs[0].shape);
        ensure!(shape == given, "the result has shape {shape}, but the output has {given}");
        Indexing::Mask(self.axis).read(inputs[0], inputs[1], &mut outputs[0])
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let data = &inputs[0].shape;
        let (whole, positions) = Indexing::Mask(self.axis).on_gpu(gpu, &inputs[0], &inputs[1])?;
        // The CPU says what is wrong with a mask or an output that does not fit.
        let axis = data.axis(self.axis)?;
        if inputs[1].shape[..] != [data[axis]] || outputs[0].shape != data.with(axis, positions.shape.size()) {
            return unsupported();
        }
        gpu.take_rows(&whole, &positions, &outputs[0])
    }
}

/// It also takes `deterministic`, which is not listed. The gradient always is.
fn sparse_embedding() -> OpDef {
    let about = "Embedding, with a gradient that is always row-sparse.";
    OpDef::from_attrs("_contrib_SparseEmbedding", about, &["data", "weight"], Embedding::fields, |attrs| {
        let listed = attrs.clone().into_iter().filter(|(key, _)| key != "deterministic").collect();
        let rules = Embedding { sparse_grad: true, ..Embedding::parse(&listed)? };
        Ok(Box::new(Lookup::new(Indexing::Slices(0, Overflow::Clip), rules)))
    })
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new("take _npi_take", "The slices of a that indices name.", &["a", "indices"], Take::build),
        OpDef::new(
            "Embedding _npx_embedding _sparse_Embedding",
            "The rows of weight that data names.",
            &["data", "weight"],
            |rules: Embedding| Lookup::new(Indexing::Slices(0, Overflow::Clip), rules),
        ),
        sparse_embedding(),
        OpDef::new(
            "pick choose_element_0index _npx_pick",
            "One element from each line along an axis.",
            &["data", "index"],
            Pick::build,
        ),
        OpDef::new(
            "batch_take",
            "One element from each row. Unlike pick, it has no gradient.",
            &["a", "indices"],
            |()| Lookup::new(Indexing::Elements(Some(-1), Overflow::Clip), BatchTake),
        ),
        OpDef::new(
            "gather_nd _npi_gather_nd _npx_gather_nd",
            "The parts of data at the coordinates that run along the first axis of indices.",
            &["data", "indices"],
            |()| Lookup::new(Indexing::Coordinates, GatherNd),
        ),
        BooleanMask::def(),
    ]
}
