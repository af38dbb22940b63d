//! NumPy operators. None is implemented: these are the names that `import mxnet` looks up, and using one is an error.

use mxide_graph::prelude::*;

const DECLARED: &[&str] = &[
    "_np_all",
    "_np_any _np_sometrue",
    "_np_atleast_1d",
    "_np_atleast_2d",
    "_np_atleast_3d",
    "_np_copy",
    "_np_diag",
    "_np_diagflat",
    "_np_diagonal",
    "_np_dot",
    "_np_max _np_amax",
    "_np_min _np_amin",
    "_np_moveaxis",
    "_np_prod _np_product",
    "_np_reshape",
    "_np_roll",
    "_np_squeeze",
    "_np_sum",
    "_np_trace",
    "_np_transpose",
    "_npx_constraint_check",
    "_npx_nonzero _npi_nonzero",
    "_npx_reshape _npi_reshape",
];

pub fn operators() -> Vec<OpDef> {
    let refuse = |_: &_| bail!(NotImplemented: "this operator is not implemented");
    DECLARED.iter().map(|names| OpDef::from_attrs(names, "Not implemented.", &["a"], Vec::new, refuse)).collect()
}
