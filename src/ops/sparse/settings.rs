//! Reads the parameters of another family's operator.

use mxide_graph::params::{Param, parse_field};
use mxide_graph::prelude::*;
use mxide_tensor::Format;

pub fn setting<T: Param>(op: &Op, name: &str, default: T) -> Result<T> {
    match op.source() {
        Some((_, attrs)) => parse_field(attrs, name, Some(default)),
        None => Ok(default),
    }
}

pub fn format(op: &Op, name: &str) -> Result<Option<Format>> {
    Ok(match &*setting(op, name, String::new())? {
        "default" => Some(Format::Dense),
        "row_sparse" => Some(Format::RowSparse),
        "csr" => Some(Format::Csr),
        _ => None,
    })
}
