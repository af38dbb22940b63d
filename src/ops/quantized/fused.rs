//! A convolution or a dense layer with what follows it, as the MKLDNN back end writes them.
//!
//! The subgraph says what the node computes. Of floats it is only expanded, and the plan's own fusion applies.

use mxide_graph::fusion::Link;
use mxide_graph::params::{Param, Params};
use mxide_graph::prelude::*;
use mxide_graph::{Attrs, Subgraph, Symbol};
use mxide_ops_nn::BatchNorm;

use crate::outcome::Outcome;
use crate::pack::Parameters;
use crate::product::{PendingProduct, UNBOUNDED};
use crate::rules::{attr, byte_input, calibration, range_shapes, remaining_dtypes};
use crate::values::{Quantized, Range};

params! {
    struct Settings {
        /// The data is of bytes, and ranges follow the subgraph's inputs.
        quantized: bool = false,
        /// Output floats, and no range.
        enable_float_output: bool = false,
        /// The least real value to expect. With both ends, the output is of bytes and not of int32.
        min_calib_range: Option<f32> = None,
        /// The greatest real value to expect.
        max_calib_range: Option<f32> = None,
        /// A dense layer's parameters are floats, as a convolution's always are.
        channel_wise_quantize: Option<bool> = None,
    }
}

/// The operators of a subgraph, each of which reads the one before.
struct Chain {
    product: Op,
    norm: Option<BatchNorm>,
    has_sum: bool,
    activation: Option<Op>,
}

impl Chain {
    fn of(subgraph: &Subgraph, product: &str) -> Result<Self> {
        let topology = subgraph.topology();
        let nodes: Vec<_> = topology.nodes.iter().filter(|node| node.op.is_some()).collect();
        let reads: usize = nodes.iter().map(|node| node.inputs.len()).sum();
        let is_chain = nodes.windows(2).all(|pair| pair[1].inputs.first() == Some(&pair[0].outputs.start))
            && reads + 1 == topology.variables.len() + nodes.len()
            && nodes.last().is_some_and(|last| topology.outputs == [last.outputs.start]);
        let mut ops = nodes.iter().flat_map(|node| &node.op);
        let first = ops.next().filter(|op| op.name() == product).cloned();
        let links = Vec::from_iter(ops.map(|op| (Link::of_operator(op.name(), op.input_count()), op)));
        let mut end = Link::Product;
        let is_in_order = links.iter().all(|(link, _)| link.is_some_and(|link| end.advance(link)));
        let find = |wanted| links.iter().find(|(link, _)| *link == Some(wanted)).map(|&(_, op)| op.clone());
        let [norm, sum, activation] = [Link::Norm, Link::Sum, Link::Activation].map(find);
        let norm = norm.as_ref().and_then(Op::downcast::<BatchNorm>).cloned();
        let is_per_filter =
            |op: &Op| product == "Convolution" && attr(op, "layout").is_none_or(|name| !name.ends_with('C'));
        let folds = |op: &Op| norm.as_ref().is_none_or(|norm| norm.axis == 1 && is_per_filter(op));
        match first.filter(|first| is_chain && is_in_order && folds(first)) {
            Some(product) => Ok(Self { product, norm, has_sum: sum.is_some(), activation }),
            None => bail!(
                "its subgraph must be a {product}, then at most a BatchNorm of its channels, a sum and an activation"
            ),
        }
    }

    /// The bounds that the activation amounts to, if it does.
    fn bounds(&self) -> Option<[f32; 2]> {
        let op = self.activation.as_ref()?;
        let number = |key| f32::parse(attr(op, key)?).ok();
        match op.name() {
            "Activation" if attr(op, "act_type") == Some("relu") => Some([0.0, f32::INFINITY]),
            "clip" => calibration(number("a_min"), number("a_max")),
            _ => None,
        }
    }

    fn is_never_negative(&self) -> bool {
        let function = self.activation.as_ref().map(|op| attr(op, "act_type").unwrap_or(op.name()));
        matches!(function, Some("sigmoid" | "softrelu" | "square" | "sqrt" | "exp" | "abs"))
            || self.bounds().is_some_and(|[low, _]| low >= 0.0)
    }
}

struct Fused {
    settings: Settings,
    product: &'static str,
    subgraph: Option<Subgraph>,
    /// Only if it is quantized.
    chain: Option<Chain>,
}

impl Fused {
    fn build(product: &'static str, attrs: &Attrs) -> Result<Box<dyn Operator>> {
        // The others, such as `with_bn`, repeat what the subgraph says.
        let (mut attrs, fields) = (attrs.clone(), Settings::fields());
        attrs.retain(|key, _| fields.iter().any(|field| field.name == key));
        Ok(Box::new(Self { settings: Settings::parse(&attrs)?, product, subgraph: None, chain: None }))
    }

    fn subgraph(&self) -> Result<&Subgraph> {
        self.subgraph.as_ref().ok_or_else(|| error!("it has no subgraph, so it can only be part of a symbol"))
    }

    fn tensors(&self) -> usize {
        self.subgraph.as_ref().map_or(0, |subgraph| subgraph.topology().variables.len())
    }

    fn has_float_parameters(&self) -> bool {
        self.product == "Convolution" || self.settings.channel_wise_quantize == Some(true)
    }

    /// The inputs that are of bytes, in the order of their ranges.
    fn byte_inputs(&self) -> Vec<usize> {
        let Some(chain) = &self.chain else { return Vec::new() };
        let leading = if self.has_float_parameters() { 1 } else { chain.product.input_count() };
        (0..leading).chain(chain.has_sum.then(|| self.tensors() - 1)).collect()
    }

    fn outcome(&self) -> Outcome {
        let Settings { quantized, enable_float_output, min_calib_range, max_calib_range, .. } = self.settings;
        let bytes = if self.chain.as_ref().is_some_and(Chain::is_never_negative) { DType::U8 } else { DType::I8 };
        Outcome::new(!quantized || enable_float_output, calibration(min_calib_range, max_calib_range), bytes)
    }
}

impl Signature for Fused {
    fn subgraph_count(&self) -> usize {
        1
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        let (subgraph, outputs) = (Subgraph::new(&subgraphs[0])?, subgraphs[0].output_count());
        ensure!(outputs == 1, "its subgraph must have one output, but has {outputs}");
        self.chain = self.settings.quantized.then(|| Chain::of(&subgraph, self.product)).transpose()?;
        self.subgraph = Some(subgraph);
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        let Some(names) = self.subgraph.as_ref().map(Subgraph::input_names) else { return declared };
        let ranges =
            self.byte_inputs().into_iter().flat_map(|at| ["min", "max"].map(|end| format!("{}_{end}", names.get(at))));
        names.iter().map(String::from).chain(ranges).collect()
    }

    fn outputs(&self) -> Names {
        match self.outcome().names() {
            names if self.product == "Convolution" => {
                Names::of(&["output", "output_min", "output_max"]).first(names.len())
            }
            names => names,
        }
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.subgraph.iter().flat_map(Subgraph::mutated_inputs).collect()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.subgraph()?.infer(shapes)?;
        range_shapes(shapes, self.tensors())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let Some(chain) = &self.chain else { return self.subgraph()?.infer(dtypes) };
        let parameters = 1..self.tensors() - usize::from(chain.has_sum);
        for input in 0..self.tensors() {
            match parameters.contains(&input) {
                true => dtypes.set_input(input, if self.has_float_parameters() { DType::F32 } else { DType::I8 })?,
                false => drop(byte_input(dtypes, input)?),
            }
        }
        remaining_dtypes(dtypes, self.tensors(), self.outcome().dtype())
    }
}

impl Operator for Fused {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Fused {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let Some(chain) = &self.chain else { return self.subgraph()?.expand(graph, inputs) };
        let (tensors, outcome, sums) = (self.tensors(), self.outcome(), usize::from(chain.has_sum));
        let source = match self.has_float_parameters() {
            // 32-bit sums have one range, so their channels must have one unit.
            true => Parameters::Floats { norm: chain.norm.clone(), is_per_channel: outcome != Outcome::Wide },
            false => Parameters::Quantized,
        };
        let layer = PendingProduct {
            data: Quantized::among(inputs, 0, tensors),
            parameters: [&inputs[1..tensors - sums], &inputs[tensors + 2..inputs.len() - 2 * sums]].concat(),
            source,
            residual: chain.has_sum.then(|| Quantized::among(inputs, tensors - 1, inputs.len() - 2)),
            bounds: chain.bounds().unwrap_or(UNBOUNDED),
        };
        let (mut real, mut unit) = layer.add_to(graph, &chain.product, Spec::new(&outputs[0].shape, DType::F32))?;
        if let Some(activation) = chain.activation.as_ref().filter(|_| chain.bounds().is_none()) {
            real = graph.apply(activation, &[real])?[0];
            if outcome == Outcome::Wide {
                // It may be far from 0 where the products are not, as a sigmoid is.
                let extent = Range::of(graph, None, real).extent(graph);
                unit = unit.holding(graph, extent);
            }
        }
        Ok(outcome.deliver(graph, real, unit))
    }
}

pub fn operators() -> Vec<OpDef> {
    let def = |name, description, product| {
        OpDef::from_attrs(name, description, &[], Vec::new, move |attrs| Fused::build(product, attrs))
            .counted_by("num_args")
    };
    vec![
        def("_sg_mkldnn_conv", "A Convolution with the layers that follow it, on floats or bytes.", "Convolution"),
        def(
            "_sg_mkldnn_fully_connected",
            "A FullyConnected with its activation, on floats or bytes.",
            "FullyConnected",
        ),
    ]
}
