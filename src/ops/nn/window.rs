//! What the layers that slide a window over images have in common.

use mxide_graph::builtin::Permute;
use mxide_graph::prelude::*;

/// The most that a kernel, stride, dilation or padding may be, which keeps arithmetic on them from overflowing.
const LARGEST: i64 = 1 << 24;

/// A parameter with a value for each spatial axis, or with none if all have the default.
pub fn per_axis(dims: &Dims, name: &str, rank: usize, least: i64) -> Result<Shape> {
    ensure!(dims.is_empty() || dims.len() == rank, "{name} {dims} must have {rank} values, as the kernel has");
    ensure!(dims.iter().all(|&value| value <= LARGEST), "{name} {dims} is too large");
    if dims.is_empty() { Ok(std::iter::repeat_n(least as usize, rank).collect()) } else { dims.sizes(name, least) }
}

/// Where the channel axis of a batch of images is.
#[derive(Clone, Copy)]
pub struct ImageLayout {
    pub spatial_rank: usize,
    pub is_channels_last: bool,
}

impl ImageLayout {
    /// From a `layout` parameter such as `NCHW`.
    pub fn new(name: Option<impl ToString>, spatial_rank: usize) -> Result<Self> {
        ensure!(
            (1..=3).contains(&spatial_rank),
            "the images must have 1, 2 or 3 spatial dimensions, not {spatial_rank}"
        );
        let name = name.map(|name| name.to_string());
        if let Some(name) = name.as_ref().filter(|name| name.len() != spatial_rank + 2) {
            bail!("layout {name} does not have {spatial_rank} spatial dimensions");
        }
        Ok(Self { spatial_rank, is_channels_last: name.is_some_and(|name| name.ends_with('C')) })
    }

    /// The permutation that puts the channels last.
    pub fn order_for_last(self) -> Vec<usize> {
        let rank = self.spatial_rank + 2;
        if self.is_channels_last { (0..rank).collect() } else { [0].into_iter().chain(2..rank).chain([1]).collect() }
    }

    /// The batch size, the channels and the spatial dimensions.
    pub fn split(self, shape: &Shape) -> Result<(usize, usize, Shape)> {
        let rank = self.spatial_rank + 2;
        ensure!(shape.len() == rank, "shape {shape} must have {rank} dimensions, for a batch of images with channels");
        let last = shape.permuted(&self.order_for_last());
        Ok((last[0], last[rank - 1], Shape::of(&last[1..rank - 1])))
    }

    pub fn join(self, batch: usize, channels: usize, spatial: impl IntoIterator<Item = usize>) -> Shape {
        let last: Shape = [batch].into_iter().chain(spatial).chain([channels]).collect();
        last.permuted(&Permute::inverse(&self.order_for_last()))
    }

    /// Applies an NHWC kernel, which is told its output's spec, to images in this layout.
    pub fn in_nhwc(
        self,
        graph: &mut Graph,
        images: Value,
        output: &Spec,
        kernel: impl FnOnce(&mut Graph, Value, Spec) -> Result<Value>,
    ) -> Result<Values> {
        let order = self.order_for_last();
        let images = graph.permute(images, &order);
        let result = kernel(graph, images, Spec::new(output.shape.permuted(&order), output.dtype))?;
        Ok(graph.permute(result, &Permute::inverse(&order)).alone())
    }

    /// Filters in this layout, with their input channels moved to the second axis.
    pub fn filters(self, graph: &mut Graph, weights: Value) -> Value {
        let to_last = Self { is_channels_last: false, ..self }.order_for_last();
        if self.is_channels_last { graph.permute(weights, &Permute::inverse(&to_last)) } else { weights }
    }
}
