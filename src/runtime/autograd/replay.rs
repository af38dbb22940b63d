//! Turns the records behind some arrays into a graph, and differentiates it.

use std::sync::Arc;

use mxide_graph::LayerName;
use mxide_graph::builtin::Expression;
use mxide_graph::passes::{Rule, add_in_place, differentiate_by};
use mxide_graph::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::evaluate::Evaluation;
use super::kept::Kept;
use super::symbol::{RecordedGradient, Start};
use super::{Origin, Record, history, images, live_origin};
use crate::{Array, Mode, NDArray, Request, dispatch};

const UNRECORDED: &str = "cannot differentiate an array that is not in a computational graph: record its \
                          computation, and pass retain_graph=True to go through one graph twice";

/// An array to differentiate, and its own gradient if that is not ones.
pub type Head<'a> = (&'a NDArray, Option<&'a NDArray>);

/// A gradient to compute, and where it goes.
pub struct Goal {
    /// `None` for an array that the heads do not depend on.
    pub of: Option<Value>,
    pub target: (Array, Request),
}

/// Where a gradient enters the graph.
struct Seed {
    head: Value,
    origin: Origin,
    array: Array,
    /// The graph's input for the head's gradient.
    gradient: Value,
    given: Option<NDArray>,
}

/// A recorded computation as a graph, and the arrays that were kept of its values.
pub struct Replay {
    mode: Mode,
    graph: Graph,
    arrays: FxHashMap<Value, NDArray>,
    values: FxHashMap<(*const Record, usize), Value>,
    records: Vec<Arc<Record>>,
    seeds: Vec<Seed>,
}

impl Replay {
    pub fn of(heads: &[Head], mode: Mode) -> Result<Self> {
        let origin = |head: &Head| live_origin(head.0).ok_or_else(|| error!("{UNRECORDED}"));
        let origins: Vec<_> = heads.iter().map(origin).collect::<Result<_>>()?;
        let mut replay = Self {
            mode,
            graph: Graph::new(mode.numpy),
            arrays: FxHashMap::default(),
            values: FxHashMap::default(),
            records: Vec::new(),
            seeds: Vec::new(),
        };
        for (record, operation) in history(origins.iter()) {
            replay.records.push(record.clone());
            let Some(operation) = operation else {
                let was_released = matches!(*record, Record::Operation { needs_gradient: true, .. });
                ensure!(!was_released, "{UNRECORDED}");
                continue;
            };
            let inputs: Values = operation.inputs.iter().map(|(kept, origin)| replay.value(kept, origin)).collect();
            let specs = operation.outputs.iter().map(|output| output.spec().clone());
            replay.graph.layer = LayerName::new(Arc::default(), operation.op.name());
            let outputs = replay.graph.add(operation.op.clone(), &inputs, specs);
            for (value, kept) in outputs.into_iter().zip(&operation.outputs) {
                replay.remember(value, kept, &Origin::new(record.clone(), value.index));
            }
        }
        for (&(head, given), origin) in heads.iter().zip(origins) {
            let array = head.array()?;
            let gradient = replay.graph.add_input(array.spec().clone());
            let head = replay.value(&Kept::Whole(array.clone()), &origin);
            replay.seeds.push(Seed { head, origin, array, gradient, given: given.cloned() });
        }
        Ok(replay)
    }

    pub(super) fn records(&self) -> &[Arc<Record>] {
        &self.records
    }

    pub fn spec(&self, value: Value) -> &Spec {
        self.graph.spec(value)
    }

    /// For one of the [`records`](Self::records).
    pub(super) fn value_of_variable(&self, record: &Arc<Record>) -> Value {
        self.values[&(Arc::as_ptr(record), 0)]
    }

    /// The value of an array, if the heads depend on it.
    pub fn find(&mut self, array: &NDArray) -> Result<Option<Value>> {
        match live_origin(array).filter(|origin| self.values.contains_key(&origin.key())) {
            Some(origin) => Ok(Some(self.value(&Kept::Whole(array.array()?), &origin))),
            None => Ok(None),
        }
    }

    /// The value of an array, which becomes an input of the graph unless a recorded operation gave it.
    fn value(&mut self, kept: &Kept, origin: &Origin) -> Value {
        let known = self.values.get(&origin.key()).copied();
        let value = known.unwrap_or_else(|| self.graph.add_input(kept.spec().clone()));
        self.remember(value, kept, origin);
        value
    }

    /// The elements of a value may come from the record that made it, or from any that read it.
    fn remember(&mut self, value: Value, kept: &Kept, origin: &Origin) {
        self.values.insert(origin.key(), value);
        let Some(array) = kept.array() else { return };
        self.arrays.entry(value).or_insert_with(|| {
            let array = NDArray::from(array.clone());
            array.set_origin(origin.clone());
            array
        });
    }

    /// Computes the goals, and returns their targets as recorded arrays.
    pub fn differentiate(mut self, goals: Vec<Goal>, retain_graph: bool) -> Result<Vec<NDArray>> {
        let first_added = self.graph.nodes.len();
        self.graph.outputs = self.add_gradients(&goals)?;
        self.fill_seeds()?;
        let deliveries = self.deliver(first_added, &goals);
        if !self.mode.is_recording {
            add_in_place(&mut self.graph, first_added)?;
        }
        if !retain_graph {
            // Now, so that each saved array is freed as soon as the last node that reads it has run.
            self.records.iter().for_each(|record| drop(record.release()));
        }
        let mut order =
            Vec::from_iter((first_added..self.graph.nodes.len()).filter(|&node| self.graph.nodes[node].op.is_some()));
        order.sort_by_key(|node| *deliveries.early.get(node).unwrap_or(node));
        let targets = self.graph.outputs.iter().copied().zip(goals.into_iter().map(|goal| goal.target.0)).collect();
        drop(self.seeds);
        Evaluation::new(&self.graph, self.arrays, targets, deliveries.overwritable, self.mode).run(&order)
    }

    fn add_gradients(&mut self, goals: &[Goal]) -> Result<Vec<Value>> {
        let seeds: Vec<_> = self.seeds.iter().map(|seed| (seed.head, seed.gradient)).collect();
        let wanted: Vec<_> = goals.iter().filter_map(|goal| goal.of).collect();
        let is_on_cpu = !self.seeds.iter().any(|seed| seed.array.device().is_gpu());
        let rule: Rule = if is_on_cpu && !self.mode.is_recording { images::gradient } else { |op, g| op.gradient(g) };
        let mut found = differentiate_by(rule, &mut self.graph, 0, &seeds, &wanted)?.into_iter();
        let mut gradients = Vec::new();
        for goal in goals {
            let gradient = if goal.of.is_some() { found.next().flatten() } else { None };
            gradients.push(gradient.unwrap_or_else(|| self.graph.constant(0.0, goal.target.0.spec().clone())));
        }
        Ok(gradients)
    }

    /// A loss reads no gradient of its own, so ones are only made where they are needed.
    fn fill_seeds(&mut self) -> Result<()> {
        let is_live = self.graph.live_nodes();
        for seed in self.seeds.iter().filter(|seed| is_live[seed.gradient.node]) {
            self.arrays.insert(seed.gradient, seed.fitted_gradient()?);
        }
        Ok(())
    }

    /// Gives each goal a value of its own, which is what its target will hold. This is where `grad_req='add'` is honoured.
    ///
    /// A node can write straight to a target unless its result has another use, or the pass still reads that target.
    /// Otherwise a copy, which comes last, does.
    fn deliver(&mut self, first_added: usize, goals: &[Goal]) -> Deliveries {
        let uses = self.graph.use_counts();
        let arrays: Vec<_> = self.arrays.values().filter_map(NDArray::try_array).collect();
        let read: FxHashSet<_> = arrays.iter().map(|array| Arc::as_ptr(array.storage())).collect();
        let exposed: Vec<_> = arrays.iter().filter(|array| array.storage().is_exposed()).collect();
        let is_read = |target: &Array| {
            let is_aliased = || exposed.iter().any(|array| array.shares_storage(target));
            read.contains(&Arc::as_ptr(target.storage())) || (target.storage().is_exposed() && is_aliased())
        };
        let starts: Option<Arc<[Start]>> = self.mode.is_recording.then(|| self.seeds.iter().map(Seed::start).collect());
        let mut deliveries = Deliveries::default();
        let mut written = FxHashSet::default();
        for (index, Goal { of, target: (target, request) }) in goals.iter().enumerate() {
            let (mut value, spec) = (self.graph.outputs[index], target.spec());
            let is_free = written.insert(Arc::as_ptr(target.storage())) && !is_read(target);
            let op = self.graph.nodes[value.node].op.as_ref().filter(|_| value.node >= first_added);
            let is_own = op.is_some_and(|op| !op.is_opaque()) && uses[value.node][value.index] == 1;
            let mut is_direct = is_own && is_free && self.graph.spec(value) == spec;
            if *request == Request::Add {
                let (term, so_far) = (value, self.graph.add_input(spec.clone()));
                self.arrays.insert(so_far, target.clone().into());
                value = self.graph.sum(so_far, term, spec.clone());
                is_direct = true;
                if is_free {
                    deliveries.overwritable.insert(so_far);
                    deliveries.early.insert(value.node, term.node);
                }
            }
            if let (Some(starts), Some(variable)) = (&starts, *of) {
                value =
                    self.graph.add_one("_elementwise", RecordedGradient::new(starts), &[value, variable], spec.clone());
            } else if !is_direct {
                value = self.graph.add_one("_elementwise", Expression(Program::new(|[x]| x)), &[value], spec.clone());
            }
            self.graph.outputs[index] = value;
        }
        deliveries
    }
}

/// How the sums of gradients that are added to their targets can be made cheaply.
#[derive(Default)]
struct Deliveries {
    /// The targets' old contents, where nothing else reads them.
    overwritable: FxHashSet<Value>,
    /// The sums that need not wait for the end of the pass, each with the node that it follows.
    early: FxHashMap<usize, usize>,
}

impl Seed {
    fn exact_gradient(&self) -> Option<&NDArray> {
        self.given.as_ref().filter(|given| given.has_spec(self.array.spec()))
    }

    fn start(&self) -> Start {
        Start { head: self.origin.clone(), gradient: self.exact_gradient().and_then(live_origin) }
    }

    /// The given gradient made to fit the head, or ones.
    fn fitted_gradient(&self) -> Result<NDArray> {
        if let Some(exact) = self.exact_gradient() {
            return Ok(exact.clone());
        }
        let spec = self.array.spec();
        let given = self.given.as_ref().map(|given| fitted(given.array()?, &spec.shape)).transpose()?;
        let program = if given.is_some() { Program::new(|[x]| x) } else { Program::new(|[]| 1.0.into()) };
        let gradient = Array::new(spec.clone(), self.array.device())?;
        let context = Mode::current().context(self.array.device());
        dispatch(&Op::internal("_elementwise", Expression(program)), context, given, [gradient.clone()])?;
        Ok(gradient.into())
    }
}

/// A head gradient that can be broadcast or reshaped to its head's shape.
fn fitted(mut given: Array, head: &Shape) -> Result<Array> {
    // MXNet's own tests pass too many rows, of which it reads the first.
    if given.shape().len() == head.len() && given.shape().get(1..) == head.get(1..) {
        given = given.reshaped(head.clone()).unwrap_or(given);
    }
    let shape = given.shape();
    let fits = shape.size() == head.size() || shape.broadcast(head).is_ok_and(|broadcast| broadcast == *head);
    ensure!(fits, "a head gradient has shape {shape}, but its output has shape {head}");
    Ok(given)
}
