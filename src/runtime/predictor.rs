//! A saved model, ready for inference: what the predict API serves.

use std::sync::Arc;

use mxide_graph::{InputKind, Symbol, Topology};
use mxide_tensor::{DType, Device, Result, Shape, Spec, ensure, error};
use rustc_hash::FxHashMap;

use crate::params_file::{self, Semantics};
use crate::{Array, Binding, Executor, Placement, SimpleBind};

struct Model {
    symbol: Symbol,
    /// Shared among predictors, as is what plans pack from them.
    params: FxHashMap<String, Array>,
    device: Device,
}

pub struct Predictor {
    model: Arc<Model>,
    executor: Executor,
}

/// A variable's array, with the values of `source` if they fit. An input gets a copy, since threads set theirs at once.
fn inherit(source: Option<&Array>, spec: Spec, is_input: bool, device: Device) -> Result<Array> {
    let Some(source) = source.filter(|source| source.spec().dtype == spec.dtype) else {
        return Array::new(spec, device);
    };
    let values = match source.shape() {
        shape if *shape == spec.shape => source.clone(),
        shape if shape.size() >= spec.shape.size() => source.reshaped(spec.shape)?,
        _ => return Array::new(spec, device),
    };
    // A view of a part would let the two predictors write over each other's values, as of labels.
    let is_shared = !is_input && values.shape().size() == source.shape().size();
    if is_shared { Ok(values) } else { values.read(|values| Array::copy_of(values, device)) }
}

impl Predictor {
    /// `outputs` names inner layers to give instead of the model's own outputs, unless it is empty.
    pub fn load(
        json: &[u8],
        params: &[u8],
        device: Device,
        outputs: &[&str],
        shapes: FxHashMap<&str, Shape>,
        dtypes: FxHashMap<&str, DType>,
    ) -> Result<Self> {
        let mut symbol = Symbol::from_json(json, false)?;
        if !outputs.is_empty() {
            let internals = symbol.internals()?;
            let names = internals.output_names();
            let find = |layer: &&str| {
                let index = names.iter().position(|name| *name == format!("{layer}_output"));
                internals.output(index.ok_or_else(|| error!("the model has no layer {layer:?}"))?)
            };
            symbol = Symbol::group(&outputs.iter().map(find).collect::<Result<Vec<_>>>()?);
        }
        let (arrays, names) = params_file::from_bytes(params, Semantics::Either)?;
        ensure!(names.len() == arrays.len(), "the parameter file has {} arrays, but no names for them", arrays.len());
        let mut params = FxHashMap::default();
        for (name, array) in names.iter().zip(arrays) {
            let Some(array) = array else { continue };
            // A parameter that stayed on the host would be sent to the GPU on every run.
            let moves = device.is_gpu() && !array.format().is_sparse();
            let array = if moves { array.read(|values| Array::copy_of(values, device))? } else { array };
            params.insert(name.strip_prefix("arg:").or(name.strip_prefix("aux:")).unwrap_or(name).to_owned(), array);
        }
        Self::new(Model { symbol, params, device }.into(), shapes, dtypes, &FxHashMap::default())
    }

    /// `earlier` has the arrays of the predictor that this one is made from.
    fn new(
        model: Arc<Model>,
        shapes: FxHashMap<&str, Shape>,
        dtypes: FxHashMap<&str, DType>,
        earlier: &FxHashMap<&str, &Array>,
    ) -> Result<Self> {
        let topology = Topology::new(&model.symbol)?;
        let mut given = SimpleBind { shapes, dtypes, ..SimpleBind::default() };
        let inputs: Vec<_> = given.shapes.keys().copied().collect();
        for variable in &topology.variables {
            let name = &*variable.name;
            match model.params.get(name) {
                Some(param) => {
                    given.dtypes.insert(name, param.spec().dtype);
                    given.shapes.entry(name).or_insert_with(|| param.shape().clone());
                }
                None => drop(given.dtypes.entry(name).or_insert(DType::F32)),
            }
        }
        let (mut arguments, mut auxiliary) = (Vec::new(), Vec::new());
        for (variable, spec) in topology.variables.iter().zip(given.specs(&topology)?) {
            let name = &*variable.name;
            let source = earlier.get(name).copied().or(model.params.get(name));
            let value = inherit(source, spec, inputs.contains(&name), model.device)?;
            match variable.kind {
                InputKind::Argument => arguments.push(Binding { value, gradient: None }),
                InputKind::Auxiliary => auxiliary.push(value),
            }
        }
        Ok(Self {
            executor: Executor::bind(&model.symbol, Placement::on(model.device), arguments, auxiliary)?,
            model: model.clone(),
        })
    }

    /// Another predictor with inputs of its own in the given shapes. It shares the rest, and so what has been set.
    pub fn with_shapes(&self, shapes: FxHashMap<&str, Shape>) -> Result<Self> {
        let bindings = [InputKind::Argument, InputKind::Auxiliary].map(|kind| self.executor.bindings(kind));
        let arrays: FxHashMap<_, _> =
            bindings.into_iter().flatten().map(|(name, bound)| (name, &bound.value)).collect();
        let dtypes = arrays.iter().map(|(&name, array)| (name, array.spec().dtype)).collect();
        Self::new(self.model.clone(), shapes, dtypes, &arrays)
    }

    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    pub fn input(&self, name: &str) -> Result<Array> {
        let found = self.executor.bindings(InputKind::Argument).find(|argument| argument.0 == name);
        Ok(found.ok_or_else(|| error!("the model has no input {name:?}"))?.1.value.clone())
    }

    pub fn output(&self, index: usize) -> Result<Array> {
        let outputs = self.executor.outputs();
        ensure!(index < outputs.len(), "output {index} is out of range: the model has {}", outputs.len());
        outputs[index].array()
    }
}
