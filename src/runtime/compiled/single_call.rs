//! An imperative call is a segment of one node, compiled for the layouts that its arrays have.

use mxide_graph::builtin::{DenseExpression, Permute};
use mxide_graph::fusion::{Purpose, Target};
use mxide_graph::passes::{comes_from_nhwc, optimize, to_last};
use mxide_graph::{CallLayouts, CompiledCall, Compute, Context, Graph, Op};
use mxide_tensor::{Device, Result};
use smallvec::SmallVec;

use crate::nhwc::nhwc_spec;
use crate::{Array, Plan};

/// One operator on some arrays.
pub struct SingleCall<'a> {
    pub op: &'a Op,
    pub purpose: Purpose,
    pub context: &'a Context,
    pub inputs: &'a [Array],
    pub outputs: &'a [Array],
}

impl SingleCall<'_> {
    /// Whether some layouts would give it a plan.
    pub fn can_use_layouts(op: &Op, inputs: &[Array]) -> bool {
        match op.compute() {
            Compute::Composite(_) => true,
            Compute::Expression(program) => program.result_count() == 1 && op.mutated().is_empty(),
            _ => op.nhwc_twin(&Vec::from_iter(inputs.iter().map(|input| input.spec().clone()))).is_some(),
        }
    }

    /// `is_nhwc` is as in [`CallLayouts`]. The result is `None` where the operator runs as it is.
    pub fn compiled(&self, is_nhwc: SmallVec<[bool; 8]>) -> Result<Option<CompiledCall>> {
        let Self { op, purpose, context: &Context { numpy, .. }, .. } = *self;
        let specs = || self.inputs.iter().chain(self.outputs).map(Array::spec);
        let is_it = |known: &CallLayouts| {
            (known.purpose, known.numpy) == (purpose, numpy)
                && known.is_nhwc == is_nhwc
                && known.specs.iter().eq(specs())
        };
        if let Some(compiled) = op.compiled_calls().find(is_it) {
            return Ok(compiled);
        }
        let layouts = CallLayouts { specs: specs().cloned().collect(), is_nhwc, purpose, numpy };
        let compiled = self.compile(&layouts)?;
        op.compiled_calls().insert(layouts, compiled.clone());
        Ok(compiled)
    }

    fn compile(&self, layouts: &CallLayouts) -> Result<Option<CompiledCall>> {
        let op = self.op;
        let (input_specs, output_specs) = layouts.specs.split_at(self.inputs.len());
        let (are_nhwc, may_be_nhwc) = layouts.is_nhwc.split_at(self.inputs.len());
        let mut graph = Graph::new(layouts.numpy);
        let mut inputs = Vec::new();
        for (spec, &is_nhwc) in input_specs.iter().zip(are_nhwc) {
            let input = graph.add_input(if is_nhwc { nhwc_spec(spec) } else { spec.clone() });
            let to_usual = || Permute::inverse(&to_last(spec.shape.len()));
            inputs.push(if is_nhwc { graph.permute(input, &to_usual()) } else { input });
        }
        // The operator keeps the plan, so the plan must not keep the operator. The caller names it in an error.
        let results = match op.compute() {
            Compute::Composite(composite) => composite.expand(&mut graph, &inputs, output_specs)?,
            Compute::Expression(program) => {
                graph.add_one(op.name(), DenseExpression(program.clone()), &inputs, output_specs[0].clone()).alone()
            }
            _ => graph.add(op.clone(), &inputs, output_specs.to_vec()),
        };
        for (&result, spec) in results.iter().zip(output_specs) {
            let output = graph.conform(result, spec)?;
            graph.outputs.push(output);
        }
        // One plan serves every device, unless it is for inference on the CPU.
        optimize(&mut graph, Target::new(layouts.purpose, Device::CPU))?;

        let is_left_nhwc = |&index: &usize| may_be_nhwc[index] && comes_from_nhwc(&graph, graph.outputs[index]);
        let nhwc_outputs: SmallVec<[usize; 2]> = (0..output_specs.len()).filter(is_left_nhwc).collect();
        // A storage that is transposed once serves all later readers.
        if !op.is_composite() && nhwc_outputs.is_empty() {
            return Ok(None);
        }
        nhwc_outputs.iter().for_each(|&index| graph.outputs[index] = graph.nodes[graph.outputs[index].node].inputs[0]);
        Ok(Some(CompiledCall { plan: Op::internal(op.name(), Plan::new(graph)?), nhwc_outputs }))
    }
}
