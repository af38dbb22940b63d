//! A BatchNorm that no layer has taken in, as in training, applies the ReLU that follows it.

use mxide_graph::fusion::{Found, Fusion, Stage, op, op_where};
use mxide_graph::prelude::*;

use crate::batch_norm::{BatchNorm, Frozen, Rectified};

fn is_relu(op: &Op) -> bool {
    op.expression().is_some_and(|program| program.is_like(&Program::new(|[x]| x.relu())))
}

fn rectify<N: Operator + Clone>(graph: &mut Graph, found: &Found) -> Result<Option<Value>>
where
    Rectified<N>: Operator,
{
    let rectified = Rectified(found.operator::<N>(graph, "norm"));
    let node = found.node(graph, "norm");
    // An expression may also broadcast its input.
    if *graph.spec(found.last) != node.outputs[0] {
        return Ok(None);
    }
    graph.layer = node.name;
    Ok(Some(graph.add(Op::internal("BatchNorm", rectified), &node.inputs, node.outputs)[0]))
}

pub fn fusions() -> Vec<Fusion> {
    let fusion = |norm, replace| Fusion {
        stage: Stage::Arranged,
        serves: |_| true,
        pattern: op_where(is_relu, [norm]),
        replace,
    };
    vec![
        fusion(op::<BatchNorm>([]).named("norm"), rectify::<BatchNorm>),
        fusion(op::<Frozen>([]).named("norm"), rectify::<Frozen>),
    ]
}
