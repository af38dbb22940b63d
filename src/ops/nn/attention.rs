//! The two products of multi-head attention, on projections of shape `(position, batch, head × part × feature)`.

use mxide_graph::prelude::*;
use mxide_kernels::attention as kernels;
use mxide_kernels::strided::Window;

params! {
    struct Heads {
        /// The number of heads.
        heads: i32,
    }
}

/// One of the projections that are interleaved in an input.
#[derive(Clone, Copy)]
struct Interleaving {
    input: usize,
    index: usize,
    count: usize,
}

#[derive(Clone)]
enum Product {
    Scores {
        queries: Interleaving,
        keys: Interleaving,
    },
    /// The second input holds the attention weights.
    Mix {
        values: Interleaving,
    },
}

#[derive(Clone)]
pub struct Interleaved(Heads, Product);

/// Where one projection lies.
pub struct Projection {
    pub value: Value,
    /// The heads of all samples.
    pub count: usize,
    pub heads: kernels::Heads,
}

impl Interleaved {
    pub fn gives_scores(op: &Op) -> bool {
        matches!(op.downcast(), Some(Self(_, Product::Scores { .. })))
    }

    pub fn mixes(op: &Op) -> bool {
        matches!(op.downcast(), Some(Self(_, Product::Mix { .. })))
    }

    /// The queries and the keys, or else the values.
    pub fn projections(&self, graph: &Graph, inputs: &[Value]) -> Result<Vec<Projection>> {
        let projection = |part: Interleaving| {
            let value = inputs[part.input];
            let [positions, batch, heads, features] = self.dims(&graph.shape(value), part)?;
            let count = batch * heads;
            let heads = kernels::Heads::interleaved(positions, count, features, part.index, part.count);
            Ok(Projection { value, count, heads })
        };
        match self.1 {
            Product::Scores { queries, keys } => [queries, keys].into_iter().map(projection).collect(),
            Product::Mix { values } => Ok(vec![projection(values)?]),
        }
    }

    /// The positions, the batch size, the heads, and the features of one head.
    fn dims(&self, shape: &Shape, part: Interleaving) -> Result<[usize; 4]> {
        let heads = self.0.heads as usize;
        let [positions, batch, width] = shape[..] else { bail!("shape {shape} must be (position, batch, features)") };
        if width == UNKNOWN {
            return Ok([positions, batch, heads, UNKNOWN]);
        }
        ensure!(
            width % (heads * part.count) == 0,
            "{width} features cannot form {heads} heads of {} parts",
            part.count
        );
        Ok([positions, batch, heads, width / heads / part.count])
    }

    /// A part as matrices of shape `(batch × head, position, feature)`.
    fn matrices(&self, graph: &mut Graph, inputs: &[Value], part: Interleaving) -> Result<Value> {
        let [positions, batch, heads, features] = self.dims(&graph.shape(inputs[part.input]), part)?;
        let window = Window::whole(&[positions, batch * heads, part.count, features].into()).slice(2, part.index, 1, 1);
        let gathered = graph.gather(inputs[part.input], window.permute(&[1, 0, 2, 3]));
        graph.reshape(gathered, [batch * heads, positions, features])
    }
}

impl Signature for Interleaved {
    fn check(&self) -> Result<()> {
        ensure!(self.0.heads > 0, "heads must be positive, but is {}", self.0.heads);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let dims =
            |part: Interleaving| shapes.partial_input(part.input).map(|shape| self.dims(&shape, part)).transpose();
        match self.1 {
            Product::Scores { queries, keys } => {
                let (Some(queries), Some(keys)) = (dims(queries)?, dims(keys)?) else { return Ok(()) };
                ensure!(
                    Shape::of(&queries[1..]).merge(&Shape::of(&keys[1..])).is_some(),
                    "queries of {queries:?} and keys of {keys:?} differ in batch or features"
                );
                shapes.set_output(0, [queries[1].saturating_mul(queries[2]), queries[0], keys[0]])
            }
            Product::Mix { values } => {
                let Some([positions, batch, heads, features]) = dims(values)? else { return Ok(()) };
                let queries = if values.count == 3 { positions } else { UNKNOWN };
                shapes.set_input(1, [batch.saturating_mul(heads), queries, positions])?;
                let queries = shapes.partial_input(1).map_or(UNKNOWN, |weights| weights[1]);
                shapes.set_output(0, [queries, batch, features.saturating_mul(heads)])
            }
        }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_or_mixed_precision()
    }
}

impl Operator for Interleaved {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Interleaved {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let inputs: &Values = &inputs.iter().map(|&input| graph.cast(input, outputs[0].dtype)).collect();
        let result = match self.1 {
            Product::Scores { queries, keys } => {
                let (queries, keys) = (self.matrices(graph, inputs, queries)?, self.matrices(graph, inputs, keys)?);
                let scale = (graph.shape(keys)[2] as f64).sqrt().recip();
                let queries = graph.expression([queries], |[x]| x * scale)?;
                graph.matmul((queries, false), (keys, true))?
            }
            Product::Mix { values } => {
                let values = self.matrices(graph, inputs, values)?;
                let mixed = graph.matmul((inputs[1], false), (values, false))?;
                graph.permute(mixed, &[1, 0, 2])
            }
        };
        Ok(result.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let part = |input, index, count| Interleaving { input, index, count };
    let scores = |queries, keys| move |heads| Interleaved(heads, Product::Scores { queries, keys });
    let mix = |values| move |heads| Interleaved(heads, Product::Mix { values });
    let (scoring, mixing) = ("Scaled products of queries and keys.", "Values, weighted by attention.");
    vec![
        OpDef::new(
            "_contrib_interleaved_matmul_selfatt_qk",
            scoring,
            &["queries_keys_values"],
            scores(part(0, 0, 3), part(0, 1, 3)),
        ),
        OpDef::new(
            "_contrib_interleaved_matmul_selfatt_valatt",
            mixing,
            &["queries_keys_values", "attention"],
            mix(part(0, 2, 3)),
        ),
        OpDef::new(
            "_contrib_interleaved_matmul_encdec_qk",
            scoring,
            &["queries", "keys_values"],
            scores(part(0, 0, 1), part(1, 0, 2)),
        ),
        OpDef::new(
            "_contrib_interleaved_matmul_encdec_valatt",
            mixing,
            &["keys_values", "attention"],
            mix(part(0, 1, 2)),
        ),
    ]
}
