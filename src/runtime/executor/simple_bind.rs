//! Binding that infers and allocates the arrays itself.

use mxide_graph::{Graph, InputKind, Symbol, Topology};
use mxide_tensor::{DType, Device, Format, Result, Shape, Spec, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Binding, Executor};
use crate::{Array, Mode, Request, sparse};

/// What is known about a symbol's variables, by name.
#[derive(Default)]
pub struct SimpleBind<'a> {
    pub shapes: FxHashMap<&'a str, Shape>,
    /// A variable whose type follows from none of these is float32.
    pub dtypes: FxHashMap<&'a str, DType>,
    /// A variable that is not here has the format of its `__storage_type__` attribute, or is dense.
    pub formats: FxHashMap<&'a str, Format>,
    pub requests: FxHashMap<String, Request>,
    /// Devices for the variables with a `ctx_group` attribute.
    pub groups: FxHashMap<&'a str, Device>,
    /// The arguments that are a model's parameters.
    pub parameters: FxHashSet<&'a str>,
    /// An executor that lends its parameters and its auxiliary states.
    pub lender: Option<&'a Executor>,
    /// Arrays that the other arguments reuse if they are large enough. New ones are added.
    pub buffers: Option<FxHashMap<String, Array>>,
}

impl SimpleBind<'_> {
    pub fn bind(&mut self, symbol: &Symbol, device: Device) -> Result<Executor> {
        let topology = Topology::new(symbol)?;
        let specs = self.specs(&topology)?;
        let formats = self.formats(&topology, &specs)?;
        let lender = self.lender.iter().flat_map(|lender| lender.topology.variables.iter().zip(&lender.bindings));
        // Of variables with one name, the first lends.
        let lender: Vec<_> = lender.collect();
        let offered: FxHashMap<_, _> = lender.into_iter().rev().map(|offer| (&*offer.0.name, offer)).collect();
        let mut bindings = Vec::new();
        for ((variable, spec), (format, gradient_format)) in topology.variables.iter().zip(specs).zip(formats) {
            let name = &*variable.name;
            let group = topology.nodes[variable.node].attr("__ctx_group__");
            let device = group.and_then(|group| self.groups.get(&*group).copied()).unwrap_or(device);
            let is_parameter = variable.kind == InputKind::Auxiliary || self.parameters.contains(name);
            let lent = offered.get(name).filter(|(theirs, _)| is_parameter && theirs.kind == variable.kind);
            let lent = lent.map(|lent| lent.1.clone());
            let mut array = |key: String, lent: Option<Array>, format: Format| match lent {
                Some(lent) if *lent.spec() == spec => Ok(lent),
                Some(lent) => {
                    Err(error!("{name} is {spec}, but the executor that it is shared with has {}", lent.spec()))
                }
                None if is_parameter || format.is_sparse() => Array::with_format(format, spec.clone(), device),
                None => reuse(self.buffers.as_mut(), key, &spec, device),
            };
            let value = array(name.into(), lent.as_ref().map(|lent| lent.value.clone()), format)?;
            let lent_gradient = lent.and_then(|lent| Some(lent.gradient?.0));
            let request = self.requests.get(name).filter(|_| variable.kind == InputKind::Argument);
            let gradient = request.map(|&request| {
                array(format!("grad of {name}"), lent_gradient, gradient_format).map(|array| (array, request))
            });
            bindings.push(Binding { value, gradient: gradient.transpose()? });
        }
        let mut executor = Executor::new(symbol, device, bindings)?;
        if let Some(lender) = self.lender {
            executor.share_memory_with(lender);
        }
        Ok(executor)
    }

    /// The format of each variable, and of its gradient.
    fn formats(&self, topology: &Topology, specs: &[Spec]) -> Result<Vec<(Format, Format)>> {
        let formats = topology.variables.iter().map(|variable| {
            let code = topology.nodes[variable.node].attr("__storage_type__").and_then(|code| code.parse().ok());
            let declared = code.filter(|&code| code >= 0).map_or(Ok(Format::Dense), Format::from_code);
            self.formats.get(&*variable.name).copied().map_or(declared, Ok)
        });
        let formats: Vec<_> = formats.collect::<Result<_>>()?;
        let wanted = topology
            .variables
            .iter()
            .map(|variable| variable.kind == InputKind::Argument && self.requests.contains_key(&*variable.name));
        let wanted: Vec<_> = wanted.collect();
        let may_be_sparse = formats.iter().any(|format| format.is_sparse())
            || topology
                .nodes
                .iter()
                .flat_map(|node| &node.op)
                .any(|op| op.traits().makes_sparse || op.traits().has_sparse_gradient);
        let numpy = Mode::current().numpy;
        let graph = match may_be_sparse && wanted.contains(&true) {
            true => Graph::from_topology(topology, &topology.infer_specs(specs, numpy)?, numpy)?,
            false => None,
        };
        let gradients = graph.map(|graph| sparse::gradient_formats(graph, &formats, &wanted)).transpose()?;
        Ok(formats.into_iter().zip(gradients.into_iter().flatten().chain(std::iter::repeat(Format::Dense))).collect())
    }

    /// The spec of each variable.
    pub fn specs(&self, topology: &Topology) -> Result<Vec<Spec>> {
        let shapes =
            topology.infer_shapes(|variable| self.shapes.get(&*variable.name).cloned(), Mode::current().numpy)?;
        let mut dtypes = topology.infer_dtypes(|variable| self.dtypes.get(&*variable.name).copied())?;
        // The first open type is usually the data's, which settles all the others.
        for count in [1, usize::MAX] {
            let open: Vec<_> =
                topology.variables.iter().filter(|variable| dtypes[variable.value].is_none()).take(count).collect();
            open.iter().for_each(|variable| dtypes[variable.value] = Some(DType::F32));
            dtypes = if open.is_empty() { dtypes } else { topology.infer(dtypes, true)? };
        }
        let specs = topology.variables.iter().map(|variable| {
            let shape = shapes[variable.value].clone().filter(Shape::is_known);
            let shape = shape.ok_or_else(|| {
                let strays = topology.note_on_stray_names(self.shapes.keys().map(|name| &**name));
                error!("the shape of {} cannot be inferred from the shapes given{strays}", variable.name)
            })?;
            Ok(Spec::new(shape, dtypes[variable.value].unwrap_or(DType::F32)))
        });
        specs.collect()
    }
}

fn reuse(buffers: Option<&mut FxHashMap<String, Array>>, key: String, spec: &Spec, device: Device) -> Result<Array> {
    let Some(buffers) = buffers else { return Array::new(spec.clone(), device) };
    match buffers.get(&key).filter(|buffer| {
        !buffer.format().is_sparse() && buffer.spec().dtype == spec.dtype && buffer.spec().bytes() >= spec.bytes()
    }) {
        Some(buffer) => buffer.reshaped(spec.shape.clone()),
        None => Array::new(spec.clone(), device).inspect(|array| _ = buffers.insert(key, array.clone())),
    }
}

impl Executor {
    /// An executor for other input shapes, which shares this one's arrays where they are large enough.
    pub fn reshape(
        &self,
        shapes: FxHashMap<&str, Shape>,
        device: Device,
        may_change_others: bool,
        may_grow: bool,
    ) -> Result<Self> {
        let topology = Topology::new(&self.symbol)?;
        let names = topology.variables.iter().map(|variable| &*variable.name);
        let dtypes = names.zip(&self.bindings).map(|(name, binding)| (name, binding.value.spec().dtype)).collect();
        let given = SimpleBind { shapes, dtypes, ..SimpleBind::default() };
        let mut bindings = Vec::new();
        for ((variable, old), spec) in topology.variables.iter().zip(&self.bindings).zip(given.specs(&topology)?) {
            let (name, old_shape, shape) = (&*variable.name, old.value.shape(), &spec.shape);
            let may_change = may_change_others || given.shapes.contains_key(name);
            ensure!(
                may_change || old_shape == shape,
                "{name} would change from {old_shape} to {shape}; set partial_shaping to allow that"
            );
            let grows = shape.size() > old_shape.size();
            ensure!(
                may_grow || !grows,
                "{name} would grow from {old_shape} to {shape}; set allow_up_sizing to allow that"
            );
            let resized = |old: &Array| match grows || (old.format().is_sparse() && old_shape != shape) {
                true => Array::with_format(old.format(), spec.clone(), old.device()),
                false => old.reshaped(shape.clone()),
            };
            let gradient = old.gradient.as_ref().map(|(array, request)| resized(array).map(|array| (array, *request)));
            bindings.push(Binding { value: resized(&old.value)?, gradient: gradient.transpose()? });
        }
        let mut reshaped = Self::new(&self.symbol, device, bindings)?;
        reshaped.share_memory_with(self);
        for (new, old) in reshaped.outputs.iter().zip(&self.outputs) {
            if let Ok(shared) = old.array()?.reshaped(new.array()?.shape().clone()) {
                new.set_array(shared);
            }
        }
        Ok(reshaped)
    }
}
