//! Turns float layers into 8-bit ones, with conversions where the two kinds meet.

mod choice;

use choice::{Form, Output, Recipe, choose};
use mxide_graph::Symbol;
use mxide_tensor::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::{Draft, NameSet, Node, Port};

/// What the names of quantized layers start with. Calibration tables use the float layers' names.
const PREFIX: &str = "quantized_";

pub struct Settings<'a> {
    pub excluded_nodes: NameSet<'a>,
    pub excluded_operators: NameSet<'a>,
    /// The variables that the front end quantizes beforehand.
    pub offline: NameSet<'a>,
    /// `int8`, `uint8` or `auto`.
    pub dtype: &'a str,
    /// Quantize light layers only where that saves conversions.
    pub is_smart: bool,
    pub is_channel_wise: bool,
    pub is_for_gpu: bool,
}

/// Returns the new symbol, and the names of the float outputs whose ranges would calibrate it.
pub fn quantize(symbol: &Symbol, settings: &Settings) -> Result<(Symbol, Vec<String>)> {
    let dtype = settings.dtype;
    ensure!(["int8", "uint8", "auto"].contains(&dtype), "the type must be int8, uint8 or auto, but is {dtype:?}");
    ensure!(!(settings.is_for_gpu && settings.is_channel_wise), "channel-wise quantization is only for the CPU");
    let old = Draft::of(symbol)?;
    let (new, reals, levels, to_calibrate) = Default::default();
    let mut builder = Builder { old: &old, settings, new, reals, levels, to_calibrate };
    for (index, recipe) in choose(&old, settings)?.into_iter().enumerate() {
        match recipe {
            Some(recipe) => builder.add_quantized(index, recipe)?,
            None => builder.add_float(index)?,
        }
    }
    builder.new.outputs = old.outputs.iter().map(|&output| builder.real(output)).collect::<Result<_>>()?;
    Ok((builder.new.to_symbol()?, builder.to_calibrate))
}

/// Bytes, and the two ends of their range.
type QuantizedPorts = [Port; 3];

fn levels_of(Port { node, .. }: Port) -> QuantizedPorts {
    [0, 1, 2].map(|index| Port { node, index })
}

/// A node that rounds to bytes. uint8 would cut negative values off, so it serves only where calibration finds none.
fn conversion(op_name: &str, name: String, dtype: &str, inputs: &[Port]) -> Result<Node> {
    let mut node = Node::plain(op_name, name, &[("out_type", &dtype)], inputs)?;
    if dtype == "uint8" {
        // The type stays as asked for, since MXNet's own convolution takes no other when it loads the model.
        node.set_attrs(&[("__keeps_sign__", &"True")])?;
    }
    Ok(node)
}

struct Builder<'a> {
    old: &'a Draft,
    settings: &'a Settings<'a>,
    new: Draft,
    /// The forms that each old value has so far. A quantized layer's own output is under `None`.
    reals: FxHashMap<Port, Port>,
    levels: FxHashMap<(Port, Option<Form>), QuantizedPorts>,
    to_calibrate: Vec<String>,
}

impl Builder<'_> {
    fn real(&mut self, port: Port) -> Result<Port> {
        if let Some(&real) = self.reals.get(&port) {
            return Ok(real);
        }
        let (name, levels) = (format!("{}_dequantize", self.old.nodes[port.node].name), self.levels.get(&(port, None)));
        let inputs = levels.map_or(&[][..], |levels| levels);
        let real = self.new.add(Node::plain("_contrib_dequantize", name, &[], inputs)?);
        self.reals.insert(port, real);
        Ok(real)
    }

    fn levels(&mut self, port: Port, form: Form) -> Result<QuantizedPorts> {
        let source = &self.old.nodes[port.node];
        let is_offline = source.op.is_none() && form != Form::Shifted && self.settings.offline.contains(&*source.name);
        let form =
            if is_offline || (form == Form::Data && self.settings.dtype == "int8") { Form::Weights } else { form };
        let own = self.levels.get(&(port, None)).filter(|_| form != Form::Shifted);
        if let Some(&levels) = own.or(self.levels.get(&(port, Some(form)))) {
            return Ok(levels);
        }
        let name = format!("{}_quantize", self.old.output_name(port));
        let levels = if is_offline {
            ["", "_min", "_max"].map(|suffix| self.new.add(Node::variable(format!("{name}{suffix}"))))
        } else {
            let (real, dtype) = (self.real(port)?, if form == Form::Weights { "int8" } else { self.settings.dtype });
            self.to_calibrate.push(self.old.output_name(port));
            levels_of(self.new.add(match form {
                Form::Shifted => Node::plain("_contrib_quantize_asym", name, &[], &[real])?,
                _ => conversion("_contrib_quantize_v2", name, dtype, &[real])?,
            }))
        };
        self.levels.insert((port, Some(form)), levels);
        Ok(levels)
    }

    /// Adds the node that takes an old one's place, and outputs floats as that did.
    fn add_real(&mut self, old: usize, node: Node) {
        let (count, new) = (node.output_count(), self.new.add(node).node);
        self.reals.extend((0..count).map(|index| (Port { node: old, index }, Port { node: new, index })));
    }

    fn add_float(&mut self, index: usize) -> Result<()> {
        let mut node = self.old.nodes[index].clone();
        node.inputs = node.inputs.iter().map(|&input| self.real(input)).collect::<Result<_>>()?;
        self.add_real(index, node);
        Ok(())
    }

    fn add_quantized(&mut self, index: usize, recipe: Recipe) -> Result<()> {
        let (old, port) = (&self.old.nodes[index], Port { node: index, index: 0 });
        let (mut inputs, mut ranges) = (Vec::new(), Vec::new());
        for (at, &input) in old.inputs.iter().enumerate() {
            match recipe.form(old, at) {
                Form::Real => inputs.push(self.real(input)?),
                form => {
                    let [data, low, high] = self.levels(input, form)?;
                    inputs.push(data);
                    ranges.extend([low, high]);
                }
            }
        }
        let mut attrs = old.attrs().clone();
        if recipe.op_name == old.op_name() {
            attrs.insert("quantized".into(), "True".into());
        }
        if recipe.op_name == "_sg_mkldnn_fully_connected" && self.settings.is_channel_wise {
            attrs.insert("channel_wise_quantize".into(), "True".into());
        }
        let name = format!("{PREFIX}{}", old.name);
        let node = Node::new(recipe.op_name, name, attrs, old.subgraphs().to_vec(), [inputs, ranges].concat())?;
        if recipe.output == Output::Real {
            self.add_real(index, node);
            return Ok(());
        }
        if recipe.output == Output::Wide || old.op_name() == "BatchNorm" {
            self.to_calibrate.push(self.old.output_name(port));
        }
        let mut levels = levels_of(self.new.add(node));
        if recipe.output == Output::Wide {
            let (name, dtype) = (format!("requantize_{}", old.name), self.settings.dtype);
            levels = levels_of(self.new.add(conversion("_contrib_requantize", name, dtype, &levels)?));
        }
        self.levels.insert((port, None), levels);
        Ok(())
    }
}

pub(crate) fn calibrated_range(node: &Node) -> Option<[f32; 2]> {
    Some([node.param("min_calib_range")?, node.param("max_calib_range")?])
}

pub(crate) fn set_calibrated_range(node: &mut Node, [low, high]: [f32; 2]) -> Result<()> {
    node.set_attrs(&[("min_calib_range", &low), ("max_calib_range", &high)])
}

/// Fixes the ranges of a quantized symbol's conversions. `table` is by the names that [`quantize`] returned.
pub fn calibrate(symbol: &Symbol, table: &FxHashMap<&str, [f32; 2]>) -> Result<Symbol> {
    let mut draft = Draft::of(symbol)?;
    for index in 0..draft.nodes.len() {
        let node = &draft.nodes[index];
        let name = draft.output_name(match node.op_name() {
            "_contrib_quantize_v2" | "_contrib_quantize_asym" | "_contrib_requantize" => node.inputs[0],
            "_contrib_quantized_batch_norm" => Port { node: index, index: 0 },
            _ => continue,
        });
        if let Some(&range) = name.strip_prefix(PREFIX).and_then(|name| table.get(name)).or(table.get(&*name)) {
            ensure!(range.iter().all(|end| end.is_finite()), Value: "{name} has the unbounded range {range:?}");
            set_calibrated_range(&mut draft.nodes[index], range)?;
        }
    }
    draft.to_symbol()
}
