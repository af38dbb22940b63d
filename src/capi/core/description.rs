//! A symbol in the library's own terms, as JSON, for converters to other formats. `docs/onnx.md` has the layout.

use mxide_graph::builtin::{MatMul, Permute};
use mxide_graph::params::{Bounds, Param, Tuple};
use mxide_graph::{Graph, Op, Topology, Value};
use mxide_kernels::expression::{Program, Step};
use mxide_tensor::{Scalar, Shape, Spec, UNKNOWN};
use serde_json::{Map, Value as Json, json};

use crate::boundary::prelude::*;

/// A value's number, its dimensions with -1 for an unknown one, and its type's name.
type Given = (usize, Option<Vec<i64>>, Option<String>);

/// The shape and the type of each value of a graph, as far as they are known.
struct Facts {
    shapes: Vec<Option<Shape>>,
    dtypes: Vec<Option<DType>>,
}

pub fn describe(handle: SymbolHandle, given: &str) -> Result<String> {
    let given: Vec<Given> = serde_json::from_str(given)
        .map_err(|cause| error!("the given values are no JSON list of [number, shape, type]: {cause}"))?;
    let topology = Topology::new(&symbol(handle)?)?;
    let numpy = Mode::current().numpy;
    let facts = infer(&topology, given, numpy)?;

    let mut nodes = Vec::new();
    for node in &topology.nodes {
        let outputs: Vec<_> = node.outputs.clone().collect();
        let mut described = describe_node(&node.name, node.op.as_ref(), &node.inputs, &outputs, &facts);
        let composite = node.op.as_ref().filter(|op| op.is_composite());
        if let (Some(op), Some(inputs), Some(outputs)) = (composite, facts.specs(&node.inputs), facts.specs(&outputs)) {
            described["expansion"] = describe_expansion(op, &node.name, inputs, &outputs, numpy)?;
        }
        nodes.push(described);
    }
    Ok(json!({ "nodes": nodes, "values": facts.describe(), "outputs": topology.outputs }).to_string())
}

fn infer(topology: &Topology, given: Vec<Given>, numpy: bool) -> Result<Facts> {
    let count = topology.value_count();
    let mut shapes = vec![None; count];
    let mut dtypes = vec![None; count];
    for (value, dims, dtype) in given {
        ensure!(value < count, "there is no value {value}: the symbol has {count}");
        shapes[value] = dims.map(Shape::from_signed).transpose()?;
        dtypes[value] = dtype.as_deref().map(dtype_named).transpose()?;
    }

    // The variables come first, since their attributes may say what was not given.
    let mut inferred = topology.infer_shapes(|variable| shapes[variable.value].clone(), numpy)?;
    for (inferred, given) in inferred.iter_mut().zip(shapes) {
        *inferred = inferred.take().or(given);
    }
    let shapes = topology.infer(inferred, numpy)?;
    let dtypes = topology.infer_dtypes(|variable| dtypes[variable.value])?;
    Ok(Facts { shapes, dtypes })
}

fn dtype_named(name: &str) -> Result<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| error!("MXNet has no type {name}"))
}

impl Facts {
    /// `None` unless all are fully known.
    fn specs(&self, values: &[usize]) -> Option<Vec<Spec>> {
        let spec = |&value: &usize| {
            let shape = self.shapes[value].clone().filter(Shape::is_known)?;
            Some(Spec::new(shape, self.dtypes[value]?))
        };
        values.iter().map(spec).collect()
    }

    fn describe(&self) -> Vec<Json> {
        let dims = |shape: &Shape| Vec::from_iter(shape.iter().map(|&dim| (dim != UNKNOWN).then_some(dim)));
        let describe = |(shape, dtype): (&Option<Shape>, &Option<DType>)| json!({ "shape": shape.as_ref().map(dims), "dtype": dtype.map(DType::name) });
        self.shapes.iter().zip(&self.dtypes).map(describe).collect()
    }
}

fn describe_node(name: &str, op: Option<&Op>, inputs: &[usize], outputs: &[usize], facts: &Facts) -> Json {
    let Some(op) = op else {
        return json!({ "name": name, "operator": null, "inputs": [], "outputs": outputs });
    };
    let outputs = &outputs[..outputs.len() - op.signature().hidden_outputs()];
    let parameters = parameters(op);
    let mut node =
        json!({ "name": name, "operator": op.name(), "parameters": parameters, "inputs": inputs, "outputs": outputs });

    let predicting = op.inference_twin().unwrap_or(op);
    node["is_view"] = predicting.is_view().into();
    node["is_composite"] = op.is_composite().into();
    // An optimizer's expression also writes to its inputs, which no other format can say.
    let is_elementwise = op.expression().is_some() && op.mutated().is_empty();
    node["is_elementwise"] = is_elementwise.into();
    let dtypes: Option<Vec<_>> = outputs.iter().chain(inputs).map(|&value| facts.dtypes[value]).collect();
    if let Some(dtypes) = dtypes.filter(|_| is_elementwise) {
        let program = op.expression_for(dtypes[0]);
        node["expression"] = program.map(|program| describe_expression(program, &dtypes)).into();
    }
    node
}

/// What a composite operator becomes for these specs. The graph's first values are the operator's inputs.
fn describe_expansion(op: &Op, name: &str, inputs: Vec<Spec>, outputs: &[Spec], numpy: bool) -> Result<Json> {
    let mut graph = Graph::new(numpy);
    let inputs: Vec<_> = inputs.into_iter().map(|spec| graph.add_input(spec)).collect();
    graph.outputs = graph.add_expanded(op, &inputs, outputs)?[..op.visible_output_count()].to_vec();
    graph.compact();

    let mut facts = Facts { shapes: Vec::new(), dtypes: Vec::new() };
    let mut first_values = Vec::new();
    for node in &graph.nodes {
        first_values.push(facts.shapes.len());
        facts.shapes.extend(node.outputs.iter().map(|spec| Some(spec.shape.clone())));
        facts.dtypes.extend(node.outputs.iter().map(|spec| Some(spec.dtype)));
    }
    let number = |value: Value| first_values[value.node] + value.index;

    let mut nodes = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let inputs: Vec<_> = node.inputs.iter().copied().map(number).collect();
        let outputs: Vec<_> = graph.values_of(index).map(number).collect();
        nodes.push(describe_node(name, node.op.as_ref(), &inputs, &outputs, &facts));
    }
    let outputs: Vec<_> = graph.outputs.iter().copied().map(number).collect();
    Ok(json!({ "nodes": nodes, "values": facts.describe(), "outputs": outputs }))
}

fn describe_expression(program: &Program, dtypes: &[DType]) -> Json {
    let describe = |step: &Step| match *step {
        Step::Input(input) => json!(["Input", input]),
        Step::Constant(value) => json!(["Constant", number(value)]),
        Step::Unary(function, x) => json!([format!("{function:?}"), x]),
        Step::Binary(function, a, b) => json!([format!("{function:?}"), a, b]),
        Step::Select(condition, yes, no) => json!(["Select", condition, yes, no]),
    };
    json!({
        "steps": Vec::from_iter(program.steps().iter().map(describe)),
        "results": program.result_steps(),
        "dtype": program.computed_in(dtypes.iter().copied()).name(),
    })
}

/// JSON has no infinities and no NaN.
fn number(value: Scalar) -> Json {
    match value {
        Scalar::Integer(value) => value.into(),
        Scalar::Real(value) if value.is_finite() => value.into(),
        Scalar::Real(value) => json!({ "float": value.to_string() }),
    }
}

/// Every listed parameter, parsed or at its default, and every other attribute as text. Null if they are not known.
fn parameters(op: &Op) -> Json {
    if let Some(permute) = op.downcast::<Permute>() {
        return json!({ "axes": permute.order });
    }
    if let Some(product) = op.downcast::<MatMul>() {
        return json!({ "transpose_a": product.transpose_a, "transpose_b": product.transpose_b });
    }
    let Some((def, attrs)) = op.source() else { return Json::Null };
    let mut parameters: Map<_, _> = attrs.iter().map(|(key, text)| (key.clone(), text.trim().into())).collect();
    for field in def.arguments() {
        let default = field.type_text.split_once("default=").map(|(_, text)| text.trim_matches('\''));
        if let Some(text) = attrs.get(field.name).map(|text| text.trim()).or(default) {
            // A few type texts, which are MXNet's, are not the whole truth. Such a parameter stays text.
            parameters.insert(field.name.into(), parse(text, &field.type_text).unwrap_or_else(|_| text.into()));
        }
    }
    parameters.into()
}

fn parse(text: &str, type_text: &str) -> Result<Json> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Json::Null);
    }
    let kind = type_text.split(|letter: char| !letter.is_alphabetic()).next();
    Ok(match kind {
        Some("boolean") => bool::parse(text)?.into(),
        Some("int" | "long") => i64::parse(text)?.into(),
        Some("float" | "double") => number(Scalar::parse(text)?),
        Some("Shape") => Bounds::parse(text)?.0.into(),
        Some("tuple") => Tuple::<f64>::parse(text)?.iter().map(|&item| number(item.into())).collect(),
        _ => text.into(),
    })
}
