//! Applies fusions to a graph, in a time that follows its size.

use mxide_tensor::{Result, ensure};

use super::pattern::Search;
use super::{Fusion, Target};
use crate::builtin::Reshape;
use crate::{Graph, Node, Op, Value};

/// Visits the nodes in order, and tries the fusions on each until none applies. So a node that a fusion made can be
/// part of a later node's match, and a long chain is fused one link at a time.
pub fn apply(graph: &mut Graph, fusions: &[&Fusion], target: Target) -> Result<()> {
    if fusions.is_empty() {
        return Ok(());
    }
    let mut uses = Uses(graph.use_counts().iter().map(|counts| counts.iter().sum()).collect());
    let mut has_changed = false;
    for node in 0..graph.nodes.len() {
        let may_fuse = |node: &Node| node.op.is_some() && node.outputs.len() == 1;
        while may_fuse(&graph.nodes[node]) && fuse_at(graph, fusions, target, &mut uses, node)? {
            has_changed = true;
        }
    }
    if has_changed {
        graph.compact();
    }
    Ok(())
}

/// Returns whether some fusion has replaced the node.
fn fuse_at(graph: &mut Graph, fusions: &[&Fusion], target: Target, uses: &mut Uses, node: usize) -> Result<bool> {
    let last = Value { node, index: 0 };
    for fusion in fusions {
        let Some(found) = Search::run(graph, &uses.0, &fusion.pattern, last, target) else { continue };
        let first_new = graph.nodes.len();
        graph.layer = graph.nodes[node].name.clone();
        let Some(result) = (fusion.replace)(graph, &found)? else {
            graph.nodes.truncate(first_new);
            continue;
        };
        let [before, after] = [last, result].map(|value| graph.spec(value));
        ensure!(before.bytes() == after.bytes() && before.dtype == after.dtype, "a fusion made {after} of {before}");

        // The replacement moves into the node's place, so that its readers stay as they are.
        let mut replacement = graph.nodes[result.node].clone();
        if result.node < first_new || replacement.outputs[..] != [before.clone()] {
            replacement.op = Some(Op::internal("_reshape", Reshape));
            replacement.inputs = result.alone();
            replacement.outputs = [before.clone()].into();
        }
        let replaced = std::mem::replace(&mut graph.nodes[node], replacement);
        uses.0.resize(graph.nodes.len(), 0);
        uses.add(graph, &graph.nodes[node].inputs, first_new);
        uses.remove(graph, &replaced.inputs);
        return Ok(true);
    }
    Ok(false)
}

/// For each node, how many readers that are still alive its outputs have.
struct Uses(Vec<usize>);

impl Uses {
    /// A new node's own reads count from its first use on.
    fn add(&mut self, graph: &Graph, reads: &[Value], first_new: usize) {
        let mut reads = reads.to_vec();
        while let Some(Value { node, .. }) = reads.pop() {
            self.0[node] += 1;
            if node >= first_new && self.0[node] == 1 {
                reads.extend(&graph.nodes[node].inputs);
            }
        }
    }

    fn remove(&mut self, graph: &Graph, reads: &[Value]) {
        let mut reads = reads.to_vec();
        while let Some(Value { node, .. }) = reads.pop() {
            self.0[node] -= 1;
            if self.0[node] == 0 {
                reads.extend(&graph.nodes[node].inputs);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use mxide_tensor::{DType, Spec};

    use super::*;
    use crate::builtin::SumTo;
    use crate::fusion::{Stage, any, op};

    /// A sum of a sum is one sum.
    fn one_sum() -> Fusion {
        Fusion {
            stage: Stage::Expanded,
            serves: |_| true,
            pattern: op::<SumTo>([op::<SumTo>([any("terms")]).reshaped()]).of_type(DType::F32),
            replace: |graph, found| graph.sum_to(found.value("terms"), graph.shape(found.last)).map(Some),
        }
    }

    /// Sums over one axis after another, and returns each result.
    fn three_sums(dtype: DType) -> (Graph, [Value; 3]) {
        let mut graph = Graph::new(true);
        let mut value = graph.add_input(Spec::new([2, 3, 4], dtype));
        let sums = [[2, 3, 1], [2, 1, 1], [1, 1, 1]].map(|shape| {
            value = graph.sum_to(value, shape).unwrap();
            value
        });
        (graph, sums)
    }

    fn operators_left(mut graph: Graph, outputs: &[Value]) -> usize {
        graph.outputs = outputs.to_vec();
        let specs = graph.specs(outputs);
        apply(&mut graph, &[&one_sum()], Target::new(crate::fusion::Purpose::Inference, mxide_tensor::Device::CPU))
            .unwrap();
        assert_eq!(graph.specs(&graph.outputs), specs);
        graph.nodes.iter().flat_map(|node| &node.op).count()
    }

    #[test]
    fn a_chain_is_fused_link_by_link() {
        let (graph, sums) = three_sums(DType::F32);
        assert_eq!(operators_left(graph, &sums[2..]), 1);
    }

    #[test]
    fn a_value_with_a_second_reader_stays() {
        let (graph, sums) = three_sums(DType::F32);
        assert_eq!(operators_left(graph.clone(), &[sums[0], sums[2]]), 2);
        assert_eq!(operators_left(graph, &sums), 3);
    }

    #[test]
    fn another_type_does_not_match() {
        let (graph, sums) = three_sums(DType::F64);
        assert_eq!(operators_left(graph, &sums[2..]), 3);
    }
}
