//! The grids that [`BilinearSampler`] reads images at.

use mxide_graph::prelude::*;

use crate::images::{self, resized, widened};
use crate::sampler::BilinearSampler;

/// A constant whose elements are a function of their index.
struct Table<F>(F);

impl<F: Fn(usize) -> f64 + Send + Sync + 'static> GivenOutputs for Table<F> {}

impl<F: Fn(usize) -> f64 + Send + Sync + 'static> Operator for Table<F> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl<F: Fn(usize) -> f64 + Send + Sync + 'static> Kernel for Table<F> {
    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(outputs[0].dtype, T => {
            outputs[0].data::<T>().iter_mut().enumerate().for_each(|(index, value)| *value = self.0(index).cast());
        });
        Ok(())
    }
}

/// The distance between neighbouring pixels, where the first is at -1 and the last at 1.
fn spacing(len: usize) -> f64 {
    2.0 / (len.max(2) - 1) as f64
}

/// So many of these rows: every pixel's x, every pixel's y, and ones.
fn coordinates(graph: &mut Graph, rows: usize, [height, width]: [usize; 2], dtype: DType) -> Value {
    let coordinate = move |index: usize| match index / (height * width) {
        0 => (index % width) as f64 * spacing(width) - 1.0,
        1 => (index / width % height) as f64 * spacing(height) - 1.0,
        _ => 1.0,
    };
    graph.add_one("_coordinates", Table(coordinate), &[], Spec::new([rows, height.saturating_mul(width)], dtype))
}

fn affine_grid(graph: &mut Graph, matrices: Value, size: [usize; 2]) -> Result<Value> {
    let (batch, matrices) = (graph.shape(matrices)[0], widened(graph, matrices));
    let (rows, pixels) = (graph.reshape(matrices, [2 * batch, 3])?, coordinates(graph, 3, size, graph.dtype(matrices)));
    let grid = graph.matmul((rows, false), (pixels, false))?;
    graph.reshape(grid, [batch, 2, size[0], size[1]])
}

fn warp_grid(graph: &mut Graph, flow: Value) -> Result<Value> {
    let (shape, flow) = (graph.shape(flow), widened(graph, flow));
    let (spacings, dtype) = ([shape[3], shape[2]].map(spacing), graph.dtype(flow));
    let spacings = graph.add_one("_spacings", Table(move |axis: usize| spacings[axis]), &[], Spec::new([2, 1], dtype));
    let pixels = coordinates(graph, 2, [shape[2], shape[3]], dtype);
    let flow = graph.reshape(flow, [shape[0], 2, shape.size_of(2..)])?;
    graph.expression([flow, spacings, pixels], |[flow, spacing, pixel]| pixel + flow * spacing)
}

choice! {
    enum Transform { Affine = "affine", Warp = "warp" }
}

operator! {
    /// Makes a grid for BilinearSampler.
    "GridGenerator" ("data") => struct GridGenerator {
        /// Whether each sample is a 2 by 3 matrix, flattened, or two images of how far to move in x and in y.
        transform_type: Transform,
        /// The height and width of an affine grid.
        target_shape: Dims = Dims(vec![0, 0]),
    }
}

impl Signature for GridGenerator {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if self.transform_type == Transform::Warp {
            shapes.set_input(0, [UNKNOWN, 2, UNKNOWN, UNKNOWN])?;
            return shapes.all_same();
        }
        let [height, width] = images::first_pair("target_shape", &self.target_shape, 1)?;
        shapes.set_input(0, [UNKNOWN, 6])?;
        shapes.set_output(0, [shapes.partial_input(0).map_or(UNKNOWN, |data| data[0]), 2, height, width])
    }
}

impl Operator for GridGenerator {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for GridGenerator {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        match self.transform_type {
            Transform::Affine => {
                affine_grid(graph, inputs[0], [2, 3].map(|axis| outputs[0].shape[axis])).map(Value::alone)
            }
            Transform::Warp => warp_grid(graph, inputs[0]).map(Value::alone),
        }
    }
}

choice! {
    enum OnlyAffine { Affine = "affine" }
}

choice! {
    enum OnlyBilinear { Bilinear = "bilinear" }
}

operator! {
    /// Resamples each image through its own affine map, a flattened 2 by 3 matrix in loc.
    "SpatialTransformer" ("data", "loc") => struct SpatialTransformer {
        /// The height and width of the output.
        target_shape: Dims = Dims(vec![0, 0]),
        /// The kind of map.
        #[ignored = "it has one choice"]
        transform_type: OnlyAffine,
        /// The kind of interpolation.
        #[ignored = "it has one choice"]
        sampler_type: OnlyBilinear,
        /// Accepted for compatibility; it has no effect.
        #[ignored = "it chooses among MXNet's GPU kernels, which give one result"]
        cudnn_off: Option<bool> = None,
    }
}

impl Signature for SpatialTransformer {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let size = images::first_pair("target_shape", &self.target_shape, 1)?;
        let Some(data) = images::input(shapes, 0)? else { return Ok(()) };
        shapes.set_input(1, [data[0], 6])?;
        shapes.set_output(0, resized(&data, size))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_or_mixed_precision()
    }
}

impl Operator for SpatialTransformer {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for SpatialTransformer {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let grid = affine_grid(graph, inputs[1], images::first_pair("target_shape", &self.target_shape, 1)?)?;
        let sampler = BilinearSampler { cudnn_off: None };
        Ok(Value::alone(graph.add_one("BilinearSampler", sampler, &[inputs[0], grid], outputs[0].clone())))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![GridGenerator::def(), SpatialTransformer::def()]
}
