//! How MXNet 0.12 described its operators, as a view over today's registry.
//!
//! The Haskell package generates a function from each description. It knows only the type texts of 2017, and a program
//! that calls it compiles only while the required arguments, and whether there are options at all, stay as they were.

use mxide_graph::OpDef;
use mxide_graph::params::Field;

/// Inputs and parameters that came later and would change a function's type, by operator.
const LATER: &[(&str, &str)] = &[
    ("BilinearSampler", "cudnn_off"),
    ("LeakyReLU", "gamma"),
    ("RNN", "sequence_length"),
    ("_slice_assign", "step"),
    ("choose_element_0index", "axis keepdims mode"),
    ("norm", "ord axis out_dtype keepdims"),
    ("reshape_like", "lhs_begin lhs_end rhs_begin rhs_end"),
    ("slice", "step"),
    ("softmax", "length"),
];

/// Parameters that had another type text: the operator, the parameter and the text.
const RETYPED: &[(&str, &str, &str)] = &[
    ("Pooling", "kernel", "Shape(tuple), required"),
    ("Pooling", "pool_type", "{'avg', 'max', 'sum'}, required"),
    ("Pooling_v1", "kernel", "Shape(tuple), required"),
    ("Pooling_v1", "pool_type", "{'avg', 'max', 'sum'}, required"),
    ("_contrib_dequantize", "out_type", "{'float32'}, required"),
    ("_cvcopyMakeBorder", "values", ", optional, default=[]"),
    ("_slice_assign_scalar", "scalar", "float, optional, default=0"),
];

/// Kinds of type that came later, and the nearest of 2017.
const RESPELT: &[(&str, &str)] = &[
    ("Shape or None", "Shape(tuple)"),
    ("boolean or None", "boolean"),
    ("double or None", "double"),
    ("float or None", "float"),
    ("tuple of <long>", "Shape(tuple)"),
    ("tuple of <int>", "Shape(tuple)"),
    ("tuple of <Shape(tuple)>", "Shape(tuple)"),
];

/// `choose_element_0index` has become an alias of `pick`, but only `pick` had options.
pub fn listed(defs: Vec<OpDef>) -> Vec<OpDef> {
    let is_pick = |def: &OpDef| def.name() == "pick";
    let second = mxide_ops::operators().into_iter().find(is_pick).map(|def| def.renamed("choose_element_0index"));
    defs.into_iter().map(|def| if is_pick(&def) { def.renamed("pick _npx_pick") } else { def }).chain(second).collect()
}

/// The inputs, then the parameters.
pub fn arguments(def: &OpDef) -> Vec<Field> {
    let mut arguments = def.arguments();
    let is_named = |name: &str| def.names().any(|own| own == name);
    for (_, later) in LATER.iter().filter(|(name, _)| is_named(name)) {
        arguments.retain(|field| !later.split(' ').any(|name| name == field.name));
    }
    // Arithmetic with a number took it as a float, and took nothing else.
    if def.name().ends_with("_scalar") && arguments.last().is_some_and(|field| field.name == "is_int") {
        arguments.pop();
        arguments.iter_mut().filter(|field| field.name == "scalar").for_each(|field| field.type_text = "float".into());
    }
    for field in &mut arguments {
        if let Some((.., text)) = RETYPED.iter().find(|(name, parameter, _)| is_named(name) && *parameter == field.name)
        {
            field.type_text = text.to_string();
        }
        if let Some((later, earlier)) = RESPELT.iter().find(|(later, _)| field.type_text.starts_with(later)) {
            field.type_text.replace_range(..later.len(), earlier);
        }
    }
    arguments
}
