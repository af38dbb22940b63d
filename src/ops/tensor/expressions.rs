//! Small expressions that depend on a shape, end in a reduction, or have a gradient other than their slope.

use mxide_graph::prelude::*;
use mxide_graph::sparse;
use mxide_kernels::reduce::{Reduction, reduce};
use mxide_tensor::Format;

use crate::rules::Storage;

/// An expression whose gradient is the one that arrives, times a factor.
struct StraightThrough(Program, Scalar);

impl Signature for StraightThrough {}

impl Operator for StraightThrough {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        g.set(0, |g| g.expression([dy], |[dy]| dy * self.1))
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(sparse::on_stored_cells(inputs, 0))
    }
}

impl Kernel for StraightThrough {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.0.evaluate(inputs, outputs)
    }
}

params! {
    struct Multiplier {
        /// The gradient's factor.
        scalar: Scalar = Scalar::Integer(1),
        /// Whether scalar is an integer, which makes no difference.
        #[ignored = "the result has the data's type for any scalar"]
        is_int: bool = true,
    }
}

params! {
    struct Quadratic {
        /// The factor of the square.
        a: f32 = 0.0,
        /// The factor of x.
        b: f32 = 0.0,
        /// The constant term.
        c: f32 = 0.0,
    }
}

/// The expression of a [`Quadratic`].
struct Parabola(Program);

impl Signature for Parabola {}

impl Operator for Parabola {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let stays_sparse = inputs[0].0 == Format::Csr && sparse::keeps_zeros(&self.0)?;
        Ok(sparse::on_stored_cells(inputs, 0).filter(|_| stays_sparse))
    }
}

operator! {
    /// Divides an array by the square root of its last dimension.
    "_contrib_div_sqrt_dim" ("data") => struct DivSqrtDim {}
}

impl Signature for DivSqrtDim {}

impl Operator for DivSqrtDim {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for DivSqrtDim {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let root = outputs[0].shape.last().map_or(1.0, |&dim| (dim as f64).sqrt());
        // As with any scalar, integers are divided by its whole part.
        let root = if outputs[0].dtype.is_float() { root } else { root.trunc() };
        Ok(Values::from_slice(&[graph.expression([inputs[0]], |[x]| x / root)?]))
    }
}

operator! {
    /// Whether each element of a is within atol + rtol * abs(b) of that of b.
    "_contrib_allclose" ("a", "b") => struct AllClose {
        /// The relative tolerance.
        rtol: f32 = 1e-5,
        /// The absolute tolerance.
        atol: f32 = 1e-8,
        /// Count NaN as close to NaN.
        equal_nan: bool = true,
    }
}

impl Signature for AllClose {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [])?;
        // MXNet's result is a scalar even without NumPy's semantics.
        shapes.numpy = true;
        shapes.set_output(0, Shape::default())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same([0, 1], [])?;
        dtypes.set_output(0, DType::U8)
    }
}

impl Operator for AllClose {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for AllClose {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let is_close = Program::new(|[a, b]| {
            let is_near = (a - b).abs().le(b.abs() * f64::from(self.rtol) + f64::from(self.atol));
            let are_nan = a.ne(a) * b.ne(b) * f64::from(u8::from(self.equal_nan));
            select(b.abs().lt(f64::INFINITY), is_near, a.eq(b) + are_nan)
        });
        let (shape, mut all) = (inputs[0].shape, [1.0]);
        let mut flags = Scratch::<f32>::new(shape.size())?;
        is_close.evaluate(inputs, &mut [TensorMut::of(shape, &mut flags)])?;
        reduce(Reduction::Product, &flags, shape, &Shape::default(), &mut all)?;
        outputs[0].store(&all);
        Ok(())
    }
}

operator! {
    /// Copies an array to a kind of storage.
    "cast_storage" | "_sparse_cast_storage" ("data") => struct CastStorage {
        /// The result's storage.
        stype: Storage,
    }
}

impl Signature for CastStorage {}

impl Operator for CastStorage {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }

    fn traits(&self) -> Traits {
        Traits { makes_sparse: self.stype.is_sparse(), ..Traits::default() }
    }

    fn sparse(&self, _: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(Some(sparse::copy(self.stype.format())))
    }
}

pub fn operators() -> Vec<OpDef> {
    let passing = |names, about, function: fn(Expr) -> Expr| {
        OpDef::new(names, about, &["data"], move |()| {
            StraightThrough(Program::new(|[x]| function(x)), Scalar::Integer(1))
        })
    };
    let multiplier = |Multiplier { scalar, .. }| StraightThrough(Program::new(|[x]| x), scalar);
    let quadratic =
        |Quadratic { a, b, c }| Parabola(Program::new(|[x]| (x * f64::from(a) + f64::from(b)) * x + f64::from(c)));
    vec![
        passing("_contrib_round_ste _sparse__contrib_round_ste", "Rounds, but passes the gradient on.", Expr::round),
        passing("_contrib_sign_ste _sparse__contrib_sign_ste", "The sign, but passes the gradient on.", Expr::sign),
        OpDef::new("_contrib_gradientmultiplier", "Copies data, and scales its gradient.", &["data"], multiplier),
        OpDef::new("_contrib_quadratic", "a * x * x + b * x + c.", &["data"], quadratic),
        DivSqrtDim::def(),
        AllClose::def(),
        CastStorage::def(),
    ]
}
