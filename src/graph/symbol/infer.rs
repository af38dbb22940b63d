//! Shape and type inference over a whole symbol, in both directions.

use mxide_tensor::{DType, Result, Shape, Spec};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Topology;
use super::topology::{TopologyNode, Variable};
use crate::operator::{Fact, Names};
use crate::params::{MaybeDims, Param};

/// What is known of each value of a [`Topology`].
pub struct Inferred {
    pub shapes: Vec<Option<Shape>>,
    pub dtypes: Vec<Option<DType>>,
}

impl Inferred {
    pub fn spec(&self, value: usize) -> Option<Spec> {
        Some(Spec::new(self.shapes[value].clone().filter(Shape::is_known)?, self.dtypes[value]?))
    }
}

impl Topology {
    /// Infers from the given shapes, and from `__shape__` attributes for the variables that are not given.
    pub fn infer_shapes(&self, given: impl Fn(&Variable) -> Option<Shape>, numpy: bool) -> Result<Vec<Option<Shape>>> {
        let from_attr = |text: &str| {
            let Some(dims) = MaybeDims::parse(text)?.0 else { return Ok(None) };
            let shape = Shape::from_signed(dims.0)?;
            Ok(if numpy { Some(shape) } else { shape.from_legacy() })
        };
        self.infer(self.seed(given, "__shape__", from_attr)?, numpy)
    }

    /// Infers from the given types, and from `__dtype__` attributes for the variables that are not given.
    pub fn infer_dtypes(&self, given: impl Fn(&Variable) -> Option<DType>) -> Result<Vec<Option<DType>>> {
        let from_attr = |text: &str| match i32::parse(text)? {
            -1 => Ok(None),
            code => DType::from_code(code).map(Some),
        };
        self.infer(self.seed(given, "__dtype__", from_attr)?, true)
    }

    /// Infers from a spec for each variable, in order.
    pub fn infer_specs(&self, inputs: &[Spec], numpy: bool) -> Result<Inferred> {
        let (mut shapes, mut dtypes) = (vec![None; self.value_count()], vec![None; self.value_count()]);
        for (variable, spec) in self.variables.iter().zip(inputs) {
            (shapes[variable.value], dtypes[variable.value]) = (Some(spec.shape.clone()), Some(spec.dtype));
        }
        Ok(Inferred { shapes: self.infer(shapes, numpy)?, dtypes: self.infer(dtypes, numpy)? })
    }

    /// What to add to a failure of inference if shapes were given under names that no input has, which alone is harmless.
    pub fn note_on_stray_names<'a>(&self, given: impl Iterator<Item = &'a str>) -> String {
        let known: FxHashSet<_> = self.variables.iter().map(|variable| &*variable.name).collect();
        let mut strays: Vec<_> = given.filter(|name| !known.contains(name)).collect();
        if strays.is_empty() {
            return String::new();
        }
        strays.sort_unstable();
        let inputs: Names = self.variables.iter().map(|variable| variable.name.to_string()).collect();
        format!("; no input is named {}, and the inputs are {inputs}", strays.join(" or "))
    }

    fn seed<F: Fact>(
        &self,
        given: impl Fn(&Variable) -> Option<F>,
        key: &str,
        from_attr: impl Fn(&str) -> Result<Option<F>>,
    ) -> Result<Vec<Option<F>>> {
        let mut facts = vec![None; self.value_count()];
        for variable in &self.variables {
            facts[variable.value] = match (given(variable), self.nodes[variable.node].attr(key)) {
                (None, Some(text)) => {
                    from_attr(&text).map_err(|error| error.within(format_args!("{key} of {}", variable.name)))?
                }
                (given, _) => given,
            };
        }
        Ok(facts)
    }

    /// Sweeps forwards and backwards until nothing more is learnt. A node whose facts are all known is not visited
    /// again.
    pub fn infer<F: Fact>(&self, mut facts: Vec<Option<F>>, numpy: bool) -> Result<Vec<Option<F>>> {
        self.check_composed()?;
        let mut open: Vec<&TopologyNode> = self.nodes.iter().filter(|node| node.op.is_some()).collect();
        loop {
            let (mut has_learnt, mut still_open) = (false, Vec::new());
            for node in open {
                let (is_settled, is_new) = apply_rule(node, &mut facts, numpy)?;
                has_learnt |= is_new;
                if !is_settled {
                    still_open.push(node);
                }
            }
            if !has_learnt {
                return Ok(facts);
            }
            still_open.reverse();
            open = still_open;
        }
    }
}

/// Returns whether the node's facts are complete and checked, and whether anything was learnt.
fn apply_rule<F: Fact>(node: &TopologyNode, facts: &mut [Option<F>], numpy: bool) -> Result<(bool, bool)> {
    let Some(op) = &node.op else { return Ok((true, false)) };
    let values = || node.inputs.iter().copied().chain(node.outputs.clone());
    let mut local: SmallVec<[_; 6]> = values().map(|value| facts[value].clone()).collect();
    let is_complete = |facts: &[Option<F>]| facts.iter().all(|fact| fact.as_ref().is_some_and(F::is_complete));
    let (inputs, outputs) = local.split_at_mut(node.inputs.len());
    let had_inputs = is_complete(inputs);
    op.infer_at(&node.name, inputs, outputs, numpy).map_err(|error| op.blame(error, &node.name))?;
    let (is_settled, mut has_learnt) = (had_inputs && is_complete(outputs), false);
    for (value, fact) in values().zip(local) {
        // A value that feeds the node twice may have learnt two things; the next visit finds any conflict.
        let merged = match (&facts[value], fact) {
            (Some(known), Some(fact)) => known.merge(&fact),
            (_, fact) => fact,
        };
        if merged.is_some() && merged != facts[value] {
            (facts[value], has_learnt) = (merged, true);
        }
    }
    Ok((is_settled, has_learnt))
}
