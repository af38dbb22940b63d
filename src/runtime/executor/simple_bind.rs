//! Binding that infers and allocates the arrays itself.

use mxide_graph::{InputKind, Symbol, Topology};
use mxide_tensor::{DType, Device, Result, Shape, Spec, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Binding, Executor};
use crate::{Array, Mode, Request};

/// What is known about a symbol's variables, by name.
#[derive(Default)]
pub struct SimpleBind<'a> {
    pub shapes: FxHashMap<&'a str, Shape>,
    /// A variable whose type follows from none of these is float32.
    pub dtypes: FxHashMap<&'a str, DType>,
    pub requests: FxHashMap<String, Request>,
    /// Devices for the variables with a `ctx_group` attribute.
    pub groups: FxHashMap<&'a str, Device>,
    /// An executor that lends its auxiliary states, and its arguments that are named here.
    pub shared: Option<(&'a Executor, FxHashSet<&'a str>)>,
    /// Arrays that the other arguments reuse if they are large enough. New ones are added.
    pub buffers: Option<FxHashMap<String, Array>>,
}

impl SimpleBind<'_> {
    pub fn bind(&mut self, symbol: &Symbol, device: Device) -> Result<Executor> {
        let topology = Topology::new(symbol)?;
        let specs = self.specs(&topology)?;
        let mut bindings = Vec::new();
        for (variable, spec) in topology.variables.iter().zip(specs) {
            let name = &*variable.name;
            let group = topology.nodes[variable.node].attr("__ctx_group__");
            let device = group.and_then(|group| self.groups.get(&*group).copied()).unwrap_or(device);
            let lender =
                self.shared.as_ref().filter(|(_, names)| variable.kind == InputKind::Auxiliary || names.contains(name));
            let lent = lender.and_then(|(lender, _)| lender.bindings(variable.kind).find(|lent| lent.0 == name));
            let lent = lent.map(|lent| lent.1.clone());
            let is_parameter = lender.is_some() || variable.kind == InputKind::Auxiliary;
            let mut array = |key: String, lent: Option<Array>| match lent {
                Some(lent) if *lent.spec() == spec => Ok(lent),
                Some(lent) => {
                    Err(error!("{name} is {spec}, but the executor that it is shared with has {}", lent.spec()))
                }
                None if is_parameter => Array::new(spec.clone(), device),
                None => reuse(self.buffers.as_mut(), key, &spec, device),
            };
            let value = array(name.into(), lent.as_ref().map(|lent| lent.value.clone()))?;
            let lent_gradient = lent.and_then(|lent| Some(lent.gradient?.0));
            let request = self.requests.get(name).filter(|_| variable.kind == InputKind::Argument);
            let gradient =
                request.map(|&request| array(format!("grad of {name}"), lent_gradient).map(|array| (array, request)));
            bindings.push(Binding { value, gradient: gradient.transpose()? });
        }
        Executor::new(symbol, device, bindings)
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
            let shape = shape
                .ok_or_else(|| error!("the shape of {} cannot be inferred from the shapes given", variable.name))?;
            Ok(Spec::new(shape, dtypes[variable.value].unwrap_or(DType::F32)))
        });
        specs.collect()
    }
}

fn reuse(buffers: Option<&mut FxHashMap<String, Array>>, key: String, spec: &Spec, device: Device) -> Result<Array> {
    let Some(buffers) = buffers else { return Array::new(spec.clone(), device) };
    match buffers.get(&key).filter(|buffer| buffer.spec().dtype == spec.dtype && buffer.spec().bytes() >= spec.bytes())
    {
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
            let resized =
                |old: &Array| if grows { Array::new(spec.clone(), old.device()) } else { old.reshaped(shape.clone()) };
            let gradient = old.gradient.as_ref().map(|(array, request)| resized(array).map(|array| (array, *request)));
            bindings.push(Binding { value: resized(&old.value)?, gradient: gradient.transpose()? });
        }
        let reshaped = Self::new(&self.symbol, device, bindings)?;
        for (new, old) in reshaped.outputs.iter().zip(&self.outputs) {
            if let Ok(shared) = old.array()?.reshaped(new.array()?.shape().clone()) {
                new.set_array(shared);
            }
        }
        Ok(reshaped)
    }
}
