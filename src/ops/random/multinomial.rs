//! Classes drawn by their weights.

use mxide_graph::prelude::*;

use crate::source::serial_uniforms;

operator! {
    /// Draws classes in proportion to the weights along the last axis.
    "_sample_multinomial" | "sample_multinomial" ("data") => pub struct Multinomial {
        /// The shape of the samples from each distribution.
        shape: Dims = Dims::default(),
        /// Also give the logarithm of each sample's weight, which has a gradient.
        get_prob: bool = false,
        /// The type of the samples.
        dtype: TypeIn<{ types::FLOATS | types::of(&[DType::I32, DType::U8]) }> = TypeIn(DType::I32),
    }
}

/// How many integers from 0 on a type holds exactly.
fn most_classes(dtype: DType) -> usize {
    match dtype {
        DType::U8 => 1 << 8,
        DType::F16 => (1 << 11) + 1,
        DType::F32 => (1 << 24) + 1,
        DType::I32 => 1 << 31,
        _ => (1 << 53) + 1,
    }
}

/// Turns a row of weights into the share of the total up to each.
///
/// Probabilities stay as they are, so that a seed gives MXNet's classes. Weights with another sum are normalised.
fn accumulate(weights: &[f64], row: &mut [f64]) {
    const ROUNDING: f64 = 0.01;
    let mut total = 0.0;
    for (share, weight) in row.iter_mut().zip(weights) {
        total += weight;
        *share = total;
    }
    if !total.is_finite() || total <= 0.0 {
        return;
    }
    let divisor = if (total - 1.0).abs() > ROUNDING { total } else { 1.0 };
    // The last class with any weight takes what rounding leaves.
    row.iter_mut().for_each(|share| *share = if *share == total { 1.0 } else { *share / divisor });
}

/// Draws equally many classes from each row of weights. A row without any weight gives `width`, as in MXNet.
pub fn draw_classes(context: &Context, weights: &[f64], width: usize, classes: &mut [i64]) -> Result<()> {
    let mut shares = Scratch::new(weights.len())?;
    parallel::for_each_row(&mut shares, width, 4 * width, |row, shares| accumulate(&weights[row * width..], shares));
    let points = serial_uniforms::<f32>(context, classes.len())?;
    let each = classes.len() / (weights.len() / width);
    let (shares, points) = (&shares[..], &points[..]);
    parallel::for_each_row(classes, 1, 16, |sample, class| {
        // A point of 0 would fall to a first class without weight.
        let point = f64::from(points[sample].max(f32::MIN_POSITIVE));
        class[0] = shares[sample / each * width..][..width].partition_point(|&share| share < point) as i64;
    });
    Ok(())
}

/// Where the weight of each sample's class is.
fn places(weights: &Shape, classes: &[i64]) -> impl Iterator<Item = usize> {
    let width = weights[weights.len() - 1];
    let each = classes.len() / (weights.size() / width);
    classes.iter().enumerate().map(move |(sample, &class)| sample / each * width + class as usize)
}

/// The weights, or their gradient, with a row for each distribution and a third axis of 1.
fn as_rows(weights: &View) -> View {
    let width = weights.shape[weights.shape.len() - 1];
    weights.reshaped([weights.shape.size() / width, width, 1])
}

/// As [`places`], with the weight at each. It waits, to see that all the classes are in range.
fn weights_on_gpu(gpu: &Session, weights: &View, classes: &View) -> Result<(View, View)> {
    let [rows, width] = [0, 1].map(|axis| as_rows(weights).shape[axis]);
    let classes = classes.reshaped([rows, classes.shape.size() / rows]);
    gpu.require(&classes, |class| class.ge(0.0) * class.lt(width as f64))?;
    let operands = [&View::positions([rows, 1]), &gpu.dense(&classes, DType::I64)?];
    let places = gpu.compute(&classes.shape, DType::I64, operands, |[row, class]| row * width as f64 + class)?;
    let chosen = gpu.temporary(&classes.shape, weights.dtype)?;
    gpu.take_rows(&weights.reshaped([1, rows * width, 1]), &places, &chosen)?;
    Ok((places, chosen))
}

impl Signature for Multinomial {
    fn outputs(&self) -> Names {
        Names::outputs(1 + usize::from(self.get_prob))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let Some((&classes, batch)) = data.split_last() else { bail!("data must have an axis of classes") };
        let dtype = self.dtype.0;
        ensure!(classes > 0, "there are no classes in data of shape {data}");
        ensure!(classes == UNKNOWN || classes <= most_classes(dtype), "{dtype} cannot number {classes} classes");
        let shape: Shape = batch.iter().chain(self.shape.sizes("shape", 0)?.iter()).copied().collect();
        let shape = if shape.is_empty() { [1].into() } else { shape };
        (0..shapes.output_count()).try_for_each(|output| shapes.set_output(output, &shape))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, self.dtype.0)?;
        dtypes.same([0], 1..dtypes.output_count())
    }
}

impl Operator for Multinomial {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::RANDOM
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        if self.get_prob { g.by_kernel(self, &[0], &[0], &[0]) } else { Ok(()) }
    }
}

impl Kernel for Multinomial {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (weights, shape) = (inputs[0].cast::<f64>()?, inputs[0].shape);
        let width = shape[shape.len() - 1];
        let mut classes = Scratch::new(outputs[0].shape.size())?;
        draw_classes(context, &weights, width, &mut classes)?;
        outputs[0].store(&classes);
        if self.get_prob {
            ensure!(
                !classes.contains(&(width as i64)),
                "a sample has no probability, as its distribution has no positive sum"
            );
            let mut logarithms = Scratch::new(classes.len())?;
            logarithms.iter_mut().zip(places(shape, &classes)).for_each(|(log, place)| *log = weights[place].ln());
            outputs[1].store::<f64>(&logarithms);
        }
        Ok(())
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let weights = as_rows(&inputs[0]);
        let [rows, width] = [0, 1].map(|axis| weights.shape[axis]);
        let sums = gpu.temporary([rows, width], DType::F64)?;
        gpu.running_sum(&weights, &sums, false)?;

        let samples = Shape::from([rows, outputs[0].shape.size() / rows]);
        let operands = [&context.uniform_on(gpu, &samples, DType::F64), &sums.slice(1, width - 1, 1)];
        let points = gpu.compute(&samples, DType::F64, operands, |[uniform, total]| {
            // A point of 0 would fall to a first class without weight.
            (1.0 - uniform) * select(total.gt(0.0) * total.lt(f64::INFINITY), total, 1.0)
        })?;
        let classes = gpu.search(&sums, &points)?;
        if self.get_prob {
            let (_, chosen) = weights_on_gpu(gpu, &inputs[0], &classes)?;
            gpu.set(&outputs[1], [&chosen], |[weight]| weight.ln())?;
        }
        gpu.copy(&classes, &outputs[0])
    }
}

impl BackwardKernel for Multinomial {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        let (weights, classes) = (saved.inputs[0].cast::<f64>()?, saved.outputs[0].cast::<i64>()?);
        let mut sums = Scratch::new(weights.len())?;
        sums.fill(0.0);
        for (place, slope) in places(gradient.shape, &classes).zip(saved.grads[1].cast::<f64>()?.iter()) {
            let Some(sum) = sums.get_mut(place) else { bail!("the samples were changed after they were drawn") };
            *sum += slope / weights[place];
        }
        gradient.store::<f64>(&sums);
        Ok(())
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let Some(gradient) = &gradients[0] else { return Ok(()) };
        let (places, chosen) = weights_on_gpu(gpu, &saved.inputs[0], &saved.outputs[0])?;
        let operands = [&saved.grads[1], &chosen];
        let terms = gpu.compute(&chosen.shape, chosen.dtype.as_float(), operands, |[slope, weight]| slope / weight)?;
        gpu.sum_rows(&terms, &places, &gradient.reshaped([1, gradient.shape.size(), 1]))
    }
}
