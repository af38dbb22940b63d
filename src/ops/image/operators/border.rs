use mxide_graph::prelude::*;
use mxide_kernels::strided;

use super::{check_growth, images, store_saturated};

const CONSTANT: i32 = 0;
const REPLICATE: i32 = 1;
const REFLECT: i32 = 2;
const WRAP: i32 = 3;
const REFLECT_WITHOUT_EDGE: i32 = 4;
/// A flag that keeps OpenCV from looking outside a region of a larger image. An array has no outside.
const ISOLATED: i32 = 16;

operator! {
    /// Adds a border round an image of height, width and channels.
    "_cvcopyMakeBorder" ("src") => pub struct Border {
        /// The rows to add above.
        top: i32,
        /// The rows to add below.
        bot: i32,
        /// The columns to add on the left.
        left: i32,
        /// The columns to add on the right.
        right: i32,
        /// 0 fills with a colour, 1 repeats the edge, 2 reflects, 3 wraps round, and 4 reflects without the edge.
        r#type: i32 = CONSTANT,
        /// The value for all colours.
        value: f64 = 0.0,
        /// A value for each channel, instead.
        values: Tuple<f64> = Tuple(Vec::new()),
    }
}

impl Border {
    fn kind(&self) -> i32 {
        self.r#type & !ISOLATED
    }

    /// The position in an axis of `len` that a position of the output repeats, if any.
    fn source(&self, position: usize, margin: i32, len: usize) -> Option<usize> {
        let (at, len) = (position as i64 - i64::from(margin), len as i64);
        let folded = |period: i64, back: i64| at.rem_euclid(period).min(back - at.rem_euclid(period));
        let source = match self.kind() {
            CONSTANT => at,
            REPLICATE => at.clamp(0, len - 1),
            REFLECT => folded(2 * len, 2 * len - 1),
            WRAP => at.rem_euclid(len),
            _ => folded((2 * len - 2).max(1), 2 * len - 2),
        };
        (0..len).contains(&source).then_some(source as usize)
    }

    fn colour(&self, channels: usize, dtype: DType) -> Result<OwnedTensor> {
        let given = if self.values.0.is_empty() { &[self.value; 3] } else { &self.values.0[..] };
        let mut values = (0..channels).map(|at| given.get(at).copied().unwrap_or(0.0)).try_vec()?;
        let mut colour = OwnedTensor::new(Spec::new([channels], dtype))?;
        store_saturated(&mut colour.view_mut(), &mut values);
        Ok(colour)
    }
}

impl Signature for Border {
    fn check(&self) -> Result<()> {
        let margins = [self.top, self.bot, self.left, self.right];
        ensure!(margins.iter().all(|&margin| margin >= 0), "no margin may be negative, but they are {margins:?}");
        let is_known = (CONSTANT..=REFLECT_WITHOUT_EDGE).contains(&self.kind());
        ensure!(is_known || margins == [0; 4], "type must be 0 to 4, or 16 more, but is {}", self.r#type);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(shape) = images(shapes, false)? else { return Ok(()) };
        let grown = |len: usize, before: i32, after: i32| len.saturating_add(before as usize + after as usize);
        let size @ [height, width] = [grown(shape[0], self.top, self.bot), grown(shape[1], self.left, self.right)];
        check_growth(size)?;
        shapes.set_output(0, [height, width, shape[2]])
    }
}

impl Operator for Border {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Border {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (input, width) = (inputs[0], outputs[0].shape[1]);
        ensure!(self.kind() == CONSTANT || input.shape.size() > 0, "shape {} has no pixels to repeat", input.shape);
        let colour = self.colour(input.shape[2], input.dtype)?;
        let len = colour.buffer.len();
        let (left, inner_len) = (self.left as usize, input.shape[1] * len);
        let margins = (0..left).chain(left + input.shape[1]..width);
        let margins = margins.map(|x| (x, self.source(x, self.left, input.shape[1]))).try_vec()?;
        let mut blank = Scratch::<u8>::new(width * len)?;
        blank.chunks_mut(len).for_each(|pixel| strided::copy_run(&colour.buffer, pixel));
        parallel::for_each_row(outputs[0].bytes, blank.len(), blank.len() / 4, |y, row| {
            let Some(y) = self.source(y, self.top, input.shape[0]) else { return row.copy_from_slice(&blank) };
            let source = &input.bytes[y * inner_len..][..inner_len];
            row[left * len..][..inner_len].copy_from_slice(source);
            for &(x, repeated) in &margins {
                let pixel = repeated.map_or(&colour.buffer[..], |x| &source[x * len..][..len]);
                strided::copy_run(pixel, &mut row[x * len..][..len]);
            }
        });
        Ok(())
    }
}
