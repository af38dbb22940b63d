//! Operators that are written in a front end, and reach us as callbacks. Those run on the thread that calls the
//! operator.

mod callbacks;
mod custom;
mod function;
mod legacy;
pub mod python;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub use custom::register_creator;
pub use function::record_function;
pub(crate) use legacy::read_callbacks;
use mxide_graph::Stored;
use mxide_graph::prelude::*;
use mxide_runtime::{Array, Mode, NDArray, Procedural, Procedure, autograd};
use mxide_tensor::{Device, Format, lock};

pub fn operators() -> Vec<OpDef> {
    [custom::def(), function::def()].into_iter().chain(legacy::defs()).collect()
}

/// What an array is to a callback. The numbers are the C API's.
#[derive(Clone, Copy, PartialEq)]
enum Tag {
    Input = 0,
    Output = 1,
    InputGradient = 2,
    OutputGradient = 3,
    Auxiliary = 4,
}

type Tagged = [(Tag, Array)];

/// The names of an operator's arguments, outputs and auxiliary states.
struct Interface {
    arguments: Vec<String>,
    outputs: Vec<String>,
    auxiliary: Vec<String>,
}

trait Definition: Send + Sync + 'static {
    /// Completes the shapes of the arguments, the outputs and the auxiliary states, in that order.
    fn infer_shapes(&self, shapes: &mut [Option<Shape>]) -> Result<()>;

    fn infer_dtypes(&self, dtypes: &mut [Option<DType>]) -> Result<()>;

    /// Completes the formats of the arrays of a forward pass: the arguments, the outputs and the auxiliary states.
    fn infer_formats(&self, _formats: &mut [Option<Format>]) -> Result<()> {
        Ok(())
    }

    /// Completes the formats of the arrays of a backward pass.
    fn infer_backward_formats(&self, _formats: &mut [Option<Format>], _tags: &[Tag]) -> Result<()> {
        Ok(())
    }

    fn instantiate(&self, device: Device, inputs: &[Spec]) -> Result<Arc<dyn Instance>>;
}

/// The formats of the arguments' gradients, from those of the other arrays of a backward pass.
fn argument_gradient_formats(
    definition: &dyn Definition,
    [heads, arguments, outputs, auxiliary]: [&[Format]; 4],
) -> Result<Vec<Format>> {
    let gradients = vec![Format::Dense; arguments.len()];
    let all = in_backward_order([heads, arguments, outputs, &gradients, auxiliary]);
    let (tags, mut formats): (Vec<_>, Vec<_>) = all.into_iter().map(|(tag, format)| (tag, Some(format))).unzip();
    definition.infer_backward_formats(&mut formats, &tags)?;
    let gradients = formats.into_iter().zip(tags).filter(|&(_, tag)| tag == Tag::InputGradient);
    Ok(gradients.map(|(format, _)| format.unwrap_or_default()).collect())
}

trait Differentiable: Send + Sync {
    fn backward(&self, arrays: &Tagged, is_train: bool) -> Result<()>;

    /// What says the formats of its gradients, which are dense otherwise.
    fn definition(&self) -> Option<&dyn Definition> {
        None
    }
}

trait Instance: Differentiable {
    fn forward(&self, arrays: &Tagged, is_train: bool) -> Result<()>;
}

type Instantiated = (Vec<Spec>, Arc<dyn Instance>);

struct Foreign {
    definition: Box<dyn Definition>,
    signature: Interface,
    keeps_state: AtomicBool,
    /// If it keeps its state, the next call takes this instance, unless a backward pass still needs it as it is.
    last: Mutex<Option<Instantiated>>,
}

impl Foreign {
    fn operator(definition: impl Definition, signature: Interface) -> Box<dyn Operator> {
        let definition = Box::new(definition);
        Box::new(Procedural::new(Self { definition, signature, keeps_state: false.into(), last: Mutex::default() }))
    }

    /// Front ends need at least the first argument to infer anything.
    fn infer<F: mxide_graph::Fact>(
        &self,
        facts: &mut mxide_graph::Facts<F>,
        rule: impl FnOnce(&mut [Option<F>]) -> Result<()>,
    ) -> Result<()> {
        let (arguments, outputs) = (self.signature.arguments.len(), facts.output_count());
        if arguments > 0 && facts.input(0).is_none() {
            return Ok(());
        }
        let mut all: Vec<_> = (0..facts.input_count()).map(|index| facts.partial_input(index)).collect();
        all.splice(arguments..arguments, vec![None; outputs]);
        rule(&mut all)?;
        for (index, fact) in all.drain(arguments..arguments + outputs).enumerate() {
            fact.map_or(Ok(()), |fact| facts.set_output(index, fact))?;
        }
        all.into_iter()
            .enumerate()
            .try_for_each(|(index, fact)| fact.map_or(Ok(()), |fact| facts.set_input(index, fact)))
    }

    fn instance(&self, device: Device, specs: Vec<Spec>) -> Result<Arc<dyn Instance>> {
        if !self.keeps_state.load(Relaxed) {
            return self.definition.instantiate(device, &specs);
        }
        let idle =
            lock(&self.last).take().filter(|(known, instance)| *known == specs && Arc::strong_count(instance) == 1);
        let instance = idle.map_or_else(|| self.definition.instantiate(device, &specs), |idle| Ok(idle.1))?;
        let _old = lock(&self.last).replace((specs, instance.clone()));
        Ok(instance)
    }
}

impl Signature for Foreign {
    fn inputs(&self, _: Names) -> Names {
        self.signature.arguments.iter().chain(&self.signature.auxiliary).cloned().collect()
    }

    fn outputs(&self) -> Names {
        self.signature.outputs.iter().cloned().collect()
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        (self.signature.arguments.len()..).take(self.signature.auxiliary.len()).collect()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let numpy = shapes.numpy;
        self.infer(shapes, |all| Mode { numpy, ..Mode::current() }.apply(|| self.definition.infer_shapes(all)))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.infer(dtypes, |all| self.definition.infer_dtypes(all))
    }
}

fn arrays(of: &[&NDArray]) -> Result<Vec<Array>> {
    of.iter().map(|array| array.array()).collect()
}

fn allocate(specs: &[Option<Spec>], formats: impl Fn(usize) -> Format, device: Device) -> Result<Vec<Array>> {
    let new = |(index, spec): (usize, &Option<Spec>)| {
        let spec = spec.clone().ok_or_else(|| error!("the shape or type of an output was not inferred"))?;
        Array::with_format(formats(index), spec, device)
    };
    specs.iter().enumerate().map(new).collect()
}

fn tagged<T: Clone>(groups: &[(Tag, &[T])]) -> Vec<(Tag, T)> {
    groups.iter().flat_map(|&(tag, items)| items.iter().map(move |item| (tag, item.clone()))).collect()
}

fn in_backward_order<T: Clone>([heads, arguments, outputs, gradients, auxiliary]: [&[T]; 5]) -> Vec<(Tag, T)> {
    tagged(&[
        (Tag::OutputGradient, heads),
        (Tag::Input, arguments),
        (Tag::Output, outputs),
        (Tag::InputGradient, gradients),
        (Tag::Auxiliary, auxiliary),
    ])
}

impl Procedure for Foreign {
    fn formats(&self, inputs: &[Stored]) -> Result<Vec<Format>> {
        let (arguments, outputs) = (self.signature.arguments.len(), self.signature.outputs.len());
        let mut all: Vec<_> = inputs.iter().map(|input| Some(input.0)).collect();
        all.splice(arguments..arguments, vec![None; outputs]);
        self.definition.infer_formats(&mut all)?;
        Ok(all[arguments..][..outputs].iter().map(|format| format.unwrap_or_default()).collect())
    }

    fn gradient_formats(&self, inputs: &[Format], outputs: &[Format]) -> Result<Vec<Format>> {
        let (arguments, auxiliary) = inputs.split_at(self.signature.arguments.len());
        let heads = vec![Format::Dense; outputs.len()];
        argument_gradient_formats(&*self.definition, [&heads, arguments, outputs, auxiliary])
    }

    fn keep_state(&self) {
        self.keeps_state.store(true, Relaxed);
    }

    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let all = arrays(inputs)?;
        let (arguments, auxiliary) = all.split_at(self.signature.arguments.len());
        let device = all.first().map_or(Device::CPU, Array::device);
        let formats = self.formats(&all.iter().map(Array::stored).collect::<Vec<_>>())?;
        let instance = self.instance(device, all.iter().map(|array| array.spec().clone()).collect())?;
        let results = allocate(outputs, |output| formats[output], device)?;
        let arrays = tagged(&[(Tag::Input, arguments), (Tag::Output, &results), (Tag::Auxiliary, auxiliary)]);
        Mode { is_recording: false, ..mode }.apply(|| instance.forward(&arrays, mode.is_training))?;
        let results: Vec<_> = results.into_iter().map(NDArray::from).collect();
        if mode.is_recording {
            Recorded { instance, arguments: arguments.len() }.record(inputs, &results.iter().collect::<Vec<_>>())?;
        }
        Ok(results)
    }
}

/// A call that has happened, as autograd keeps it.
#[derive(Clone)]
struct Recorded {
    instance: Arc<dyn Differentiable>,
    arguments: usize,
}

impl Recorded {
    fn record(self, inputs: &[&NDArray], outputs: &[&NDArray]) -> Result<()> {
        autograd::record(&Op::internal("Custom", self), inputs, outputs)
    }
}

impl GivenOutputs for Recorded {}

impl Operator for Recorded {
    fn compute(&self) -> Compute<'_> {
        Compute::Recorded
    }

    /// A callback may keep state, or start a gradient of its own.
    fn traits(&self) -> Traits {
        Traits { has_stateful_gradient: true, ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (inputs, outputs) = (g.inputs(), g.output_count());
        let mut operands: Vec<_> = (0..outputs).map(|output| g.grad(output)).collect();
        operands.extend((0..outputs).map(|output| g.output(output)).chain(inputs.iter().copied()));
        let specs = g.specs(&inputs[..self.arguments]);
        let gradients =
            g.add(Op::internal("Custom", Procedural::new(Gradient { of: self.clone(), outputs })), &operands, specs);
        gradients.into_iter().enumerate().try_for_each(|(input, gradient)| g.set(input, |_| Ok(gradient)))
    }
}

/// From the outputs' gradients, the outputs and the inputs.
struct Gradient {
    of: Recorded,
    outputs: usize,
}

impl GivenOutputs for Gradient {}

impl Procedure for Gradient {
    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let all = arrays(inputs)?;
        let (heads, rest) = all.split_at(self.outputs);
        let (results, rest) = rest.split_at(self.outputs);
        let (arguments, auxiliary) = rest.split_at(self.of.arguments);
        let formats =
            [heads, arguments, results, auxiliary].map(|arrays| Vec::from_iter(arrays.iter().map(Array::format)));
        let formats = match self.of.instance.definition() {
            Some(definition) => argument_gradient_formats(definition, formats.each_ref().map(Vec::as_slice))?,
            None => vec![Format::Dense; arguments.len()],
        };
        let gradients = allocate(outputs, |input| formats[input], all[0].device())?;
        let arrays = in_backward_order([heads, arguments, results, &gradients, auxiliary]);
        Mode { is_recording: false, ..mode }.apply(|| self.of.instance.backward(&arrays, mode.is_training))?;
        Ok(gradients.into_iter().map(NDArray::from).collect())
    }
}
