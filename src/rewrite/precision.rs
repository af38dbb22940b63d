//! Automatic mixed precision: casts that run some operators in a 16-bit type, and keep others in f32.

use mxide_graph::{Op, Symbol, Topology};
use mxide_tensor::{DType, Result, ensure};
use rustc_hash::FxHashMap;

use crate::{Draft, NameSet, Node, Port};

pub struct Settings<'a> {
    pub target: DType,
    pub in_target: NameSet<'a>,
    pub in_f32: NameSet<'a>,
    /// The operators whose inputs all take the widest of their types.
    pub in_widest: NameSet<'a>,
    /// An operator, a parameter, and a value of it that calls for f32.
    pub conditions: Vec<[&'a str; 3]>,
    /// The nodes that stay in f32.
    pub excluded: NameSet<'a>,
    /// The variables that are data, with their types.
    pub data: FxHashMap<&'a str, DType>,
    /// The variables that get a `__dtype__`. If there are none, those that have one get it anew.
    pub parameters: NameSet<'a>,
    /// Store parameters in the type that they are used in, and do not cast them on each run.
    pub casts_parameters: bool,
}

pub fn reduce_precision(symbol: &Symbol, settings: &Settings) -> Result<Symbol> {
    let target = settings.target;
    ensure!(matches!(target, DType::F16 | DType::BF16), "the target type must be float16 or bfloat16, but is {target}");
    let draft = Draft::of(symbol)?;
    let variables: NameSet = draft.nodes.iter().filter(|node| node.op.is_none()).map(|node| &*node.name).collect();
    settings.data.keys().try_for_each(|name| {
        ensure!(variables.contains(name), "the symbol has no input {name:?}");
        Ok(())
    })?;
    let (known, casts) = Default::default();
    let mut caster = Caster { settings, draft, known, casts };
    (0..caster.draft.nodes.len()).try_for_each(|node| caster.visit(node))?;
    for output in 0..caster.draft.outputs.len() {
        caster.draft.outputs[output] = caster.cast(caster.draft.outputs[output], DType::F32)?;
    }
    let mut draft = caster.draft;
    draft.sort();
    type_variables(&mut draft, settings)?;
    draft.to_symbol()
}

struct Caster<'a> {
    settings: &'a Settings<'a>,
    draft: Draft,
    /// The values that are certain to be of f32 or of the target type.
    known: FxHashMap<Port, DType>,
    casts: FxHashMap<(Port, DType), Port>,
}

impl Caster<'_> {
    fn cast(&mut self, port: Port, dtype: DType) -> Result<Port> {
        if self.known.get(&port) == Some(&dtype) {
            return Ok(port);
        }
        if let Some(&cast) = self.casts.get(&(port, dtype)) {
            return Ok(cast);
        }
        let name = format!("{}_amp_cast_{dtype}", self.draft.output_name(port));
        let cast = self.draft.add(Node::plain("amp_cast", name, &[("dtype", &dtype)], &[port])?);
        self.casts.insert((port, dtype), cast);
        Ok(cast)
    }

    fn visit(&mut self, index: usize) -> Result<()> {
        let (node, settings) = (self.draft.nodes[index].clone(), self.settings);
        let Some(op) = &node.op else { return Ok(()) };
        let is_in_f32 = settings.in_f32.contains(op.name()) || settings.excluded.contains(&*node.name);
        let holds = |&[name, key, value]: &[&str; 3]| name == op.name() && node.attr(key) == Some(value);
        let mut inputs = node.inputs.clone();
        let outputs = if is_in_f32 {
            self.in_f32(op, &mut inputs, false)?
        } else if settings.in_target.contains(op.name()) {
            self.in_target(op, &mut inputs).map_err(|error| op.blame(error, &node.name))?
        } else if settings.in_widest.contains(op.name()) && !inputs.is_empty() {
            self.in_widest(op, &node.name, &mut inputs)?
        } else if settings.conditions.iter().any(holds) {
            self.in_f32(op, &mut inputs, true)?
        } else {
            self.without_casts(op, &inputs).unwrap_or_default()
        };
        self.draft.nodes[index].inputs = inputs;
        for (output, dtype) in outputs.into_iter().enumerate() {
            if let Some(dtype) = dtype.filter(|&dtype| dtype == DType::F32 || dtype == settings.target) {
                self.known.insert(Port { node: index, index: output }, dtype);
            }
        }
        Ok(())
    }

    /// The outputs' types of an operator that gets its inputs as they are, if they are certain.
    fn without_casts(&self, op: &Op, inputs: &[Port]) -> Option<Types> {
        let first = *self.known.get(inputs.first()?)?;
        let (_, outputs) = dtypes_from_first(op, first).ok()?;
        // Some operators take a mix, so another input that may be of f32 could widen the outputs.
        let widest = |input: &Port| self.known.get(input).copied().or(Some(DType::F32));
        let mut mixed_inputs: Types = inputs.iter().map(widest).collect();
        let mut mixed_outputs = vec![None; op.output_count()];
        let takes_mix = op.infer(&mut mixed_inputs, &mut mixed_outputs, true).is_ok();
        (!takes_mix || mixed_outputs == outputs).then_some(outputs)
    }

    fn in_f32(&mut self, op: &Op, inputs: &mut [Port], casts_variables: bool) -> Result<Types> {
        for (at, input) in inputs.iter_mut().enumerate() {
            if self.draft.nodes[input.node].op.is_some() || (casts_variables && !op.mutated().contains(&at)) {
                *input = self.cast(*input, DType::F32)?;
            }
        }
        Ok(vec![Some(DType::F32); op.output_count()])
    }

    fn in_target(&mut self, op: &Op, inputs: &mut [Port]) -> Result<Types> {
        let Settings { target, casts_parameters, ref data, .. } = *self.settings;
        let (wanted, outputs) = dtypes_from_first(op, target)?;
        for (at, (input, wanted)) in inputs.iter_mut().zip(wanted).enumerate() {
            let source = &self.draft.nodes[input.node];
            let is_stored_so = casts_parameters && source.op.is_none() && !data.contains_key(&*source.name);
            if !is_stored_so && !op.mutated().contains(&at) && wanted.is_none_or(|wanted| wanted == target) {
                *input = self.cast(*input, target)?;
            }
        }
        Ok(outputs)
    }

    fn in_widest(&mut self, op: &Op, name: &str, inputs: &mut [Port]) -> Result<Types> {
        ensure!(op.mutated().is_empty(), "operator {} ({name}) writes to an input, which cannot be cast", op.name());
        let Some(dtypes) = inputs.iter().map(|input| self.known.get(input)).collect::<Option<Vec<_>>>() else {
            let name = format!("{name}_amp_multicast");
            let node =
                self.draft.add(Node::plain("amp_multicast", name, &[("num_outputs", &inputs.len())], inputs)?).node;
            inputs.iter_mut().enumerate().for_each(|(index, input)| *input = Port { node, index });
            return Ok(Types::new());
        };
        let widest = if dtypes.contains(&&DType::F32) { DType::F32 } else { self.settings.target };
        for input in inputs {
            *input = self.cast(*input, widest)?;
        }
        Ok(vec![Some(widest); op.output_count()])
    }
}

type Types = Vec<Option<DType>>;

/// What follows for an operator's inputs and outputs from its first input's type.
fn dtypes_from_first(op: &Op, dtype: DType) -> Result<(Types, Types)> {
    let mut inputs: Types = (0..op.input_count()).map(|input| (input == 0).then_some(dtype)).collect();
    let mut outputs = vec![None; op.output_count()];
    op.infer(&mut inputs, &mut outputs, true).map(|()| (inputs, outputs))
}

/// The type that all readers of a variable would cast it to.
fn type_of_casts(draft: &Draft, readers: &[Option<usize>], target: DType) -> Option<DType> {
    let mut wanted = readers.iter().flatten().map(|&reader| &draft.nodes[reader]).filter_map(|reader| {
        let reads_only_variables = reader.inputs.iter().all(|input| draft.nodes[input.node].op.is_none());
        match reader.op_name() {
            "amp_cast" => DType::ALL.into_iter().find(|dtype| reader.attr("dtype") == Some(dtype.name())),
            "amp_multicast" if reads_only_variables => Some(target),
            _ => None,
        }
    });
    wanted.next().filter(|&first| wanted.all(|other| other == first))
}

fn type_variables(draft: &mut Draft, settings: &Settings) -> Result<()> {
    let (topology, readers) = (Topology::new(&draft.to_symbol()?)?, draft.readers());
    let mut dtypes = vec![None; topology.value_count()];
    topology.variables.iter().for_each(|variable| dtypes[variable.value] = settings.data.get(&*variable.name).copied());
    let dtypes = topology.infer(dtypes, true)?;
    for variable in &topology.variables {
        let of_casts =
            || type_of_casts(draft, &readers[variable.node], settings.target).filter(|_| settings.casts_parameters);
        let dtype = dtypes[variable.value].or_else(of_casts).unwrap_or(DType::F32);
        let node = &mut draft.nodes[variable.node];
        let is_renewed = settings.parameters.is_empty() && node.attr("__dtype__").is_some();
        if is_renewed || settings.parameters.contains(&*node.name) {
            node.set_attrs(&[("__dtype__", &dtype.code())])?;
        }
    }
    Ok(())
}
