//! Resizes, crops and flips images whose channels come last.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{self, Window};

use super::{check_channels, check_growth, images, same_image, store_saturated};
use crate::resample::{Resizing, with_shorter_side};
use crate::{Draws, Interpolation, Rect, Region};

/// The default `interp`, which Gluon's `CropResize` asks for with None.
const LINEAR: i32 = 1;

fn size_of(shape: &Shape) -> [usize; 2] {
    [shape[shape.len() - 3], shape[shape.len() - 2]]
}

fn with_size(shape: &Shape, [height, width]: [usize; 2]) -> Shape {
    shape.with(shape.len() - 3, height).with(shape.len() - 2, width)
}

fn plan(interp: Option<i32>, from: [usize; 2], to: [usize; 2]) -> Result<Resizing> {
    Resizing::new(Interpolation::for_resizing(interp.unwrap_or(LINEAR), from, to)?, from, to, Rect::whole(to))
}

/// The shape rule of a resizing.
fn set_resized(shapes: &mut Shapes, input: &Shape, interp: Option<i32>, size: [usize; 2]) -> Result<()> {
    check_growth(size)?;
    if input.is_known() {
        Interpolation::for_resizing(interp.unwrap_or(LINEAR), size_of(input), size)?;
    }
    shapes.set_output(0, with_size(input, size))
}

fn resize(interp: Option<i32>, input: Tensor, output: &mut TensorMut) -> Result<()> {
    fn each<T: Element>(
        shape: &Shape,
        (source, target): (&[T], &mut [T]),
        resize: impl Fn(Region<T>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let count = shape.size_of(..shape.len() - 3);
        let pairs = source.chunks(source.len() / count).zip(target.chunks_mut(target.len() / count));
        let region = |pixels| Region::new(pixels, size_of(shape), shape[shape.len() - 1]);
        parallel::try_for_each(pairs, |(source, target)| resize(region(source), target))
    }

    let (shape, size) = (input.shape, size_of(output.shape));
    ensure!(shape.size() > 0, "shape {shape} has no pixels to resize");
    let plan = plan(interp, size_of(shape), size)?;
    match input.dtype {
        _ if plan.is_nearest() => with_bits!(input.dtype, T => {
            each::<T>(shape, (input.bits(), output.bits()), |from, to| {
                plan.pick(from, to);
                Ok(())
            })
        }),
        DType::U8 => each(shape, (input.data(), output.data()), |from, to| plan.bytes(from, to)),
        DType::F32 => each::<f32>(shape, (input.data(), output.data()), |from, to| plan.floats(from, to)),
        _ => {
            let mut wide = Scratch::<f64>::new(output.shape.size())?;
            each(shape, (&input.cast()?, &mut wide), |from, to| plan.floats(from, to))?;
            store_saturated(output, &mut wide);
            Ok(())
        }
    }
}

operator! {
    /// Resizes an image of height, width and channels.
    "_cvimresize" | "_npi_cvimresize" ("src") => pub struct ResizeTo {
        /// The new width.
        w: i32,
        /// The new height.
        h: i32,
        /// 0 is nearest, 1 linear, 2 cubic, 3 by area, 4 Lanczos and 5 OpenCV's exact linear.
        interp: Option<i32> = None => "int, optional, default='1'",
    }
}

impl Signature for ResizeTo {
    fn check(&self) -> Result<()> {
        ensure!(self.w > 0 && self.h > 0, "w and h must be positive, but are {} and {}", self.w, self.h);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let size = [self.h as usize, self.w as usize];
        images(shapes, false)?.map_or(Ok(()), |shape| set_resized(shapes, &shape, self.interp, size))
    }
}

impl Operator for ResizeTo {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for ResizeTo {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        resize(self.interp, inputs[0], &mut outputs[0])
    }
}

operator! {
    /// Resizes an image of height, width and channels, or a batch of them.
    "_image_resize" | "_npx__image_resize" ("data") => struct Resize {
        /// The new width and height, or one number for both.
        size: Dims = Dims::default(),
        /// Take one number as the shorter side, and keep the proportions.
        keep_ratio: bool = false,
        /// 0 is nearest, 1 linear, 2 cubic, 3 by area, 4 Lanczos and 5 OpenCV's exact linear.
        interp: Option<i32> = None => "int, optional, default='1'",
    }
}

impl Signature for Resize {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(shape) = images(shapes, true)? else { return Ok(()) };
        let size = match self.size.sizes("size", 1)?[..] {
            [_] if self.keep_ratio && size_of(&shape).contains(&UNKNOWN) => [UNKNOWN; 2],
            [side] if self.keep_ratio => with_shorter_side(size_of(&shape), side),
            [side] => [side, side],
            [width, height] => [height, width],
            _ => bail!("size must have 1 or 2 numbers, but is {:?}", self.size.0),
        };
        set_resized(shapes, &shape, self.interp, size)
    }
}

impl Operator for Resize {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, backward: &mut Backward) -> Result<()> {
        backward.by_adjoint(self)
    }
}

impl Kernel for Resize {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        resize(self.interp, inputs[0], &mut outputs[0])
    }
}

impl BackwardKernel for Resize {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let (Some(gradient), head) = (&mut gradients[0], saved.grads[0]) else { return Ok(()) };
        let (from, to, channels) = (size_of(gradient.shape), size_of(head.shape), head.shape[head.shape.len() - 1]);
        let plan = plan(self.interp, from, to)?;
        let (mut sums, head) = (Scratch::<f64>::zeroed(gradient.shape.size())?, head.cast::<f64>()?);
        for (sums, head) in sums.chunks_mut(from[0] * from[1] * channels).zip(head.chunks(to[0] * to[1] * channels)) {
            plan.spread(Region::new(head, to, channels), from[1], sums);
        }
        gradient.store(&sums);
        Ok(())
    }
}

operator! {
    /// Cuts a rectangle out of an image of height, width and channels, or out of a batch of them.
    "_image_crop" | "_npx__image_crop" ("data") => struct Crop {
        /// The first column.
        x: i32,
        /// The first row.
        y: i32,
        /// The number of columns.
        width: i32,
        /// The number of rows.
        height: i32,
    }
}

impl Signature for Crop {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(shape) = images(shapes, true)? else { return Ok(()) };
        check_channels(&shape, shape.len() - 1)?;
        let (&Self { x, y, width, height }, [rows, columns]) = (self, size_of(&shape));
        let fits = |start: i32, len: i32, whole| start >= 0 && len > 0 && start as usize + len as usize <= whole;
        let both_fit = fits(x, width, columns) && fits(y, height, rows);
        ensure!(both_fit, "a crop {width} wide and {height} high at x={x}, y={y} does not fit in shape {shape}");
        shapes.set_output(0, with_size(&shape, [height as usize, width as usize]))
    }
}

impl Operator for Crop {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Crop {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let shape = graph.shape(inputs[0]);
        let rows = Window::whole(&shape).slice(shape.len() - 3, self.y as usize, self.height as usize, 1);
        let window = rows.slice(shape.len() - 2, self.x as usize, self.width as usize, 1);
        Ok([graph.gather(inputs[0], window)].into_iter().collect())
    }
}

struct Flip {
    axis: usize,
    is_random: bool,
}

impl Signature for Flip {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_image(shapes)
    }
}

impl Operator for Flip {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { is_random: self.is_random, ..Traits::default() }
    }
}

impl Kernel for Flip {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (mut window, len) = (Window::whole(inputs[0].shape), inputs[0].shape[self.axis]);
        if !self.is_random || context.with_random(|generator| !generator.serial_stream().coin()) {
            window = window.slice(self.axis, len - 1, len, -1);
        }
        strided::gather_tensor(inputs[0], &window, &mut outputs[0]);
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    let flip =
        |names, summary, axis, is_random| OpDef::new(names, summary, &["data"], move |()| Flip { axis, is_random });
    vec![
        Resize::def(),
        Crop::def(),
        flip("_image_flip_left_right _npx__image_flip_left_right", "Reverses an image's columns.", 1, false),
        flip("_image_flip_top_bottom _npx__image_flip_top_bottom", "Reverses an image's rows.", 0, false),
        flip(
            "_image_random_flip_left_right _npx__image_random_flip_left_right",
            "Reverses an image's columns half of the time.",
            1,
            true,
        ),
        flip(
            "_image_random_flip_top_bottom _npx__image_random_flip_top_bottom",
            "Reverses an image's rows half of the time.",
            0,
            true,
        ),
    ]
}
