//! The pass Gradient.

use mxide_tensor::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{NnvmGraph, check_length};
use crate::symbol::Entry;
use crate::{Op, Symbol, Topology};

/// The variables of a copy of the graph. Each has a name of its own, and stands for a value outside.
#[derive(Default)]
struct StandIns(FxHashMap<String, Entry>);

impl StandIns {
    fn add(&mut self, outside: Entry) -> (String, Entry) {
        let name = format!("input{}", self.0.len());
        self.0.insert(name.clone(), outside);
        let variable = Symbol::variable(&name).outputs.remove(0);
        (name, variable)
    }
}

impl NnvmGraph {
    /// Gives the gradients by `grad_xs` of `grad_ys`, whose own gradients are `grad_ys_out_grad`.
    pub fn gradient(self) -> Result<Self> {
        let (ys, xs): (Symbol, Symbol) = (self.required("grad_ys")?, self.required("grad_xs")?);
        let heads: Symbol = self.required("grad_ys_out_grad")?;
        check_length("grad_ys_out_grad", heads.output_count(), ys.output_count())?;
        ensure!(xs.output_count() > 0, "the attribute grad_xs is empty");
        let [add, multiply, zeros, stop] =
            ["elemwise_add", "elemwise_mul", "zeros_like", "BlockGrad"].map(|name| Op::named(name, &[]));
        let (add, multiply, zeros, stop) = (add?, multiply?, zeros?, stop?);

        let topology = Topology::new(&Symbol::group(&[ys.clone(), xs]))?;
        let wanted = &topology.outputs[ys.output_count()..];
        let mut names: FxHashMap<usize, String> = wanted.iter().map(|&value| (value, String::new())).collect();
        let mut stand_ins = StandIns::default();
        let copy = topology.rebuild(|index, data| {
            let node = &topology.nodes[index];
            let mut copies = node.remake(data);
            for (value, copy) in node.outputs.clone().zip(&mut copies) {
                if node.op.is_none() {
                    let name;
                    (name, *copy) = stand_ins.add(node.entry(0));
                    names.insert(value, name);
                } else if let Some(name) = names.get_mut(&value) {
                    // The gradient by an inner value is that by a zero which is added to it.
                    let zero;
                    (*name, zero) = stand_ins.add(Symbol::apply_to(&zeros, "zero", [node.entry(copy.index)]));
                    *copy = Symbol::apply_to(&add, &node.name, [copy.clone(), zero]);
                }
            }
            Ok(copies)
        })?;

        let (ys, xs) = copy.outputs.split_at(ys.output_count());
        let weighted = ys
            .iter()
            .zip(heads.outputs)
            .map(|(y, head)| Symbol::apply_to(&multiply, "weighted", [y.clone(), stand_ins.add(head).1]));
        // This keeps a value that no output depends on in the graph, with a gradient of zero.
        let kept = xs.iter().map(|x| Symbol::apply_to(&stop, "kept", [x.clone()]));
        let names: Vec<_> = wanted.iter().map(|value| names[value].as_str()).collect();
        let mut gradient = Symbol { outputs: weighted.chain(kept).collect() }.gradient("gradient", &names)?;
        let variables = Topology::new(&gradient)?.variables;
        let outside = variables.iter().map(|variable| Symbol { outputs: vec![stand_ins.0[&*variable.name].clone()] });
        gradient.compose("", &outside.collect::<Vec<_>>(), &[])?;
        Ok(Self::new(gradient))
    }
}
