//! Binding that infers and allocates the arrays itself.

use mxide_graph::{InputKind, Symbol, Topology, Variable};
use mxide_tensor::{DType, Device, Format, Result, Shape, Spec, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Binding, Executor, Placement};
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

struct Formats {
    value: Format,
    gradient: Format,
}

impl<'a> SimpleBind<'a> {
    pub fn bind(&mut self, symbol: &Symbol, device: Device) -> Result<Executor> {
        let topology = Topology::new(symbol)?;
        let specs = self.specs(&topology)?;
        let formats = self.formats(&topology, &specs)?;
        let placement = Placement::with_groups(device, &self.groups);
        let offered = self.offered();
        let mut bindings = Vec::new();
        for ((variable, spec), formats) in topology.variables.iter().zip(specs).zip(formats) {
            let name = &*variable.name;
            let is_parameter = variable.kind == InputKind::Auxiliary || self.parameters.contains(name);
            let lent = offered.get(&(name, variable.kind)).filter(|_| is_parameter);
            // Front ends set parameters through the lender alone, so this one would stay zeros.
            let is_stranded = is_parameter && self.lender.is_some() && lent.is_none();
            ensure!(!is_stranded, "{name} is to be shared with an executor that does not have it");
            let request = self.request_for(variable);
            let mut supply = Supply {
                name,
                spec,
                device: placement.of_group(&topology, variable.node).unwrap_or(device),
                buffers: self.buffers.as_mut().filter(|_| !is_parameter),
            };
            let value = supply.array(name.into(), lent.map(|lent| &lent.value), formats.value)?;
            let mut gradient = None;
            if let Some(request) = request {
                let lent = lent.and_then(|lent| lent.gradient.as_ref()).map(|(array, _)| array);
                gradient = Some((supply.array(format!("grad of {name}"), lent, formats.gradient)?, request));
            }
            bindings.push(Binding { value, gradient });
        }
        let mut executor = Executor::new(symbol, placement, bindings)?;
        if let Some(lender) = self.lender {
            executor.share_memory_with(lender);
        }
        Ok(executor)
    }

    /// The lender's arrays. Of variables with one name, the first lends.
    fn offered(&self) -> FxHashMap<(&'a str, InputKind), &'a Binding> {
        let Some(lender) = self.lender else { return FxHashMap::default() };
        let variables = lender.typed.topology.variables.iter().zip(&lender.bindings);
        variables.rev().map(|(variable, binding)| ((&*variable.name, variable.kind), binding)).collect()
    }

    fn request_for(&self, variable: &Variable) -> Option<Request> {
        self.requests.get(&*variable.name).copied().filter(|_| variable.kind == InputKind::Argument)
    }

    fn formats(&self, topology: &Topology, specs: &[Spec]) -> Result<Vec<Formats>> {
        let format = |variable: &Variable| {
            let code = topology.nodes[variable.node].attr("__storage_type__").and_then(|code| code.parse().ok());
            let declared = code.filter(|&code| code >= 0).map_or(Ok(Format::Dense), Format::from_code);
            self.formats.get(&*variable.name).copied().map_or(declared, Ok)
        };
        let values: Vec<_> = topology.variables.iter().map(format).collect::<Result<_>>()?;
        let wanted: Vec<_> = topology.variables.iter().map(|variable| self.request_for(variable).is_some()).collect();

        // Finding the gradients' formats takes a whole gradient pass, so it is done only where one might be sparse.
        let mut traits = topology.nodes.iter().flat_map(|node| &node.op).map(|op| op.traits());
        let may_be_sparse = values.iter().any(|format| format.is_sparse())
            || traits.any(|traits| traits.makes_sparse || traits.has_sparse_gradient);
        let mut gradients = vec![Format::Dense; values.len()];
        if may_be_sparse && wanted.contains(&true) {
            let numpy = Mode::current().numpy;
            gradients =
                sparse::gradient_formats(topology, &topology.infer_specs(specs, numpy)?, &values, &wanted, numpy)?;
        }
        Ok(values.into_iter().zip(gradients).map(|(value, gradient)| Formats { value, gradient }).collect())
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

/// Finds the arrays for one variable: lent, reused or new.
struct Supply<'a> {
    name: &'a str,
    spec: Spec,
    device: Device,
    buffers: Option<&'a mut FxHashMap<String, Array>>,
}

impl Supply<'_> {
    /// `key` is the array's name among the buffers.
    fn array(&mut self, key: String, lent: Option<&Array>, format: Format) -> Result<Array> {
        let Self { name, spec, device, .. } = &*self;
        if let Some(lent) = lent {
            let theirs = lent.spec();
            ensure!(theirs == spec, "{name} is {spec}, but the executor that it is shared with has {theirs}");
            return Ok(lent.clone());
        }
        let can_hold = |buffer: &&Array| {
            !buffer.format().is_sparse() && buffer.spec().dtype == spec.dtype && buffer.spec().bytes() >= spec.bytes()
        };
        let reusable = self.buffers.as_ref().and_then(|buffers| buffers.get(&key)).filter(can_hold);
        if let Some(buffer) = reusable.filter(|_| !format.is_sparse()) {
            return buffer.reshaped(spec.shape.clone());
        }
        let array = Array::with_format(format, spec.clone(), *device)?;
        if let Some(buffers) = self.buffers.as_mut().filter(|_| !format.is_sparse()) {
            buffers.insert(key, array.clone());
        }
        Ok(array)
    }
}

impl Executor {
    /// An executor for other input shapes, which shares this one's arrays where they are large enough.
    pub fn reshape(
        &self,
        shapes: FxHashMap<&str, Shape>,
        placement: Placement,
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
        let mut reshaped = Self::new(&self.symbol, placement, bindings)?;
        reshaped.share_memory_with(self);
        for (new, old) in reshaped.outputs.iter().zip(&self.outputs) {
            if let Ok(shared) = old.array()?.reshaped(new.array()?.shape().clone()) {
                new.set_array(shared);
            }
        }
        Ok(reshaped)
    }
}
