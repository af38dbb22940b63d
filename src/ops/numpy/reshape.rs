//! Operators that give the same elements another shape.

use mxide_graph::builtin;
use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::{product, reduced};
use mxide_ops_tensor::{comparable_sizes, keep_size, split_dim, squeezed_axes};

use crate::building::without;

const INFER: i64 = -1;
const KEEP: i64 = -2;
const DROP_ONE: i64 = -3;
const KEEP_REST: i64 = -4;
const MERGE_TWO: i64 = -5;
const SPLIT: i64 = -6;

params! {
    struct Plain {
        /// The new dimensions, of which one may be -1 to be inferred.
        newshape: Dims,
        /// The order of the elements, which must be C.
        order: String = "C".into(),
    }
}

params! {
    struct Coded {
        /// The new dimensions, or codes: -1 infers a dimension, -2 keeps one, -3 drops one of length 1, -4 keeps all
        /// that remain, -5 merges two, and -6 splits one into the next two values.
        newshape: Dims,
        /// Match codes to dimensions from the right.
        reverse: bool = false,
        /// The order of the elements, which must be C.
        order: String = "C".into(),
    }
}

struct Reshape {
    params: Coded,
    least_code: i64,
}

impl Reshape {
    fn resolve(&self, input: &Shape) -> Result<Shape> {
        let Coded { newshape, reverse, .. } = &self.params;
        let invalid = |why: &str| error!("cannot reshape {input} to {newshape}: {why}");
        let (mut dims, mut codes) = (input.to_vec(), newshape.to_vec());
        if *reverse {
            dims.reverse();
            codes.reverse();
        }
        let (mut dims, mut codes) = (dims.into_iter(), codes.into_iter());
        let (mut output, mut inferred_at) = (Shape::default(), None);
        let too_few = || invalid("the input has too few dimensions");
        while let Some(code) = codes.next() {
            let dim = dims.next();
            match code {
                0.. => output.push(code as usize),
                INFER if inferred_at.replace(output.len()).is_none() => output.push(1),
                INFER => return Err(invalid("only one dimension can be inferred")),
                KEEP => output.push(dim.ok_or_else(too_few)?),
                DROP_ONE if matches!(dim, Some(1 | UNKNOWN)) => {}
                DROP_ONE => return Err(invalid("only a dimension of 1 can be dropped")),
                KEEP_REST => output.extend(dim.into_iter().chain(dims.by_ref())),
                MERGE_TWO => output.push(product(&[dim.ok_or_else(too_few)?, dims.next().ok_or_else(too_few)?])),
                _ => {
                    let parts = codes.next().zip(codes.next()).and_then(|parts| split_dim(dim?, parts));
                    output.extend(parts.ok_or_else(|| invalid("a dimension cannot be split so"))?);
                }
            }
        }
        if let Some(at) = inferred_at {
            let regroups = newshape.iter().any(|&code| code <= MERGE_TWO);
            output[at] = match comparable_sizes(input, &output, regroups) {
                (UNKNOWN, _) | (_, UNKNOWN) => UNKNOWN,
                (size, rest) if rest != 0 && size % rest == 0 => size / rest,
                (size, rest) => return Err(invalid(&format!("no single dimension times {rest} makes {size}"))),
            };
        }
        if *reverse {
            output.reverse();
        }
        Ok(output)
    }
}

impl Signature for Reshape {
    fn check(&self) -> Result<()> {
        let (Coded { newshape, order, .. }, least) = (&self.params, self.least_code);
        ensure!(newshape.iter().all(|&code| code >= least), "no value of newshape {newshape} may be below {least}");
        ensure!(order == "C", NotImplemented: "order must be C, not {order}");
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match shapes.partial_input(0) {
            Some(input) => shapes.set_output(0, self.resolve(&input)?)?,
            None if self.least_code == INFER => shapes.set_output_to_param(0, Some(&self.params.newshape))?,
            None => {}
        }
        keep_size(shapes)
    }
}

impl Operator for Reshape {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

operator! {
    /// Removes axes of length 1.
    "_np_squeeze" ("a") => struct Squeeze {
        /// The axes to remove. By default, all that have length 1.
        axis: Option<Dims> = None,
    }
}

impl Signature for Squeeze {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let named = self.axis.as_ref().filter(|axes| !(input.is_empty() && matches!(axes[..], [0 | -1])));
        let Some(axes) = squeezed_axes(&input, named)? else { return Ok(()) };
        shapes.set_input(0, reduced(&input, &axes, true))?;
        shapes.set_output(0, without(&input, &axes))
    }
}

impl Operator for Squeeze {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

pub fn operators() -> Vec<OpDef> {
    let about = "Gives an array another shape of the same size.";
    let plain =
        |Plain { newshape, order }| Reshape { params: Coded { newshape, reverse: false, order }, least_code: INFER };
    vec![
        OpDef::new("_np_copy", "Copies an array.", &["a"], |()| builtin::Reshape),
        OpDef::new("_np_reshape", about, &["a"], plain),
        OpDef::new("_npx_reshape _npi_reshape", about, &["a"], |params| Reshape { params, least_code: SPLIT }),
        Squeeze::def(),
    ]
}
