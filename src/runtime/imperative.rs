//! Calls one operator now: infers and allocates its outputs, schedules it, and records it for autograd.

use std::sync::Arc;

use mxide_engine::{Access, run_now};
use mxide_graph::fusion::Purpose;
use mxide_graph::{Compute, Context, Dynamic, Op, Registry};
use mxide_tensor::{Device, Result, Shape, Spec, ensure, error};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::dispatch::{List, dispatch_for};
use crate::{Array, Mode, NDArray, Procedural, autograd};

pub type Outputs = SmallVec<[NDArray; 1]>;

/// Returns the visible outputs. `given` holds arrays to write them to, or nothing; an empty array there is allocated.
pub fn invoke(op: &Op, mode: Mode, inputs: &[&NDArray], given: &[&NDArray]) -> Result<Outputs> {
    let mut outputs = invoke_for_all(op, mode, inputs, given, Hints::default()).map_err(|error| op.blame(error, ""))?;
    outputs.truncate(op.visible_output_count());
    Ok(outputs)
}

/// As [`invoke`], for the library's own calls, which are not recorded.
pub fn invoke_by_name(
    name: &str,
    params: &[(&str, &dyn ToString)],
    inputs: &[&NDArray],
    given: &[&NDArray],
) -> Result<Outputs> {
    invoke(&Op::named(name, params)?, Mode { is_recording: false, ..Mode::current() }, inputs, given)
}

/// What a graph knows of a call, beyond its arrays.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hints<'a> {
    /// The outputs' specs, which may follow from other nodes.
    pub specs: &'a [Option<Spec>],
    pub device: Option<Device>,
}

/// Returns the hidden outputs too, unless an inference twin ran.
pub(crate) fn invoke_for_all(
    op: &Op,
    mode: Mode,
    inputs: &[&NDArray],
    given: &[&NDArray],
    hints: Hints,
) -> Result<Outputs> {
    ensure!(
        inputs.len() == op.input_count(),
        "it takes the inputs {}, but was given {}",
        op.input_names(),
        inputs.len()
    );
    let visible = op.visible_output_count();
    let counts = [0, visible, op.output_count()];
    ensure!(counts.contains(&given.len()), "it has {visible} outputs, but {} arrays were given for them", given.len());
    if mode.is_recording {
        autograd::check_assignable(inputs, given)?;
    }
    let mode = mode.for_inputs(inputs);
    let is_inference = !mode.is_recording && !mode.is_training && given.len() <= visible;
    let op = op.inference_twin().filter(|_| is_inference).unwrap_or(op);

    let (mut arrays, mut targets) = (List::new(), List::new());
    for input in inputs {
        arrays.push(input.array()?);
    }
    given.iter().for_each(|output| targets.push(output.try_array()));
    let target = |index: usize| targets.get(index).and_then(Option::as_ref);
    let device = hints.device.map_or_else(|| device_for(op, arrays.first().or(target(0))), Ok)?;
    let context = mode.context(device);
    let expected = |index: usize| target(index).map(Array::spec).or(hints.specs.get(index).and_then(Option::as_ref));
    if let Some(procedure) = Procedural::of(op) {
        let shapes = arrays.iter().map(|input| input.shape().clone());
        let shapes = op.infer_forward(shapes, |index| Some(expected(index)?.shape.clone()), mode.numpy)?;
        let dtypes = op.infer_forward(arrays.iter().map(|input| input.spec().dtype), |_| None, mode.numpy)?;
        let specs = shapes
            .into_iter()
            .zip(dtypes)
            .map(|(shape, dtype)| Some(Spec::new(shape.filter(Shape::is_known)?, dtype?)));
        let results = procedure.call(mode, inputs, &specs.collect::<Vec<_>>())?;
        return deliver(as_new_arrays(results, &arrays, mode)?, given);
    }
    let specs = if let Compute::Dynamic(kernel) = op.compute() {
        dynamic_specs(op, kernel, &context, &arrays, expected)?.into()
    } else {
        op.recall_outputs(arrays.iter().map(Array::spec), expected, mode.numpy)?
    };
    let formats = op.formats(arrays.iter().map(Array::stored), specs.len())?;
    let mut results = List::new();
    for (index, spec) in specs.iter().enumerate() {
        let allocate = || Array::with_format(formats[index], spec.clone(), context.device);
        results.push(target(index).cloned().map_or_else(allocate, Ok)?);
    }

    let purpose = if is_inference { Purpose::Inference } else { Purpose::Training };
    dispatch_for(purpose, op, context, arrays, results.clone())?;
    for (index, output) in given.iter().enumerate().filter(|&(index, _)| target(index).is_none()) {
        output.set_array(results[index].clone());
    }
    let mut outputs = Outputs::new();
    results.into_iter().for_each(|result| outputs.push(result.into()));
    if mode.is_recording {
        autograd::record(op, inputs, &outputs.iter().collect::<SmallVec<[_; 2]>>())?;
        given
            .iter()
            .zip(&outputs)
            .for_each(|(given, output)| output.origin().into_iter().for_each(|origin| given.set_origin(origin)));
    }
    Ok(outputs)
}

/// A procedure may pass an input on, or give one array twice. Its caller sees new arrays, as from any other operator.
fn as_new_arrays(mut results: Vec<NDArray>, inputs: &[Array], mode: Mode) -> Result<Vec<NDArray>> {
    let mut storages: FxHashSet<_> = inputs.iter().map(|input| Arc::as_ptr(input.storage())).collect();
    for result in &mut results {
        let is_new = storages.insert(Arc::as_ptr(result.array()?.storage()));
        if !is_new {
            *result = copy_of(result, mode)?;
        }
        if mode.is_recording {
            autograd::join_graph(result);
        }
    }
    Ok(results)
}

pub(crate) fn copy_of(source: &NDArray, mode: Mode) -> Result<NDArray> {
    Ok(invoke(&(Registry::global().vocabulary.copy)()?, mode, &[source], &[])?.remove(0))
}

/// Copies results to the arrays that were given for them, if any.
fn deliver(results: Vec<NDArray>, given: &[&NDArray]) -> Result<Outputs> {
    results.iter().zip(given).try_for_each(|(result, given)| deliver_one(result, given))?;
    Ok(results.into())
}

/// The copy takes the result's place in a recorded computation.
pub(crate) fn deliver_one(result: &NDArray, given: &NDArray) -> Result<()> {
    let source = result.array()?;
    if !given.try_array().is_some_and(|target| target.is_same_as(&source)) {
        let copy = (Registry::global().vocabulary.copy)()?;
        invoke(&copy, Mode { is_recording: false, ..Mode::current() }, &[result], &[given])?;
    }
    if let Some(origin) = result.origin() {
        given.set_origin(origin);
    }
    Ok(())
}

/// Results go where the first array is, or else where a `ctx` parameter says.
fn device_for(op: &Op, first: Option<&Array>) -> Result<Device> {
    match first.map(Array::device) {
        Some(device) if device.is_gpu() => Ok(device),
        Some(device) => Device::new(Device::CPU.kind(), device.id()),
        None => op
            .source()
            .and_then(|(_, attrs)| attrs.get("ctx"))
            .filter(|text| !text.is_empty())
            .map_or(Ok(Device::CPU), |text| text.parse()),
    }
}

/// Waits for the inputs, since their values decide the outputs' shapes.
fn dynamic_specs<'a>(
    op: &Op,
    kernel: &dyn Dynamic,
    context: &Context,
    inputs: &[Array],
    expected: impl Fn(usize) -> Option<&'a Spec>,
) -> Result<Vec<Spec>> {
    op.infer_forward(inputs.iter().map(|input| input.shape().clone()), |_| None, context.numpy)?;
    let dtypes = op.infer_forward(inputs.iter().map(|input| input.spec().dtype), |_| None, context.numpy)?;
    let inputs: Vec<_> = inputs.iter().map(Array::to_dense).collect::<Result<_>>()?;
    let shapes = run_now(Access::new(inputs.iter().map(Array::var), []), || {
        let load = |(index, input)| kernel.is_shaped_by(index).then(|| Array::load(input)).transpose();
        let loaded: Vec<_> = inputs.iter().enumerate().map(load).collect::<Result<_>>()?;
        let tensors = loaded.iter().zip(&inputs).map(|(loaded, input)| match loaded {
            Some(loaded) => loaded.operand().dense(),
            None => Ok(mxide_tensor::Tensor::new(input.spec(), &[])),
        });
        kernel.dynamic_shapes(context, &tensors.collect::<Result<Vec<_>>>()?)
    })?;
    let spec = |(index, (shape, dtype)): (usize, (_, Option<_>))| {
        let spec = Spec { shape, dtype: dtype.ok_or_else(|| error!("the type of output {index} cannot be inferred"))? };
        match expected(index) {
            Some(expected) if *expected != spec => Err(error!("output {index} is {spec}, but its array is {expected}")),
            _ => Ok(spec),
        }
    };
    shapes.into_iter().zip(dtypes).enumerate().map(spec).collect()
}
