//! Turns the nodes of a file from MXNet 2.0 into those of 1.9, so that the registry needs to know only one version.

use mxide_tensor::{Result, ensure, error};

use super::{Entry, NodeData, Symbol};
use crate::{Attrs, Op, Registry};

pub const FIRST_VERSION: i64 = 20000;

/// Gives an operator and its parameters the names that they have in 1.9.
pub fn respell(op_name: &str, attrs: &mut Attrs) -> String {
    // 2.0 writes every parameter, and this for a type that is left to the default.
    attrs.retain(|key, value| (key.as_str(), value.as_str()) != ("dtype", "None"));
    match op_name {
        "Pooling" => attrs.retain(|key, _| key != "output_size"),
        "_contrib_AdaptiveAvgPooling2D" => attrs.retain(|key, _| key == "output_size" || key.starts_with("__")),
        "sort" | "argsort" => rename(attrs, "is_ascend_s", "is_ascend"),
        "_npi_pad" => rename(attrs, "constant_values", "constant_value"),
        "_npi_full" => choose_typed(attrs, &["value"], |name, kind| format!("{kind}_{name}")),
        "_npi_linspace" => choose_typed(attrs, &["start", "stop"], |name, kind| format!("{name}_{kind}")),
        "_npi_repeats" => {
            attrs.entry("repeats".into()).and_modify(|counts| *counts = counts.trim_matches(['[', ']']).into());
            return "repeat".into();
        }
        "_npx_deformable_convolution" => return "_contrib_DeformableConvolution".into(),
        "_npx_modulated_deformable_convolution" => return "_contrib_ModulatedDeformableConvolution".into(),
        _ => {}
    }
    let is_known = |name: &str| Registry::global().find(name).is_ok();
    let older = op_name.strip_prefix("_npi_").map(|rest| format!("_np_{rest}"));
    older.filter(|older| !is_known(op_name) && is_known(older)).unwrap_or(op_name.into())
}

fn rename(attrs: &mut Attrs, from: &str, to: &str) {
    if let Some(value) = attrs.remove(from) {
        attrs.insert(to.into(), value);
    }
}

/// 2.0 writes some numbers once for each kind, and says in `value_type` which counts.
fn choose_typed(attrs: &mut Attrs, names: &[&str], key_of: fn(&str, &str) -> String) {
    let chosen = attrs.remove("value_type").unwrap_or_default();
    for (code, kind) in [("0", "int"), ("1", "uint"), ("2", "double")] {
        for &name in names {
            let value = attrs.remove(&key_of(name, kind)).filter(|_| code == chosen);
            attrs.extend(value.map(|value| (name.into(), value)));
        }
    }
}

/// The operators of 1.9 that compute one which it lacks, or which means something else there.
pub fn expand(name: &str, op_name: &str, attrs: &Attrs, inputs: &[Entry]) -> Result<Option<Symbol>> {
    let function = if op_name == "Activation" { attrs.get("act_type").map_or("", String::as_str) } else { op_name };
    let mut nodes = Expansion { name, attrs, count: 0 };
    let outputs = match (function, inputs) {
        ("log_sigmoid", [x]) => vec![nodes.log_sigmoid(x)?],
        ("mish", [x]) => vec![nodes.mish(x)?],
        ("masked_softmax", [x, mask]) => vec![nodes.masked("softmax", x, mask, "0")?],
        ("masked_log_softmax", [x, mask]) => vec![nodes.masked("log_softmax", x, mask, "-inf")?],
        ("GroupNorm", [x, gamma, beta]) => nodes.group_norm(x, gamma, beta)?,
        ("_npi_triu", [x]) => vec![nodes.upper_triangle(x)?],
        ("_npi_logical_and" | "_npi_logical_or" | "_npi_logical_xor", [a, b]) => vec![nodes.logical(op_name, a, b)?],
        _ => return Ok(None),
    };
    // The result is known by the name that the file gave it.
    outputs[0].node.data().name = name.into();
    Ok(Some(Symbol { outputs }))
}

/// Makes the nodes that stand for one of the file's.
struct Expansion<'a> {
    name: &'a str,
    attrs: &'a Attrs,
    count: usize,
}

impl<'a> Expansion<'a> {
    fn param(&self, key: &'a str, default: &'a str) -> (&'a str, &'a str) {
        (key, self.attrs.get(key).map_or(default, String::as_str))
    }

    fn add_all(&mut self, op_name: &str, params: &[(&str, &str)], inputs: &[&Entry]) -> Result<Vec<Entry>> {
        let attrs: Attrs = params.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let op = Op::with_subgraphs(Registry::global().find(op_name)?, attrs.clone(), Vec::new())?;
        ensure!(op.input_count() == inputs.len(), "operator {op_name} cannot take {} inputs", inputs.len());
        self.count += 1;
        let name = format!("{}_step{}", self.name, self.count).into();
        let inputs = inputs.iter().copied().cloned().collect();
        let data = NodeData { name, attrs, op: Some(op.clone()), inputs, control_deps: Vec::new() };
        Ok(Symbol::of_node(data, op.output_count()).outputs.clone())
    }

    fn add(&mut self, op_name: &str, params: &[(&str, &str)], inputs: &[&Entry]) -> Result<Entry> {
        Ok(self.add_all(op_name, params, inputs)?.swap_remove(0))
    }

    fn softplus(&mut self, x: &Entry) -> Result<Entry> {
        self.add("Activation", &[("act_type", "softrelu")], &[x])
    }

    fn log_sigmoid(&mut self, x: &Entry) -> Result<Entry> {
        let negated = self.add("negative", &[], &[x])?;
        let softened = self.softplus(&negated)?;
        self.add("negative", &[], &[&softened])
    }

    fn mish(&mut self, x: &Entry) -> Result<Entry> {
        let softened = self.softplus(x)?;
        let gate = self.add("tanh", &[], &[&softened])?;
        self.add("elemwise_mul", &[], &[x, &gate])
    }

    /// A softmax over the places where the mask is true. The others get `filler`, also in a row without any.
    fn masked(&mut self, softmax: &str, x: &Entry, mask: &Entry, filler: &str) -> Result<Entry> {
        // With infinity, such a row's gradient would be NaN.
        let kept = self.add("_npi_where_rscalar", &[("scalar", "-3e38")], &[mask, x])?;
        let shares = self.add(softmax, &[self.param("axis", "-1"), self.param("temperature", "None")], &[&kept])?;
        self.add("_npi_where_rscalar", &[("scalar", filler)], &[mask, &shares])
    }

    /// Gamma and beta have a value for each channel, where those of 1.9 have one for each group.
    fn group_norm(&mut self, x: &Entry, gamma: &Entry, beta: &Entry) -> Result<Vec<Entry>> {
        let groups = self.param("num_groups", "1");
        let per_group = self.add("slice_axis", &[("axis", "0"), ("begin", "0"), ("end", groups.1)], &[gamma])?;
        let ones = self.add("ones_like", &[], &[&per_group])?;
        let zeros = self.add("zeros_like", &[], &[&per_group])?;
        let params = [groups, self.param("eps", "1e-5"), self.param("output_mean_var", "0")];
        let mut outputs = self.add_all("GroupNorm", &params, &[x, &ones, &zeros])?;

        // With the channels last, a vector broadcasts over them whatever the rank.
        let swap = [("dim1", "1"), ("dim2", "-1")];
        let nhwc_twin = self.add("SwapAxis", &swap, &[&outputs[0]])?;
        let scaled = self.add("broadcast_mul", &[], &[&nhwc_twin, gamma])?;
        let shifted = self.add("broadcast_add", &[], &[&scaled, beta])?;
        outputs[0] = self.add("SwapAxis", &swap, &[&shifted])?;
        Ok(outputs)
    }

    fn upper_triangle(&mut self, x: &Entry) -> Result<Entry> {
        let (_, diagonal) = self.param("k", "0");
        let diagonal: i32 = diagonal.parse().map_err(|_| error!("k must be a whole number, not {diagonal:?}"))?;
        let swap = [("dim1", "-2"), ("dim2", "-1")];
        let transposed = self.add("SwapAxis", &swap, &[x])?;
        let lower = self.add("_npi_tril", &[("k", &(-i64::from(diagonal)).to_string())], &[&transposed])?;
        self.add("SwapAxis", &swap, &[&lower])
    }

    /// The classic operator gives the type of its inputs, so those become booleans first.
    fn logical(&mut self, op_name: &str, a: &Entry, b: &Entry) -> Result<Entry> {
        let a = self.add("_npi_not_equal_scalar", &[("scalar", "0")], &[a])?;
        let b = self.add("_npi_not_equal_scalar", &[("scalar", "0")], &[b])?;
        self.add(&op_name.replace("_npi_", "broadcast_"), &[], &[&a, &b])
    }
}
