//! `round`, which `numpy.round(array, decimals)` reaches too, through the array's method of that name.

use mxide_graph::Attrs;
use mxide_graph::params::parse_field;
use mxide_graph::prelude::*;

use crate::sparsity::{Elementwise, Sparsity};

/// Rounds as NumPy does, to so many decimal places.
struct ToDecimals(i32);

impl Signature for ToDecimals {}

impl Operator for ToDecimals {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for ToDecimals {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        Ok(graph.call("_npi_around", &[("decimals", &self.0)], inputs)?.alone())
    }
}

/// MXNet lists no parameter, and so accepts any attribute.
fn build(attrs: &Attrs) -> Result<Box<dyn Operator>> {
    Ok(match parse_field::<Option<i32>>(attrs, "decimals", Some(None))? {
        None | Some(0) => Box::new(Elementwise(Program::new(|[x]| x.round()), Sparsity::Kept)),
        Some(decimals) => Box::new(ToDecimals(decimals)),
    })
}

pub fn def() -> OpDef {
    let description =
        "Rounds to the nearest integer, and halves away from zero. With decimals, it rounds as NumPy does.";
    OpDef::from_attrs("round _sparse_round", description, &["data"], Vec::new, build)
}
