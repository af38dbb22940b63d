//! A symbol bound to arrays.

mod backward;
mod family;
mod forward;
mod placement;
mod simple_bind;

use std::sync::{Arc, Mutex};

use backward::Recording;
use family::{Family, Trace};
use forward::PartialRun;
use mxide_graph::random::Generators;
use mxide_graph::{InputKind, Lru, Symbol, Topology};
use mxide_tensor::{DType, Result, Spec, ensure, error, lock};
pub use placement::Placement;
use rustc_hash::FxHashMap;
pub use simple_bind::SimpleBind;

use crate::compiled::Training;
use crate::schedule::{Grain, Input, LayerTimes, Schedule, Typed};
use crate::{Array, Mode, Monitor, NDArray, Request, available};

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

pub struct Executor {
    symbol: Symbol,
    typed: Arc<Typed>,
    placement: Placement,
    schedules: Lru<Grain, Arc<Schedule>, 2>,
    generators: Generators,
    /// One for each variable.
    bindings: Vec<Binding>,
    outputs: Vec<NDArray>,
    trace: Arc<Mutex<Trace>>,
    family: Arc<Family>,
    monitor: Mutex<Option<Monitor>>,
    partial_run: Mutex<Option<PartialRun>>,
    options: Mutex<Options>,
    layer_times: Mutex<Option<LayerTimes>>,
}

impl Binding {
    fn check(&self, name: &str) -> Result<()> {
        let Some((gradient, _)) = &self.gradient else { return Ok(()) };
        let [value, gradient] = [&self.value, gradient].map(Array::spec);
        ensure!(gradient.shape == value.shape, "argument {name} is {value}, but its gradient array is {gradient}");
        Ok(())
    }

    fn as_input(&self) -> Input {
        let has_sparse_gradient = self.gradient.as_ref().is_some_and(|(gradient, _)| gradient.format().is_sparse());
        Input { spec: self.value.spec().clone(), format: self.value.format(), has_sparse_gradient }
    }
}

impl Executor {
    pub fn bind(symbol: &Symbol, placement: Placement, arguments: Vec<Binding>, auxiliary: Vec<Array>) -> Result<Self> {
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
        Self::new(symbol, placement, bindings)
    }

    fn new(symbol: &Symbol, placement: Placement, bindings: Vec<Binding>) -> Result<Self> {
        let keeps_repeats = std::env::var("MXNET_ELIMINATE_COMMON_EXPR").is_ok_and(|setting| setting == "0");
        let symbol = if keeps_repeats { symbol.clone() } else { symbol.without_common_expressions()? };
        let mut topology = Topology::new(&symbol)?;
        crate::procedure::keep_states(&mut topology)?;
        available(placement.device)?;
        topology.variables.iter().zip(&bindings).try_for_each(|(variable, binding)| binding.check(&variable.name))?;
        let devices = placement.of_nodes(&topology)?;
        let output_devices: Vec<_> =
            topology.outputs.iter().map(|&output| devices[topology.producers[output]]).collect();
        let inputs = bindings.iter().map(Binding::as_input).collect();
        let typed = Arc::new(Typed::new(topology.into(), inputs, Some(devices), Mode::current().numpy)?);

        let variables = typed.topology.variables.iter().map(|variable| variable.value);
        let bound: FxHashMap<_, _> = variables.zip(&bindings).collect();
        let mut outputs = Vec::new();
        for (&output, device) in typed.topology.outputs.iter().zip(output_devices) {
            // As in MXNet, an output that is a variable is that variable's array.
            if let Some(binding) = bound.get(&output) {
                outputs.push(binding.value.clone().into());
                continue;
            }
            // An output whose shape depends on values is empty until the first forward pass.
            let empty = || Spec::new([0], typed.inferred.dtypes[output].unwrap_or(DType::F32));
            let spec = typed.inferred.spec(output).unwrap_or_else(empty);
            outputs.push(Array::with_format(typed.formats[output], spec, device)?.into());
        }
        let executor = Self {
            symbol,
            typed,
            placement,
            schedules: Lru::default(),
            outputs,
            generators: Generators::current(),
            bindings,
            trace: Arc::default(),
            family: Arc::default(),
            monitor: Mutex::default(),
            partial_run: Mutex::default(),
            options: Mutex::default(),
            layer_times: Mutex::default(),
        };
        // Whatever cannot be compiled or differentiated is an error of binding.
        let device = executor.placement.device;
        match executor.schedule(Grain::Segments)?.whole() {
            Some(whole) if executor.has_gradients() => {
                whole.training(device, executor.wanted())?.downcast().map_or(Ok(()), Training::check_gradient)?;
            }
            Some(whole) => drop(whole.inference(device)?),
            None => {}
        }
        Ok(executor)
    }

    fn schedule(&self, grain: Grain) -> Result<Arc<Schedule>> {
        self.schedules.get_or_make(grain, |_| Schedule::new(self.typed.clone(), grain, None).map(Arc::new))
    }

    fn wanted(&self) -> Vec<bool> {
        self.bindings.iter().map(|binding| binding.gradient.is_some()).collect()
    }

    fn has_gradients(&self) -> bool {
        self.bindings.iter().any(|binding| binding.gradient.is_some())
    }

    /// Lets the two use the same memory for their large outputs, and for what a backward pass reads.
    pub fn share_memory_with(&mut self, other: &Self) {
        self.family = other.family.clone();
        let variables = &self.typed.topology.variables;
        let is_variable =
            |output: usize| variables.iter().any(|variable| variable.value == self.typed.topology.outputs[output]);
        let is_bound = |array: &Array| self.values().chain(other.values()).any(|value| value.shares_storage(array));
        for (index, (own, theirs)) in self.outputs.iter().zip(&other.outputs).enumerate() {
            let (Some(needed), Some(lent)) = (own.try_array(), theirs.try_array()) else { continue };
            let is_alike = (lent.format(), lent.device(), lent.spec().dtype)
                == (needed.format(), needed.device(), needed.spec().dtype);
            if is_alike && family::is_shared(&needed) && !is_variable(index) && !is_bound(&lent) {
                lent.reshaped(needed.shape().clone()).into_iter().for_each(|view| own.set_array(view));
            }
        }
    }

    pub fn symbol(&self) -> &Symbol {
        &self.symbol
    }

    pub fn outputs(&self) -> &[NDArray] {
        &self.outputs
    }

    pub fn bindings(&self, kind: InputKind) -> impl Iterator<Item = (&str, &Binding)> {
        let all = self.typed.topology.variables.iter().zip(&self.bindings);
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
        Mode { is_training, is_recording, numpy: self.typed.numpy }
    }

    fn values(&self) -> impl Iterator<Item = Array> {
        self.bindings.iter().map(|binding| binding.value.clone())
    }

    /// The symbol and the memory that it takes. Front ends parse the last lines.
    pub fn describe(&self) -> Result<String> {
        let megabytes = self.schedule(Grain::Segments)?.peak_bytes(self.placement.device, &self.wanted())? >> 20;
        Ok(format!("{}Total {megabytes} MB allocated\nTotal 0 TempSpace resource requested\n", self.symbol.describe()?))
    }
}
