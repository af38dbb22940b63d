//! The operators that MXNet 1.6 had and 1.9.1 has not, for that release's front end and its saved symbols.

use mxide_graph::prelude::*;

/// These are found by name but not listed. Python makes a function of each listed `_np_*` operator, which in a later
/// front end would replace its own `mx.np.ones_like`, `zeros_like`, `broadcast_to` and `random.shuffle`.
pub const UNLISTED: [&str; 4] = ["_np_ones_like", "_np_zeros_like", "_np_broadcast_to", "_np__random_shuffle"];

struct Filled(Program);

impl Signature for Filled {}

impl Operator for Filled {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }
}

/// A later operator under its earlier name. An alias would be saved by the later one, which 1.6 cannot read.
fn renamed(family: Vec<OpDef>, later: &str, earlier: &'static str) -> OpDef {
    let def = family.into_iter().find(|def| def.name() == later);
    def.expect("the family declares it").renamed(earlier)
}

pub fn operators() -> Vec<OpDef> {
    let [ones_like, zeros_like, broadcast_to, shuffle] = UNLISTED;
    let filled = |value: f64| move |()| Filled(Program::new(|[_]| value.into()));
    vec![
        OpDef::new(ones_like, "Ones in the shape and type of an array.", &["a"], filled(1.0)),
        OpDef::new(zeros_like, "Zeros in the shape and type of an array.", &["a"], filled(0.0)),
        renamed(mxide_ops_numpy::operators(), "_npi_broadcast_to", broadcast_to),
        renamed(mxide_ops_random::operators(), "_shuffle", shuffle),
    ]
}
