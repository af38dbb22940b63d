//! Turns the records behind some arrays into a graph, differentiates it, and runs the nodes that this adds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mxide_graph::Layer;
use mxide_graph::builtin::Formula;
use mxide_graph::passes::differentiate;
use mxide_graph::prelude::*;
use mxide_tensor::Format;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kept::Kept;
use super::symbol::{RecordedGradient, Start};
use super::{Origin, Record, gradient_format, history, live_origin, record};
use crate::plan::dispatch_backward;
use crate::{Array, Mode, NDArray, Plan, Procedural, Request, dispatch, profiler};

/// The gradient that a backward pass starts from at `head`: the given one made to fit, or ones.
pub fn head_gradient(given: Option<&NDArray>, head: &Array) -> Result<NDArray> {
    let (mut inputs, spec) = (Vec::new(), head.spec());
    if let Some(given) = given {
        let array = given.array()?;
        if array.spec() == spec {
            return Ok(given.clone());
        }
        // MXNet's own tests pass too many rows, of which it reads the first.
        let has_more_rows = array.shape().len() == spec.shape.len() && array.shape().get(1..) == spec.shape.get(1..);
        let array = if has_more_rows { array.reshaped(spec.shape.clone()).unwrap_or(array) } else { array };
        let fits = array.shape().broadcast(&spec.shape).is_ok_and(|shape| shape == spec.shape);
        let is_reshaped = array.shape().size() == spec.shape.size();
        ensure!(
            fits || is_reshaped,
            "a head gradient has shape {}, but its output has shape {}",
            array.shape(),
            spec.shape
        );
        inputs.push(array);
    }
    let program = Program::trace(inputs.len(), |inputs| vec![inputs.first().copied().unwrap_or(1.0.into())]);
    let gradient = Array::new(spec.clone(), head.device())?;
    let (op, context) = (Op::internal("_formula", Formula(program)), Mode::current().context(head.device()));
    dispatch(&op, context, inputs, [(gradient.clone(), Request::Write)])?;
    Ok(gradient.into())
}

/// A graph, and the arrays of the values that have been computed.
struct Replay {
    graph: Graph,
    arrays: FxHashMap<Value, NDArray>,
    values: FxHashMap<(*const Record, usize), Value>,
}

impl Replay {
    /// The elements of a value may come from the record that made it, or from any that read it.
    fn remember(&mut self, value: Value, kept: &Kept, origin: &Origin) {
        self.values.insert((Arc::as_ptr(&origin.record), origin.index), value);
        let Some(array) = kept.array() else { return };
        self.arrays.entry(value).or_insert_with(|| {
            let array = NDArray::from(array.clone());
            array.set_origin(origin.clone());
            array
        });
    }

    /// The value of an array, which becomes an input of the graph unless a recorded operation gave it.
    fn value(&mut self, kept: &Kept, origin: &Origin) -> Value {
        let known = self.values.get(&(Arc::as_ptr(&origin.record), origin.index)).copied();
        let value = known.unwrap_or_else(|| self.graph.add_input(kept.spec().clone()));
        self.remember(value, kept, origin);
        value
    }

    /// Runs the nodes from `first` on. Those that give the graph's outputs write them straight to `targets`.
    fn run(&mut self, first: usize, mode: Mode, mut targets: FxHashMap<Value, (Array, Request)>) -> Result<()> {
        let (graph, arrays) = (&self.graph, &mut self.arrays);
        let is_live = graph.live_nodes();
        let steps = || graph.nodes.iter().enumerate().skip(first).filter(|&(index, _)| is_live[index]);
        let mut uses = FxHashMap::<Value, usize>::default();
        steps()
            .flat_map(|(_, node)| &node.inputs)
            .chain(&graph.outputs)
            .for_each(|&value| *uses.entry(value).or_default() += 1);
        let any_device =
            arrays.values().find_map(NDArray::try_array).map_or(mxide_tensor::Device::CPU, |array| array.device());
        arrays.retain(|value, _| uses.contains_key(value));
        for (index, node) in steps() {
            let Some(mut op) = node.op.clone() else { continue };
            let mut values: Vec<_> = graph.values_of(index).collect();
            // A gradient that nothing asks for is not computed, and so changes no state on its way.
            let is_used: Vec<_> = values.iter().map(|value| uses.contains_key(value)).collect();
            if let Some(plan) = op.downcast::<Plan>().filter(|_| is_used.contains(&false)) {
                op = plan.only(&is_used)?;
                values.retain(|value| uses.contains_key(value));
            }
            let op = &op;
            let inputs: Vec<_> = node.inputs.iter().map(|input| &arrays[input]).collect();
            let sources: Vec<_> = inputs.iter().map(|input| input.array()).collect::<Result<_>>()?;
            let device = sources.first().map_or(any_device, Array::device);
            let first_output = Value { node: index, index: 0 };
            let formats = op.formats(sources.iter().map(Array::stored), values.len())?;
            let is_view = op.is_view() && (!sources[0].format().is_sparse() || *sources[0].spec() == node.outputs[0]);
            let outputs: Vec<NDArray> = if is_view && !targets.contains_key(&first_output) {
                vec![sources[0].reshaped(node.outputs[0].shape.clone())?.into()]
            } else if let Some(procedure) = Procedural::of(op) {
                let specs: Vec<_> = node.outputs.iter().cloned().map(Some).collect();
                procedure.call(mode, &inputs, &specs).map_err(|error| op.blame(error, ""))?
            } else {
                let fresh = |value: Value, format: Format| {
                    let spec = graph.spec(value).clone();
                    let format = if format.check(&spec).is_ok() { format } else { Format::Dense };
                    Array::with_format(format, spec, device).map(|array| (array, Request::Write))
                };
                let output = |(output, value)| targets.remove(value).map_or_else(|| fresh(*value, formats[output]), Ok);
                let outputs = values.iter().enumerate().map(output);
                let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
                let dispatch = || dispatch_backward(op, mode.context(device), sources, &outputs);
                profiler::gradient_of(node.name.operator, dispatch)?;
                outputs.into_iter().map(|(array, _)| array.into()).collect()
            };
            if mode.is_recording {
                record(op, &inputs, &outputs.iter().collect::<Vec<_>>())?;
            }
            arrays.extend(values.into_iter().zip(outputs).filter(|(value, _)| uses.contains_key(value)));
            for input in &node.inputs {
                if *uses.entry(*input).and_modify(|count| *count -= 1).or_default() == 0 {
                    arrays.remove(input);
                }
            }
        }
        Ok(())
    }

    /// Gives each wanted gradient a value that nothing else uses, and says where those go.
    fn route(
        &mut self,
        first: usize,
        gradients: Vec<Value>,
        targets: &[(Array, Request)],
    ) -> FxHashMap<Value, (Array, Request)> {
        self.graph.outputs = gradients;
        let uses = self.graph.use_counts();
        // A gradient array that the pass also reads must be written last.
        let arrays: Vec<_> = self.arrays.values().filter_map(NDArray::try_array).collect();
        let read: FxHashSet<_> = arrays.iter().map(|array| Arc::as_ptr(array.storage())).collect();
        let exposed: Vec<_> = arrays.iter().filter(|array| array.storage().is_exposed()).collect();
        let is_read = |target: &Array| {
            let is_aliased = || exposed.iter().any(|array| array.shares_storage(target));
            read.contains(&Arc::as_ptr(target.storage())) || (target.storage().is_exposed() && is_aliased())
        };
        for (index, (target, _)) in targets.iter().enumerate() {
            let value = self.graph.outputs[index];
            let is_computed =
                value.node >= first && self.graph.nodes[value.node].op.as_ref().is_some_and(|op| !op.is_opaque());
            if !is_computed || uses[value.node][value.index] > 1 || is_read(target) {
                self.graph.outputs[index] =
                    self.graph.add_one("_formula", Formula(Program::new(|[x]| x)), &[value], target.spec().clone());
            }
        }
        self.graph.outputs.iter().copied().zip(targets.iter().cloned()).collect()
    }
}

/// Computes gradients of the heads, each of which may come with its own gradient. They are returned for `variables`,
/// or if there are none, stored for every array with a gradient attached. `mode.is_recording` records this pass too.
pub fn backward(
    heads: &[(&NDArray, Option<&NDArray>)],
    variables: &[&NDArray],
    mode: Mode,
    retain_graph: bool,
) -> Result<Vec<NDArray>> {
    let unrecorded = || {
        error!(
            "cannot differentiate an array that is not in a computational graph: record its computation, and pass \
                retain_graph=True to go through one graph twice"
        )
    };
    let origins: Vec<_> = heads.iter().map(|head| live_origin(head.0).ok_or_else(unrecorded)).collect::<Result<_>>()?;
    let mut records = Vec::new();
    let mut replay =
        Replay { graph: Graph::new(mode.numpy), arrays: FxHashMap::default(), values: FxHashMap::default() };
    for (record, operation) in history(origins.iter()) {
        records.push(record.clone());
        ensure!(
            operation.is_some() || !matches!(*record, Record::Operation { needs_gradient: true, .. }),
            "{}",
            unrecorded()
        );
        let Some(operation) = operation else { continue };
        let inputs: Values = operation.inputs.iter().map(|(array, origin)| replay.value(array, origin)).collect();
        replay.graph.layer = Layer::new(Arc::default(), operation.op.name());
        let values = replay.graph.add(
            operation.op.clone(),
            &inputs,
            operation.outputs.iter().map(|output| output.spec().clone()),
        );
        for (value, array) in values.into_iter().zip(&operation.outputs) {
            replay.remember(value, array, &Origin { record: record.clone(), index: value.index });
        }
    }
    let (mut seeds, mut starts) = (Vec::new(), Vec::new());
    for ((head, gradient), origin) in heads.iter().zip(&origins) {
        let head = head.array()?;
        let seed = replay.graph.add_input(head.spec().clone());
        let gradient = head_gradient(*gradient, &head)?;
        starts.push(Start { head: origin.clone(), gradient: live_origin(&gradient) });
        replay.arrays.insert(seed, gradient);
        seeds.push((replay.value(&Kept::Whole(head), origin), seed));
    }

    let (mut wanted, mut targets, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for (index, variable) in variables.iter().enumerate() {
        let origin = live_origin(variable)
            .filter(|origin| matches!(*origin.record, Record::Variable { .. }) || origin.record.needs_gradient());
        let origin = origin.filter(|origin| replay.values.contains_key(&(Arc::as_ptr(&origin.record), origin.index)));
        let Some(origin) = origin else {
            bail!("variable {index} has no gradient attached, or the heads do not depend on it")
        };
        let array = variable.array()?;
        wanted.push(replay.value(&Kept::Whole(array.clone()), &origin));
        targets.push((
            Array::with_format(gradient_format(variable), array.spec().clone(), array.device())?,
            Request::Write,
        ));
        results.push(NDArray::from(targets[index].0.clone()));
    }
    let mut attached = Vec::new();
    for record in records.iter().filter(|_| variables.is_empty()) {
        if let Record::Variable { gradient, request: Some(request), is_fresh, .. } = &**record {
            wanted.push(replay.values[&(Arc::as_ptr(record), 0)]);
            targets.push((gradient.array()?, *request));
            attached.push((gradient, is_fresh));
        }
    }
    ensure!(!wanted.is_empty(), "no input of the computational graph has a gradient attached");
    for (&value, (target, _)) in wanted.iter().zip(&targets) {
        let (spec, target) = (replay.graph.spec(value), target.spec());
        ensure!(spec == target, "a variable is {spec}, but its gradient array is {target}");
    }

    let first = replay.graph.nodes.len();
    let gradients = differentiate(&mut replay.graph, &seeds, &wanted)?.into_iter().zip(&targets);
    let gradients = gradients
        .map(|(gradient, (target, _))| gradient.unwrap_or_else(|| replay.graph.constant(0.0, target.spec().clone())));
    let mut gradients: Vec<_> = gradients.collect();
    let starts: Arc<[Start]> = starts.into();
    for (gradient, &variable) in gradients.iter_mut().zip(&wanted).filter(|_| mode.is_recording) {
        let spec = replay.graph.spec(variable).clone();
        *gradient = replay.graph.add_one("_formula", RecordedGradient::new(&starts), &[*gradient, variable], spec);
    }
    let routes = replay.route(first, gradients, &targets);
    if !retain_graph {
        // Now, so that each saved array is freed as soon as the last node that reads it has run.
        records.iter().for_each(|record| drop(record.release()));
    }
    replay.run(first, mode, routes)?;

    let receivers = results.iter().chain(attached.iter().map(|(gradient, _)| *gradient));
    for (receiver, value) in receivers.zip(&replay.graph.outputs) {
        replay.arrays[value].origin().into_iter().for_each(|origin| receiver.set_origin(origin));
    }
    attached.iter().for_each(|(_, is_fresh)| is_fresh.store(true, Relaxed));
    Ok(results)
}

/// As [`backward`] for variables, keeping the graph, with zeros for the arrays that no gradient reaches.
pub fn gradients_or_zeros(
    heads: &[(&NDArray, Option<&NDArray>)],
    arrays: &[&NDArray],
    mode: Mode,
) -> Result<Vec<NDArray>> {
    let origins: Vec<_> = heads.iter().filter_map(|head| live_origin(head.0)).collect();
    let upstream: FxHashSet<_> = history(origins.iter()).iter().map(|(record, _)| Arc::as_ptr(record)).collect();
    let is_reached = |array: &&NDArray| {
        live_origin(array)
            .is_some_and(|origin| origin.record.needs_gradient() && upstream.contains(&Arc::as_ptr(&origin.record)))
    };
    let reached: Vec<_> = arrays.iter().copied().filter(is_reached).collect();
    let mut gradients =
        if reached.is_empty() { Vec::new() } else { backward(heads, &reached, mode, true)? }.into_iter();
    let zeros = |like: Array| Array::new(like.spec().clone(), like.device()).map(NDArray::from);
    arrays
        .iter()
        .map(|array| is_reached(array).then(|| gradients.next()).flatten().map_or_else(|| zeros(array.array()?), Ok))
        .collect()
}
