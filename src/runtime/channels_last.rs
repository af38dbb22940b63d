//! Keeps images channels-last from one imperative call to the next.
//!
//! A convolution alone would transpose its input and its output. Here it leaves its result as its kernel wrote it, in
//! the storage of the output array. The calls that follow work on that for as long as they can, and the storage puts the
//! elements in the usual order when anything else asks for them. Only a run can tell which form an input has, since
//! earlier calls may still be queued.

use std::sync::Arc;

use mxide_graph::builtin::{DenseFormula, Permute};
use mxide_graph::fusion::{Purpose, Target};
use mxide_graph::passes::{comes_from_last, optimize, to_last};
use mxide_graph::{Compute, Context, Graph, Layouts, Op, run};
use mxide_kernels::strided::{Window, gather_tensor};
use mxide_tensor::{Buffer, DType, OwnedTensor, Result, Spec};

use crate::dispatch::List;
use crate::profiler::Allocation;
use crate::{Array, Mode, Plan};

/// Fewer elements are transposed sooner than a plan is found.
const LEAST_ELEMENTS: usize = 1 << 11;

/// The elements of an array, with its second axis moved to the end.
pub struct Moved {
    images: OwnedTensor,
    _tracked: Option<Allocation>,
}

impl Moved {
    pub fn in_usual_order(&self) -> Result<Buffer> {
        let Spec { shape, dtype } = &self.images.spec;
        let window = Window::whole(shape).permute(&Permute::inverse(&to_last(shape.len())));
        let mut usual = OwnedTensor::new(Spec::new(window.shape(), *dtype))?;
        gather_tensor(self.images.view(), &window, &mut usual.view_mut());
        Ok(usual.buffer)
    }
}

fn moved_spec(spec: &Spec) -> Spec {
    Spec::new(spec.shape.permuted(&to_last(spec.shape.len())), spec.dtype)
}

/// Whether a call that makes its own output is worth a look. A backward pass would want the usual order anyway.
pub fn may_serve(op: &Op, mode: Mode, inputs: &[Array], outputs: &[Array]) -> bool {
    let ([first, ..], [output]) = (inputs, outputs) else { return false };
    let is_image = |array: &Array| array.shape().len() > 2 && array.spec().dtype == DType::F32;
    let is_plain = |array: &Array| !array.format().is_sparse() && !array.device().is_gpu();
    let has_no_effect = || op.mutated().is_empty() && !op.traits().is_random && !op.traits().makes_sparse;
    is_image(output)
        && is_image(first)
        && first.shape().size().max(output.shape().size()) >= LEAST_ELEMENTS
        && output.shape().size() > 0
        && !mode.is_recording
        && !mode.is_training
        && inputs.iter().chain(outputs).all(is_plain)
        && has_no_effect()
}

/// Runs a call, from within its operation, if that leaves the output channels-last. Returns whether it did.
pub fn execute(op: &Op, context: &Context, inputs: &[Array], output: &Array) -> Result<bool> {
    let moved: List<_> = inputs.iter().map(moved_form).collect();
    if !op.is_composite() && moved.iter().all(Option::is_none) {
        return Ok(false);
    }
    let layouts = Layouts {
        specs: inputs.iter().chain([output]).map(|array| array.spec().clone()).collect(),
        is_channels_last: moved.iter().map(Option::is_some).collect(),
    };
    let Some(plan) = op.compiled_for_layouts(layouts, |layouts| compile(op, context, layouts))? else {
        return Ok(false);
    };

    let mut locks = List::new();
    for (input, moved) in inputs.iter().zip(&moved) {
        locks.push(moved.is_none().then(|| input.storage().read()).transpose()?);
    }
    let mut tensors = List::new();
    for ((input, moved), memory) in inputs.iter().zip(&moved).zip(&locks) {
        tensors.extend(moved.as_ref().map(|moved| moved.images.view()));
        tensors.extend(memory.as_ref().map(|memory| input.tensor(memory)));
    }
    let mut images = OwnedTensor::new(moved_spec(output.spec()))?;
    let tracked = Allocation::track(output.device(), || output.spec().bytes());
    run(&plan, context, &tensors, &mut [images.view_mut()])?;
    output.storage().start_moved(Moved { images, _tracked: tracked })?;
    Ok(true)
}

/// A view that is not the whole image has none.
fn moved_form(array: &Array) -> Option<Arc<Moved>> {
    let moved = array.storage().moved()?;
    (array.shape().len() > 2 && moved.images.spec == moved_spec(array.spec())).then_some(moved)
}

/// A plan from the inputs as they lie to the channels-last output, if it ends that way of its own accord.
fn compile(op: &Op, context: &Context, layouts: &Layouts) -> Result<Option<Op>> {
    let (input_specs, output_specs) = layouts.specs.split_at(layouts.is_channels_last.len());
    let mut graph = Graph::new(context.numpy);
    let mut inputs = Vec::new();
    for (spec, &is_channels_last) in input_specs.iter().zip(&layouts.is_channels_last) {
        inputs.push(if is_channels_last {
            let images = graph.add_input(moved_spec(spec));
            graph.permute(images, &Permute::inverse(&to_last(spec.shape.len())))
        } else {
            graph.add_input(spec.clone())
        });
    }
    // The operator keeps the plan, so the plan must not keep the operator.
    let result = match op.compute() {
        Compute::Composite(composite) => composite.expand(&mut graph, &inputs, output_specs)?[0],
        Compute::Formula(program) => {
            graph.add_one(op.name(), DenseFormula(program.clone()), &inputs, output_specs[0].clone())
        }
        _ if op.channels_last(input_specs).is_some() => graph.add(op.clone(), &inputs, output_specs.to_vec())[0],
        _ => return Ok(None),
    };
    graph.outputs = vec![graph.conform(result, &output_specs[0])?];
    optimize(&mut graph, Target { purpose: Purpose::Inference, device: context.device })?;
    let output = graph.outputs[0];
    if !comes_from_last(&graph, output) {
        return Ok(None);
    }
    graph.outputs[0] = graph.nodes[output.node].inputs[0];
    Ok(Some(Op::internal("", Plan::new(graph)?.for_many_weights())))
}
