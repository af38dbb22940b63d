//! A symbol bound to arrays.

mod backward;
mod forward;
mod simple_bind;

use std::sync::{Arc, Mutex, Weak};

use backward::{Recording, backward_of};
use mxide_graph::random::Generators;
use mxide_graph::{Graph, Inferred, InputKind, Symbol, Topology};
use mxide_tensor::{DType, Device, Format, Result, Spec, ensure, error, lock};
pub use simple_bind::SimpleBind;

use crate::available;
use crate::compiled::Training;
use crate::interpret::{Interpreter, LayerTimes};
use crate::snapshot::Snapshot;
use crate::{Array, Compiled, Mode, Monitor, NDArray, Plan, Request, sparse};

/// The arrays of one variable.
#[derive(Clone)]
pub struct Binding {
    pub value: Array,
    pub gradient: Option<(Array, Request)>,
}

/// Ways of running that help to find a fault or a slow layer.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub is_unfused: bool,
    pub is_synchronous: bool,
    pub times_layers: bool,
}

/// What the last forward pass left for a backward pass.
#[derive(Clone, Default)]
enum Trace {
    #[default]
    Nothing,
    /// All outputs of the training plan.
    Saved(Vec<Array>),
    Recorded(Arc<Recording>),
    /// What an inference plan read. That plan keeps nothing, so a backward pass first computes again what it needs.
    Inputs(Snapshot),
    /// It had been differentiated, and gave way to a relative's forward pass.
    Displaced,
}

/// Executors that were bound to share memory, as a module's buckets are. A pass that has been differentiated stays only
/// for a second backward pass, so the next forward pass of any of them takes its memory.
#[derive(Default)]
struct Family {
    differentiated: Mutex<Vec<Weak<Mutex<Trace>>>>,
}

impl Family {
    fn note_differentiated(&self, trace: &Arc<Mutex<Trace>>) {
        let mut traces = lock(&self.differentiated);
        if !traces.iter().any(|known| known.as_ptr() == Arc::as_ptr(trace)) {
            traces.push(Arc::downgrade(trace));
        }
    }

    fn make_room_for(&self, own: &Arc<Mutex<Trace>>) {
        let traces = std::mem::take(&mut *lock(&self.differentiated));
        let others = traces.iter().filter_map(Weak::upgrade).filter(|trace| !Arc::ptr_eq(trace, own));
        others.for_each(|trace| *lock(&trace) = Trace::Displaced);
    }
}

pub struct Executor {
    symbol: Symbol,
    topology: Topology,
    inferred: Inferred,
    /// `None` if some shape depends on values, an operator is a procedure, or an array is sparse.
    compiled: Option<Compiled>,
    device: Device,
    numpy: bool,
    generators: Generators,
    /// One for each variable.
    bindings: Vec<Binding>,
    outputs: Vec<NDArray>,
    trace: Arc<Mutex<Trace>>,
    family: Arc<Family>,
    monitor: Mutex<Option<Monitor>>,
    partial_run: Mutex<Option<Interpreter>>,
    options: Mutex<Options>,
    layer_times: Mutex<Option<LayerTimes>>,
}

fn wanted(bindings: &[Binding]) -> Vec<bool> {
    bindings.iter().map(|binding| binding.gradient.is_some()).collect()
}

fn has_gradients(bindings: &[Binding]) -> bool {
    bindings.iter().any(|binding| binding.gradient.is_some())
}

impl Executor {
    pub fn bind(symbol: &Symbol, device: Device, arguments: Vec<Binding>, auxiliary: Vec<Array>) -> Result<Self> {
        let topology = Topology::new(symbol)?;
        for (kind, noun, given) in [
            (InputKind::Argument, "arguments", arguments.len()),
            (InputKind::Auxiliary, "auxiliary states", auxiliary.len()),
        ] {
            let count = topology.variables_of(kind).count();
            ensure!(count == given, "the symbol has {count} {noun}, but {given} were given");
        }
        let (mut arguments, mut auxiliary) = (arguments.into_iter(), auxiliary.into_iter());
        let bindings = topology.variables.iter().filter_map(|variable| match variable.kind {
            InputKind::Argument => arguments.next(),
            InputKind::Auxiliary => auxiliary.next().map(|value| Binding { value, gradient: None }),
        });
        let bindings = bindings.collect();
        Self::new(symbol, device, bindings)
    }

    fn new(symbol: &Symbol, device: Device, bindings: Vec<Binding>) -> Result<Self> {
        let keeps_repeats = std::env::var("MXNET_ELIMINATE_COMMON_EXPR").is_ok_and(|setting| setting == "0");
        let symbol = if keeps_repeats { symbol.clone() } else { symbol.without_common_expressions()? };
        let mut topology = Topology::new(&symbol)?;
        crate::procedure::keep_states(&mut topology)?;
        let (device, numpy) = (available(device)?, Mode::current().numpy);
        for (variable, Binding { value, gradient }) in topology.variables.iter().zip(&bindings) {
            if let Some((gradient, _)) = gradient {
                let (name, value, gradient) = (&variable.name, value.spec(), gradient.spec());
                ensure!(
                    gradient.shape == value.shape,
                    "argument {name} is {value}, but its gradient array is {gradient}"
                );
            }
        }
        let specs: Vec<_> = bindings.iter().map(|binding| binding.value.spec().clone()).collect();
        let inferred = topology.infer_specs(&specs, numpy)?;
        let formats: Vec<_> = bindings.iter().map(|binding| binding.value.format()).collect();
        let formats = sparse::value_formats(&topology, &inferred, &formats)?;
        let gradients = bindings.iter().flat_map(|binding| &binding.gradient).map(|gradient| gradient.0.format());
        let is_dense = !formats.iter().copied().chain(gradients).any(Format::is_sparse);
        let graph = if is_dense { Graph::from_topology(&topology, &inferred, numpy)? } else { None };
        let compiled = graph.map(|graph| Compiled::new(graph, None));
        if let Some(compiled) = compiled.as_ref().filter(|_| has_gradients(&bindings)) {
            backward_of(&compiled.training(&wanted(&bindings))?)?;
        }
        // An output whose shape depends on values is empty until the first forward pass.
        let empty = |output: usize| Spec::new([0], inferred.dtypes[output].unwrap_or(DType::F32));
        let allocate = |&output: &usize| {
            let spec = inferred.spec(output).unwrap_or_else(|| empty(output));
            Array::with_format(formats[output], spec, device).map(NDArray::from)
        };
        Ok(Self {
            symbol,
            outputs: topology.outputs.iter().map(allocate).collect::<Result<_>>()?,
            topology,
            inferred,
            compiled,
            device,
            numpy,
            generators: Generators::current(),
            bindings,
            trace: Arc::default(),
            family: Arc::default(),
            monitor: Mutex::default(),
            partial_run: Mutex::default(),
            options: Mutex::default(),
            layer_times: Mutex::default(),
        })
    }

    /// Lets the two use the same memory for what a backward pass reads.
    pub fn share_memory_with(&mut self, other: &Self) {
        self.family = other.family.clone();
    }

    pub fn symbol(&self) -> &Symbol {
        &self.symbol
    }

    pub fn outputs(&self) -> &[NDArray] {
        &self.outputs
    }

    pub fn bindings(&self, kind: InputKind) -> impl Iterator<Item = (&str, &Binding)> {
        let all = self.topology.variables.iter().zip(&self.bindings);
        all.filter(move |(variable, _)| variable.kind == kind).map(|(variable, binding)| (&*variable.name, binding))
    }

    pub fn set_monitor(&self, monitor: Option<Monitor>) {
        *lock(&self.monitor) = monitor;
    }

    pub fn set_options(&self, options: Options) {
        *lock(&self.options) = options;
    }

    pub fn layer_times(&self) -> Result<LayerTimes> {
        lock(&self.layer_times).clone().ok_or_else(|| error!("no forward pass has been timed"))
    }

    /// Waits for the results of a pass, if the options say so.
    fn finish(&self, results: impl Iterator<Item = Array>) -> Result<()> {
        let is_synchronous = lock(&self.options).is_synchronous;
        results.take_while(|_| is_synchronous).try_for_each(|result| result.wait_to_read())
    }

    fn mode(&self, is_training: bool, is_recording: bool) -> Mode {
        Mode { is_training, is_recording, numpy: self.numpy }
    }

    fn values(&self) -> impl Iterator<Item = Array> {
        self.bindings.iter().map(|binding| binding.value.clone())
    }

    /// The symbol and the memory that it takes. Front ends parse the last lines.
    pub fn describe(&self) -> Result<String> {
        let bytes_of = |plan: &Plan| {
            plan.workspace_bytes() + plan.graph().specs(&plan.graph().outputs).iter().map(Spec::bytes).sum::<usize>()
        };
        let bytes = match &self.compiled {
            Some(compiled) if has_gradients(&self.bindings) => compiled
                .training(&wanted(&self.bindings))?
                .downcast::<Training>()
                .map(|training| bytes_of(training.forward())),
            Some(compiled) => compiled.inference(self.device)?.downcast().map(bytes_of),
            None => None,
        };
        let megabytes = bytes.unwrap_or(0) >> 20;
        Ok(format!("{}Total {megabytes} MB allocated\nTotal 0 TempSpace resource requested\n", self.symbol.describe()?))
    }
}
