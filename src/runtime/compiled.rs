//! The plans for one graph: for inference, and for training with each set of wanted gradients.

use std::sync::Mutex;

use mxide_graph::Symbol;
use mxide_graph::passes::{differentiate, move_channels_last, optimize_for_inference};
use mxide_graph::prelude::*;
use mxide_tensor::{Device, lock};
use rustc_hash::FxHashMap;

use crate::Plan;

/// Programs that freeze layers in turn ask for many sets of gradients, but few at a time.
const MOST_TRAINING_PLANS: usize = 4;

/// The symbol that a CachedOp's plans come from, and whether a recorded computation shows its nodes or just one.
pub type Provenance = Option<(Symbol, bool)>;

/// No lock is held while a plan is made, which may take longer than a fork waits.
pub struct Compiled {
    provenance: Provenance,
    graph: Graph,
    /// For the CPU, and for GPUs.
    inference: [Mutex<Option<Op>>; 2],
    training: Mutex<Vec<(Vec<bool>, Op)>>,
}

impl Compiled {
    pub fn new(graph: Graph, provenance: Provenance) -> Self {
        Self { provenance, graph, inference: Default::default(), training: Mutex::default() }
    }

    /// A [`Plan`] with the graph's inputs and outputs.
    pub fn inference(&self, device: Device) -> Result<Op> {
        let slot = &self.inference[usize::from(device.is_gpu())];
        if let Some(plan) = &*lock(slot) {
            return Ok(plan.clone());
        }
        let mut graph = self.graph.clone();
        optimize_for_inference(&mut graph, device)?;
        let plan = Op::internal("", Plan::new(graph)?);
        Ok(lock(slot).get_or_insert(plan).clone())
    }

    /// A [`Training`] for the gradients of the inputs that are `wanted`.
    pub fn training(&self, wanted: &[bool]) -> Result<Op> {
        if let Some((_, plan)) = lock(&self.training).iter().find(|plan| plan.0 == wanted) {
            return Ok(plan.clone());
        }
        let plan = Op::internal("", Training::new(self.graph.clone(), wanted, self.provenance.clone())?);
        let mut plans = lock(&self.training);
        plans.insert(0, (wanted.to_vec(), plan.clone()));
        plans.truncate(MOST_TRAINING_PLANS);
        Ok(plan)
    }
}

/// Where an input of the backward plan comes from.
#[derive(Clone, Copy)]
pub enum Source {
    Input(usize),
    /// An output of the forward plan, which may be hidden.
    Output(usize),
    Gradient(usize),
}

/// A forward plan whose hidden outputs are what its backward plan needs.
pub struct Training {
    forward: Plan,
    pub provenance: Provenance,
    visible: usize,
    wanted: Vec<bool>,
    /// A [`Plan`] with an output for each wanted input, or why there is none. Only a backward pass reports that.
    pub backward: Result<(Op, Vec<Source>)>,
}

impl Training {
    fn new(mut graph: Graph, wanted: &[bool], provenance: Provenance) -> Result<Self> {
        move_channels_last(&mut graph)?;
        let visible = graph.outputs.len();
        let backward = split_off_backward(&mut graph, wanted);
        Ok(Self { forward: Plan::new(graph)?, visible, wanted: wanted.to_vec(), backward, provenance })
    }

    pub fn forward(&self) -> &Plan {
        &self.forward
    }
}

/// Builds the backward plan, and adds the values that it reads to the forward graph's outputs.
fn split_off_backward(forward: &mut Graph, wanted: &[bool]) -> Result<(Op, Vec<Source>)> {
    let mut whole = forward.clone();
    let seeds: Vec<_> =
        forward.outputs.iter().map(|&output| (output, whole.add_input(forward.spec(output).clone()))).collect();
    let variables: Vec<_> = forward.inputs.iter().zip(wanted).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
    let gradients = differentiate(&mut whole, &seeds, &variables)?.into_iter().zip(&variables);
    whole.outputs = gradients
        .map(|(gradient, &input)| gradient.unwrap_or_else(|| whole.constant(0.0, forward.spec(input).clone())))
        .collect();

    let mut known = FxHashMap::default();
    known.extend(forward.outputs.iter().enumerate().map(|(index, &output)| (output, Source::Output(index))));
    known.extend(forward.inputs.iter().enumerate().map(|(index, &input)| (input, Source::Input(index))));
    known.extend(seeds.iter().enumerate().map(|(index, seed)| (seed.1, Source::Gradient(index))));
    // Views are made again, since saving one would copy it.
    let is_forward =
        |index: usize| index < forward.nodes.len() && !forward.nodes[index].op.as_ref().is_some_and(|op| op.is_view());
    for index in (0..forward.nodes.len()).filter(|&index| is_forward(index)) {
        (whole.nodes[index].op, whole.nodes[index].inputs) = (None, Values::new());
    }
    let (is_live, mut backward) = (whole.live_nodes(), Graph::new(forward.numpy));
    let (mut copies, mut sources) = (FxHashMap::<Value, Value>::default(), Vec::new());
    let mut copy_of = |value: Value, copies: &mut FxHashMap<_, _>, backward: &mut Graph| {
        *copies.entry(value).or_insert_with(|| {
            sources.push(known.get(&value).copied().unwrap_or_else(|| {
                forward.outputs.push(value);
                Source::Output(forward.outputs.len() - 1)
            }));
            backward.add_input(whole.spec(value).clone())
        })
    };
    for (index, node) in whole.nodes.iter().enumerate().filter(|&(index, _)| is_live[index]) {
        if let Some(op) = &node.op {
            let inputs: Values = node.inputs.iter().map(|&input| copy_of(input, &mut copies, &mut backward)).collect();
            backward.layer = node.name.clone();
            copies.extend(whole.values_of(index).zip(backward.add(op.clone(), &inputs, node.outputs.iter().cloned())));
        }
    }
    backward.outputs = whole.outputs.iter().map(|&output| copy_of(output, &mut copies, &mut backward)).collect();
    Ok((Op::internal("", Plan::new(backward)?), sources))
}

impl Signature for Training {
    fn inputs(&self, declared: Names) -> Names {
        self.forward.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.forward.outputs()
    }

    fn hidden_outputs(&self) -> usize {
        self.forward.graph().outputs.len() - self.visible
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.forward.mutated_inputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.forward.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.forward.dtypes(dtypes)
    }
}

impl Operator for Training {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        self.forward.traits()
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let is_foreseen = (0..g.input_count()).all(|input| self.wanted[input] || !g.wants(input));
        // Hidden outputs get gradients when the backward pass is itself differentiated.
        if !is_foreseen || (self.visible..g.output_count()).any(|output| g.has_grad(output)) {
            return self.forward.gradient(g);
        }
        let (backward, sources) = self.backward.as_ref().map_err(Clone::clone)?;
        let operand = |source: &Source| match *source {
            Source::Input(index) => g.input(index),
            Source::Output(index) => g.output(index),
            Source::Gradient(index) => g.grad(index),
        };
        let operands: Vec<_> = sources.iter().map(operand).collect();
        let gradients = g.apply(backward, &operands)?;
        let inputs = (0..self.wanted.len()).filter(|&input| self.wanted[input]);
        inputs.zip(gradients).try_for_each(|(input, gradient)| g.set(input, |_| Ok(gradient)))
    }
}

impl Kernel for Training {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.forward.cpu(context, inputs, outputs)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.forward.gpu(gpu, context, inputs, outputs)
    }
}
