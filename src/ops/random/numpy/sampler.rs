//! Samples of a distribution whose parameters are each a number or an array to broadcast.

use std::borrow::Cow;

use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;

use super::shape_of;
use crate::distribution::GammaProposals;
use crate::source::{normal_pair, serial_uniforms, uniform};

/// The values that a parameter may have.
#[derive(Clone, Copy)]
pub enum Domain {
    Real,
    NotNegative,
    Positive,
    Probability,
}

impl Domain {
    fn check(self, name: &str, values: &[f64]) -> Result<()> {
        // NaN passes, and gives NaN.
        let (is_outside, condition): (fn(f64) -> bool, _) = match self {
            Self::Real => return Ok(()),
            Self::NotNegative => (|value| value < 0.0, "at least 0"),
            Self::Positive => (|value| value <= 0.0, "positive"),
            Self::Probability => (|value| !value.is_nan() && !(0.0..=1.0).contains(&value), "from 0 to 1"),
        };
        match values.iter().find(|&&value| is_outside(value)) {
            Some(value) => bail!(Value: "{name} must be {condition}, not {value}"),
            None => Ok(()),
        }
    }
}

/// A sample, from standard noise and the parameters.
pub type Transform = fn(Expr, &[Expr]) -> Expr;

#[derive(Clone, Copy)]
pub enum Method {
    FromUniform(Transform),
    FromNormal(Transform),
    Gamma,
}

#[derive(Clone, Copy)]
pub struct Family {
    pub parameters: &'static [(&'static str, Domain)],
    pub method: Method,
    /// Whether the noise is kept, as a hidden output, so that the transform can be differentiated.
    pub has_gradient: bool,
}

pub struct Sampler {
    pub family: Family,
    /// The parameters that are numbers. Each of the others is the next input.
    pub numbers: Vec<Option<f32>>,
    pub size: Option<Dims>,
    /// Whether `size` goes before the parameters' shape, rather than being the whole shape.
    pub is_batch: bool,
    pub dtype: DType,
}

impl Sampler {
    /// A program of the noise and then the inputs.
    fn program(&self, transform: Transform, input_count: usize) -> Program {
        Program::trace(1 + input_count, |operands| {
            let mut arrays = operands[1..].iter().copied();
            let numbers = self.numbers.iter().map(|number| number.map(|number| Expr::from(f64::from(number))));
            let parameters: Vec<_> = numbers.filter_map(|number| number.or_else(|| arrays.next())).collect();
            vec![transform(operands[0], &parameters)]
        })
    }

    /// Each parameter's checked values, and their shape.
    fn parameters<'a>(&self, inputs: &[Tensor<'a>]) -> Result<Vec<(Cow<'a, [f64]>, Shape)>> {
        let (mut arrays, mut found) = (inputs.iter(), Vec::new());
        for (number, &(name, domain)) in self.numbers.iter().zip(self.family.parameters) {
            let (values, shape) = match number.is_none().then(|| arrays.next()).flatten() {
                Some(array) => (array.cast()?, array.shape.clone()),
                None => (number.iter().map(|&number| f64::from(number)).collect(), Shape::default()),
            };
            domain.check(name, &values)?;
            found.push((values, shape));
        }
        Ok(found)
    }

    /// One stream fills the whole array, since that gives the numbers of MXNet's CPU build.
    fn draw_noise(&self, context: &Context, noise: &mut [f32]) {
        context.with_random(|generator| {
            let stream = generator.serial_stream();
            if matches!(self.family.method, Method::FromNormal(_)) {
                for pair in noise.chunks_mut(2) {
                    pair.iter_mut().zip(normal_pair(stream)).for_each(|(slot, value)| *slot = value);
                }
            } else {
                noise.fill_with(|| uniform(stream));
            }
        });
    }
}

/// Gamma samples of scale 1. Each round draws anew for every sample, open or not, since MXNet's stream runs so.
fn gammas_in_rounds(context: &Context, count: usize, shape_of: impl Fn(usize) -> f64 + Sync) -> Result<Scratch<f64>> {
    const OPEN: f64 = -1.0;
    let mut samples = Scratch::new(count)?;
    let mut deviates = Scratch::<f64>::new(count)?;
    samples.fill(OPEN);
    while samples.contains(&OPEN) {
        let uniforms = serial_uniforms::<f64>(context, 2 * count)?;
        context.with_random(|generator| deviates.fill_with(|| normal_pair(generator.serial_stream())[0]));
        let attempt = |at: usize| {
            let Some(proposals) = GammaProposals::new(shape_of(at)) else { return f64::NAN };
            let accepted = proposals
                .at(deviates[at])
                .filter(|&proposal| proposals.accepts(deviates[at], proposal, uniforms[2 * at]));
            accepted.map_or(OPEN, |proposal| proposals.finish(proposal, || uniforms[2 * at + 1]))
        };
        parallel::for_rows(&mut samples, 1, 16, |first, samples| {
            (first..)
                .zip(samples)
                .filter(|(_, sample)| **sample == OPEN)
                .for_each(|(at, sample)| *sample = attempt(at));
        });
    }
    Ok(samples)
}

impl Signature for Sampler {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(self.numbers.iter().filter(|number| number.is_none()).count())
    }

    fn outputs(&self) -> Names {
        Names::outputs(1 + self.hidden_outputs())
    }

    fn hidden_outputs(&self) -> usize {
        self.family.has_gradient.into()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (mut size, is_whole) = (shape_of(&self.size)?, self.size.is_some() && !self.is_batch);
        let inputs: Option<Vec<_>> = (0..shapes.input_count()).map(|input| shapes.partial_input(input)).collect();
        if let Some(inputs) = inputs {
            let common = inputs.iter().try_fold(Shape::default(), |common, input| common.broadcast(input))?;
            if is_whole {
                let fits = common.broadcast(&size).is_ok_and(|both| both.merge(&size).is_some());
                ensure!(fits, Value: "parameters of shape {common} cannot be broadcast to size {size}");
            } else {
                size.extend_from_slice(&common);
            }
        } else if !is_whole {
            return Ok(());
        }
        (0..shapes.output_count()).try_for_each(|output| shapes.set_output(output, &size))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        // The front end asks for float32 whatever `out=` holds, and initialisers fill their arrays that way.
        let given = dtypes.output(0).filter(|given| given.is_float() && self.dtype == DType::F32);
        dtypes.set_output(0, given.unwrap_or(self.dtype))?;
        (1..dtypes.output_count()).try_for_each(|noise| dtypes.set_output(noise, DType::F32))
    }
}

impl Operator for Sampler {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::RANDOM
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        match self.family.method {
            Method::FromUniform(transform) | Method::FromNormal(transform) if self.family.has_gradient => {
                let noise = g.output(1);
                g.by_expansion(|graph, inputs, outputs| {
                    let (program, operands) = (self.program(transform, inputs.len()), [&[noise], inputs].concat());
                    Ok(graph.program(program, &operands, outputs[0].clone()).alone())
                })
            }
            _ => Ok(()),
        }
    }
}

impl Kernel for Sampler {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (parameters, shape) = (self.parameters(inputs)?, outputs[0].shape);
        let (Method::FromUniform(transform) | Method::FromNormal(transform)) = self.family.method else {
            let windows: Vec<_> =
                parameters.iter().map(|(_, own)| Window::broadcast(own, shape).simplified()).collect();
            let value = |parameter: usize, at| parameters[parameter].0[windows[parameter].locate(at)];
            let mut samples = gammas_in_rounds(context, shape.size(), |at| value(0, at))?;
            samples.iter_mut().enumerate().for_each(|(at, sample)| *sample *= value(1, at));
            outputs[0].store::<f64>(&samples);
            return Ok(());
        };
        let (samples, kept) = outputs.split_at_mut(1);
        let mut spare = Scratch::new(if kept.is_empty() { shape.size() } else { 0 })?;
        let noise = kept.first_mut().map_or(&mut *spare, TensorMut::data);
        self.draw_noise(context, noise);
        self.program(transform, inputs.len()).evaluate(&[&[Tensor::of(shape, noise)], inputs].concat(), samples)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (Method::FromUniform(transform) | Method::FromNormal(transform)) = self.family.method else {
            return unsupported();
        };
        let copies: Vec<_> = inputs.iter().map(|input| gpu.download(input)).collect::<Result<_>>()?;
        self.parameters(&copies.iter().map(OwnedTensor::view).collect::<Vec<_>>())?;
        let (shape, is_normal) = (&outputs[0].shape, matches!(self.family.method, Method::FromNormal(_)));
        let chances = [(); 2].map(|()| context.uniform_on(gpu, shape, DType::F32));
        let noise = outputs.get(1).cloned().map_or_else(|| gpu.temporary(shape, DType::F32), Ok)?;
        gpu.set(&noise, chances.each_ref(), |[x, y]| if is_normal { crate::source::normal_of(x, y) } else { x })?;
        gpu.evaluate(&self.program(transform, inputs.len()), &[&[noise], inputs].concat(), &outputs[..1])
    }
}
