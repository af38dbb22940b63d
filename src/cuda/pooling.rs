//! Pooling over NHWC images, with the CPU's rules for NaN, ties and windows that reach past the padding.

use mxide_kernels::pooling::{Pool, Pooling};
use mxide_kernels::sliding::Slide;
use mxide_tensor::{DType, Result};

use crate::kernel::{Kernel, are_large};
use crate::{Session, View};

const FORWARD: &str = "
S pixel[3];
Box box;
const I image = locate(i, outputs, pixel);
const T divisor = window(pixel, box);
T total = is_max ? empty : 0;
bool is_first = true;
for_box(box, inputs, image, i % channels, [&](I at) {
  const T value = widen(x[at]);
  total = !is_max ? total + value : is_first || value > total || value != value ? value : total;
  return is_first = false;
});
store(y + i, total / divisor);";

/// Each input gathers from the windows that hold it, so nothing is added atomically.
const BACKWARD: &str = "
S pixel[3];
Box readers, box;
const I image = locate(i, inputs, pixel);
for (int axis = 0; axis < 3; axis++) {
  const S place = pixel[axis] + pads[axis];
  readers.from[axis] = place < sides[axis] ? 0 : (place - sides[axis]) / strides[axis] + 1;
  readers.to[axis] = least(place / strides[axis] + 1, outputs[axis]);
}
T total = 0;
for_box(readers, outputs, image, i % channels, [&](I reader) {
  if (is_max && widen(x[i]) != widen(y[reader])) return false;
  locate(reader, outputs, pixel);
  const T divisor = window(pixel, box);
  I first = i;
  if (is_max) for_box(box, inputs, image, i % channels, [&](I at) { return widen(x[first = at]) == widen(y[reader]); });
  if (first == i) total += widen(dy[reader]) / divisor;
  return false;
});
store(dx + i, total);";

/// The numbers of elements before and after pooling.
fn sizes(pooling: &Pooling) -> [usize; 2] {
    let axes = pooling.sliding.axes;
    let size = |pixels: [usize; 3]| {
        pixels.into_iter().fold(pooling.sliding.batch.saturating_mul(pooling.channels), usize::saturating_mul)
    };
    [size(axes.map(|axis| axis.input)), size(axes.map(|axis| axis.output))]
}

/// Every window is cut to the image, so the source touches only the elements that [`sizes`] counts.
fn kernel<'a>(session: &'a Session, pooling: &Pooling, x: &View, y: &View) -> Kernel<'a> {
    let reach = |axis: &Slide| axis.output.saturating_mul(axis.stride).max(axis.kernel).max(axis.pad).max(axis.input);
    let has_large_axis = pooling.sliding.axes.iter().any(|axis| reach(axis) >> 29 > 0);
    let mut kernel = Kernel::new(session, x.dtype.as_float(), has_large_axis || are_large([x, y]));
    for (axis, slide) in pooling.sliding.axes.iter().enumerate() {
        let sizes = [slide.input, slide.output, slide.kernel, slide.stride, slide.pad];
        for (name, size) in ["input", "output", "side", "stride", "pad"].into_iter().zip(sizes) {
            kernel.size(format_args!("{name}{axis}"), size);
        }
    }
    let is_max = pooling.pool == Pool::Max;
    let is_mean = matches!(pooling.pool, Pool::Mean { .. });
    let counts_padding = pooling.pool == Pool::Mean { counts_padding: true };
    let empty = if x.dtype.as_float() == DType::F64 { f64::MIN } else { f32::MIN.into() };
    kernel.line(format_args!("const bool is_max = {is_max}, is_mean = {is_mean}, counts_padding = {counts_padding};"));
    kernel.line(format_args!("const T empty = {empty:e};")).size("channels", pooling.channels);
    kernel.line(include_str!("source/pooling.cu"));
    kernel
}

impl Session {
    pub fn pool(&self, pooling: &Pooling, input: &View, output: &View) -> Result<()> {
        let [before, after] = sizes(pooling);
        let mut kernel = kernel(self, pooling, input, output);
        kernel.array("x", input, before).array("y", output, after).for_each(after, FORWARD)
    }

    /// Only a maximum reads `input` and `output`.
    pub fn pool_backward(&self, pooling: &Pooling, [input, output, dy]: [&View; 3], dx: &View) -> Result<()> {
        let [before, after] = sizes(pooling);
        let mut kernel = kernel(self, pooling, dx, dy);
        // The source names both in any case, so the gradients stand in for what was not saved.
        let [x, y] = if pooling.pool == Pool::Max { [input, output] } else { [dx, dy] };
        kernel.array("x", x, before).array("y", y, after);
        kernel.array("dx", dx, before).array("dy", dy, after).for_each(before, BACKWARD)
    }
}
