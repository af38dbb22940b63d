//! Which layers are quantized, and what each then needs.

use mxide_graph::Topology;
use mxide_tensor::Result;

use super::Settings;
use crate::{Draft, Node};

/// How a quantized layer takes an input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Real,
    /// Bytes of the type that the user chose.
    Data,
    /// int8.
    Weights,
    /// uint8, with a scale and a shift.
    Shifted,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Real,
    Bytes,
    /// int32, which must be requantized.
    Wide,
}

#[derive(Clone, Copy)]
pub struct Recipe {
    pub op_name: &'static str,
    /// Whether it gains by itself, and not only by sparing its neighbours a conversion.
    is_heavy: bool,
    /// The forms of the first input, and of the others.
    forms: [Form; 2],
    pub output: Output,
}

impl Recipe {
    fn of(node: &Node, settings: &Settings) -> Option<Self> {
        use {Form::*, Output::Bytes, Output::Wide};
        let is = |key, values: &[&str]| node.attr(key).is_none_or(|value| values.contains(&value));
        let is_set = |key| node.param(key) == Some(true);
        let (op_name, is_heavy, forms, output) = match node.op_name() {
            "Convolution" => ("_contrib_quantized_conv", true, [Data, Weights], Wide),
            "FullyConnected" => ("_contrib_quantized_fully_connected", true, [Data, Weights], Wide),
            "Pooling" if is("pool_type", &["max", "avg"]) => ("_contrib_quantized_pooling", false, [Data; 2], Bytes),
            "Flatten" => ("_contrib_quantized_flatten", false, [Data; 2], Bytes),
            // The original has no others for a GPU.
            _ if settings.is_for_gpu => return None,
            "Activation" if is("act_type", &["relu"]) => ("_contrib_quantized_act", false, [Data; 2], Bytes),
            "BatchNorm" if !is_set("output_mean_var") => ("_contrib_quantized_batch_norm", false, [Data, Real], Bytes),
            "Concat" if node.param("dim").unwrap_or(1) > 0 => ("_contrib_quantized_concat", false, [Data; 2], Bytes),
            "Embedding" if is("dtype", &["float32"]) => ("_contrib_quantized_embedding", false, [Real, Weights], Bytes),
            "elemwise_add" => ("_contrib_quantized_elemwise_add", false, [Data; 2], Wide),
            "elemwise_mul" => ("_contrib_quantized_elemwise_mul", false, [Data; 2], Wide),
            "RNN" if is("mode", &["lstm"]) && !is_set("use_sequence_length") => {
                ("_contrib_quantized_rnn", true, [Shifted, Real], Output::Real)
            }
            _ if is_set("quantized") => return None,
            name @ "_sg_mkldnn_conv" => (name, true, [Data, Real], Wide),
            name @ "_sg_mkldnn_fully_connected" => {
                (name, true, [Data, if settings.is_channel_wise { Real } else { Weights }], Wide)
            }
            name @ ("_sg_mkldnn_selfatt_qk" | "_sg_mkldnn_selfatt_valatt") => (name, true, [Data; 2], Wide),
            _ => return None,
        };
        Some(Self { op_name, is_heavy, forms, output })
    }

    pub fn form(self, node: &Node, input: usize) -> Form {
        let is_residual = node.param("with_sum") == Some(true) && input + 1 == node.inputs.len();
        self.forms[usize::from(input > 0 && !is_residual)]
    }

    /// Whether it can read an input as another quantized layer gives it.
    fn takes_bytes(self, node: &Node, input: usize) -> bool {
        matches!(self.form(node, input), Form::Data | Form::Weights)
    }
}

fn is_excluded(node: &Node, settings: &Settings) -> Result<bool> {
    let mut is_excluded =
        settings.excluded_nodes.contains(&*node.name) || settings.excluded_operators.contains(node.op_name());
    for subgraph in node.subgraphs() {
        let inner = Topology::new(subgraph)?.nodes;
        is_excluded |= inner.iter().any(|node| node.op.is_some() && settings.excluded_nodes.contains(&*node.name));
    }
    Ok(is_excluded)
}

/// For each node, how it is quantized, if it is.
pub fn choose(draft: &Draft, settings: &Settings) -> Result<Vec<Option<Recipe>>> {
    let recipe = |node| match Recipe::of(node, settings) {
        Some(recipe) if !is_excluded(node, settings)? => Ok(Some(recipe)),
        _ => Ok(None),
    };
    let mut recipes = draft.nodes.iter().map(recipe).collect::<Result<Vec<_>>>()?;
    keep_shared_concatenations_real(draft, &mut recipes);
    let precedes = precede_heavy_layers(draft, &recipes);
    let mut follows = vec![false; recipes.len()];
    for (index, node) in draft.nodes.iter().enumerate() {
        let Some(recipe) = recipes[index] else { continue };
        follows[index] = recipe.is_heavy || node.inputs.iter().any(|input| follows[input.node]);
        let stays = if settings.is_smart {
            // A light layer stays only on a quantized path from one heavy layer to another.
            follows[index] && precedes[index]
        } else {
            // Floats are not rounded just to be moved or added, and then turned into floats again.
            let gives_bytes = |node: usize| recipes[node].is_some_and(|recipe| recipe.output != Output::Real);
            let has_parameters = matches!(node.op_name(), "BatchNorm" | "Embedding");
            precedes[index] || has_parameters || node.inputs.iter().all(|input| gives_bytes(input.node))
        };
        recipes[index].take_if(|_| !stays);
    }
    Ok(recipes)
}

/// A concatenation rounds all its parts to the scale of the largest, such as a detector's scores to that of its boxes.
/// So it is quantized only if its values reach nothing but heavy layers, which round them to one scale anyway.
fn keep_shared_concatenations_real(draft: &Draft, recipes: &mut [Option<Recipe>]) {
    let mut escapes = vec![false; recipes.len()];
    draft.outputs.iter().for_each(|output| escapes[output.node] = true);
    for (index, node) in draft.nodes.iter().enumerate().rev() {
        recipes[index].take_if(|_| escapes[index] && node.op_name() == "Concat");
        for (at, input) in node.inputs.iter().enumerate() {
            let is_absorbed = |recipe: Recipe| recipe.takes_bytes(node, at) && (recipe.is_heavy || !escapes[index]);
            escapes[input.node] |= !recipes[index].is_some_and(is_absorbed);
        }
    }
}

/// For each node, whether it is heavy, or its bytes could reach a heavy layer without becoming floats.
fn precede_heavy_layers(draft: &Draft, recipes: &[Option<Recipe>]) -> Vec<bool> {
    let mut precedes: Vec<_> = recipes.iter().map(|recipe| recipe.is_some_and(|recipe| recipe.is_heavy)).collect();
    for (index, node) in draft.nodes.iter().enumerate().rev() {
        let Some(recipe) = recipes[index].filter(|_| precedes[index]) else { continue };
        for (at, input) in node.inputs.iter().enumerate() {
            precedes[input.node] |= recipe.takes_bytes(node, at);
        }
    }
    precedes
}
