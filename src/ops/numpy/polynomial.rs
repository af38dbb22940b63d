//! The values of a polynomial.

use mxide_graph::prelude::*;

use crate::building::{flattened, positions};

operator! {
    /// The polynomial with coefficients p, highest power first, at each element of x.
    "_npi_polyval" ("p", "x") => pub struct Polynomial {}
}

/// Horner's rule, a coefficient at a time over a tile, so that the inner loop vectorises.
fn evaluate<T: Number>(coefficients: &[T], points: &[T], values: &mut [T], step: impl Fn(T, T, T) -> T + Sync) {
    const TILE: usize = 1024;
    parallel::for_rows(values, 1, coefficients.len(), |first, values| {
        for (values, points) in values.chunks_mut(TILE).zip(points[first..].chunks(TILE)) {
            values.fill(coefficients.first().copied().unwrap_or(T::ZERO));
            for &coefficient in coefficients.iter().skip(1) {
                values.iter_mut().zip(points).for_each(|(value, &x)| *value = step(*value, x, coefficient));
            }
        }
    });
}

impl Signature for Polynomial {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, Shape::unknown(1))?;
        shapes.same([1], [0])
    }
}

impl Operator for Polynomial {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (p, x, dy) = (g.input(0), g.input(1), g.grad(0));
        let Some(degree) = g.shape(p)[0].checked_sub(1) else { return Ok(()) };
        let working = g.dtype(x).as_float();
        let at = positions(g, degree + 1, working)?;
        let powers = g.expression([at], |[at]| degree as f64 - at)?;
        g.set(0, |g| {
            let (x, dy, powers) = (flattened(g, x)?, flattened(g, dy)?, g.reshape(powers, [degree + 1, 1])?);
            let terms = g.expression([powers, x, dy], |[power, x, dy]| dy * x.pow(power))?;
            g.sum_to(terms, [degree + 1, 1])
        })?;
        g.set(1, |g| {
            let derived = g.expression([powers, p], |[power, p]| power * p)?;
            let (derived, x) = (g.slice(derived, 0, 0, degree), g.cast(x, working));
            let spec = g.spec(x).clone();
            let slope = g.add_one("_npi_polyval", Self {}, &[derived, x], spec);
            g.expression([dy, slope], |[dy, slope]| dy * slope)
        })
    }
}

impl Kernel for Polynomial {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (p, x) = (inputs[0], inputs[1]);
        if x.dtype.is_float() {
            with_float!(x.dtype, T => evaluate::<T>(p.data(), x.data(), outputs[0].data(), |sum, x, c| sum * x + c));
        } else {
            evaluate::<i64>(p.data(), x.data(), outputs[0].data(), |sum, x, c| sum.wrapping_mul(x).wrapping_add(c));
        }
        Ok(())
    }
}
