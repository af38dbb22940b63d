//! A symbol bound to arrays.

mod backward;
mod simple_bind;

use std::sync::{Arc, Mutex};

use backward::{Recording, backward_of};
use mxide_graph::{Graph, Inferred, InputKind, Op, Symbol, Topology};
use mxide_tensor::{DType, Device, Format, Result, Spec, ensure, error, lock};
pub use simple_bind::SimpleBind;

use crate::available;
use crate::compiled::Training;
use crate::interpret::{Interpreter, LayerTimes};
use crate::{Array, Compiled, Mode, Monitor, NDArray, Plan, Request, autograd, dispatch, invoke_by_name, sparse};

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
}

pub struct Executor {
    symbol: Symbol,
    topology: Topology,
    inferred: Inferred,
    /// `None` if some shape depends on values, an operator is a procedure, or an array is sparse.
    compiled: Option<Compiled>,
    device: Device,
    numpy: bool,
    /// One for each variable.
    bindings: Vec<Binding>,
    outputs: Vec<NDArray>,
    trace: Mutex<Trace>,
    monitor: Mutex<Option<Monitor>>,
    partial_run: Mutex<Option<Interpreter>>,
    options: Mutex<Options>,
    layer_times: Mutex<Option<LayerTimes>>,
}

fn wanted(bindings: &[Binding]) -> Vec<bool> {
    bindings.iter().map(|binding| binding.gradient.is_some()).collect()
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
        if let Some(compiled) = compiled.as_ref().filter(|_| bindings.iter().any(|binding| binding.gradient.is_some()))
        {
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
            bindings,
            trace: Mutex::default(),
            monitor: Mutex::default(),
            partial_run: Mutex::default(),
            options: Mutex::default(),
            layer_times: Mutex::default(),
        })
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

    pub fn forward(&self, is_train: bool) -> Result<()> {
        self.run_forward(is_train, is_train)?;
        self.finish(self.outputs.iter().filter_map(NDArray::try_array))
    }

    fn run_forward(&self, is_train: bool, keeps_trace: bool) -> Result<Trace> {
        *lock(&self.trace) = Trace::Nothing;
        let (monitor, options) = (lock(&self.monitor).clone(), *lock(&self.options));
        let is_planned = monitor.is_none() && !options.is_unfused && !options.times_layers;
        let trace = match self.compiled.as_ref().filter(|_| is_planned) {
            Some(compiled) if keeps_trace => {
                Trace::Saved(self.run_plan(&compiled.training(&wanted(&self.bindings))?, is_train)?)
            }
            Some(compiled) => self.run_plan(&compiled.inference(self.device)?, false).map(|_| Trace::Nothing)?,
            None => {
                let inputs = self.inputs();
                let (mut interpreter, mode) =
                    (Interpreter::new(&self.topology, inputs.clone()), self.mode(is_train, keeps_trace));
                interpreter.times = options.times_layers.then(Vec::new);
                interpreter.run_to(usize::MAX, &self.topology, &self.inferred, mode, monitor.as_ref())?;
                *lock(&self.layer_times) = interpreter.times.take();
                let outputs = self.publish(&interpreter)?;
                let variables = inputs.into_iter().filter(autograd::needs_gradient).collect();
                let recording = Recording { outputs, variables, monitor, visits: interpreter.into_visits() };
                if keeps_trace { Trace::Recorded(recording.into()) } else { Trace::Nothing }
            }
        };
        *lock(&self.trace) = trace.clone();
        Ok(trace)
    }

    /// Returns all of the plan's outputs, of which the first are the executor's.
    fn run_plan(&self, plan: &Op, is_train: bool) -> Result<Vec<Array>> {
        let mut outputs: Vec<_> = self.outputs.iter().map(NDArray::array).collect::<Result<_>>()?;
        if let Some(graph) = plan.downcast::<Training>().map(|training| training.forward().graph()) {
            for &hidden in &graph.outputs[self.outputs.len()..] {
                outputs.push(Array::new(graph.spec(hidden).clone(), self.device)?);
            }
        }
        let targets = outputs.iter().map(|output| (output.clone(), Request::Write));
        dispatch(plan, self.mode(is_train, false).context(self.device), self.values(), targets)?;
        Ok(outputs)
    }

    /// The bound arrays, with their gradients attached.
    fn inputs(&self) -> Vec<NDArray> {
        let inputs = self.bindings.iter().map(|Binding { value, gradient }| {
            let input = NDArray::from(value.clone());
            if let Some((gradient, request)) = gradient {
                autograd::attach_gradient(&input, gradient.clone().into(), Some(*request));
            }
            input
        });
        inputs.collect()
    }

    /// Puts a finished interpreter's results in the output arrays, and returns them.
    fn publish(&self, interpreter: &Interpreter) -> Result<Vec<NDArray>> {
        let results = interpreter.outputs(&self.topology);
        for ((result, output), &value) in results.iter().zip(&self.outputs).zip(&self.topology.outputs) {
            match self.inferred.spec(value) {
                Some(_) => drop(invoke_by_name("_copy", &[], &[result], &[output])?),
                None => output.set_array(result.array()?),
            }
        }
        Ok(results)
    }

    /// Runs an inference pass up to and including a node, and returns how many nodes are left.
    pub fn partial_forward(&self, node: usize) -> Result<usize> {
        let resumed = lock(&self.partial_run).take().filter(|run| run.next_node() <= node);
        let (mut run, monitor) =
            (resumed.unwrap_or_else(|| Interpreter::new(&self.topology, self.inputs())), lock(&self.monitor).clone());
        run.run_to(node.saturating_add(1), &self.topology, &self.inferred, self.mode(false, false), monitor.as_ref())?;
        let left = self.topology.nodes.len() - run.next_node();
        if left == 0 {
            self.publish(&run)?;
        } else {
            *lock(&self.partial_run) = Some(run);
        }
        Ok(left)
    }

    /// The symbol and the memory that it takes. Front ends parse the last lines.
    pub fn describe(&self) -> Result<String> {
        let bytes_of = |plan: &Plan| {
            plan.workspace_bytes() + plan.graph().specs(&plan.graph().outputs).iter().map(Spec::bytes).sum::<usize>()
        };
        let bytes = match &self.compiled {
            Some(compiled) if wanted(&self.bindings).contains(&true) => compiled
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
