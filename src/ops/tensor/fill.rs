//! Arrays of one value.

use mxide_graph::prelude::*;
use mxide_graph::sparse::if_zero_stays;

params! {
    pub struct Blank {
        /// The result's shape.
        pub shape: Dims = Dims::default(),
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        pub dtype: TypeIn<{ types::ALL }> = TypeIn(DType::F32),
    }
}

params! {
    struct Full {
        /// The result's shape.
        shape: MaybeDims = MaybeDims(None),
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: TypeIn<{ types::ALL }> = TypeIn(DType::F32),
        /// The value of every element.
        value: Scalar,
    }
}

params! {
    struct Untyped {
        /// The result's shape.
        shape: MaybeDims = MaybeDims(None),
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type as a code, or -1 to infer it.
        dtype: i32 = -1,
    }
}

params! {
    struct SetValue {
        /// The value of every element.
        src: Scalar => "real_t",
    }
}

struct Fill {
    shape: Option<Dims>,
    dtype: i32,
    program: Program,
}

impl Fill {
    fn new(shape: Option<Dims>, dtype: i32, value: Scalar) -> Self {
        Self { shape, dtype, program: Program::new(|[]| value.into()) }
    }
}

impl Signature for Fill {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output_to_param(0, self.shape.as_ref())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        if self.dtype == -1 { Ok(()) } else { dtypes.set_output(0, DType::from_code(self.dtype)?) }
    }
}

impl Operator for Fill {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.program)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        if_zero_stays(&self.program, inputs)
    }
}

/// Fills the output that it is given, or else makes one element.
struct Refill(Program);

impl Signature for Refill {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, shapes.partial_output(0).unwrap_or([1].into()))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, dtypes.output(0).unwrap_or(DType::F32))
    }
}

impl Operator for Refill {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }
}

/// Declares an operator that makes an array of one value.
pub fn blank(names: &'static str, description: &'static str, value: i64) -> OpDef {
    OpDef::new(names, description, &[], move |blank: Blank| {
        Fill::new(Some(blank.shape), blank.dtype.0.code(), Scalar::Integer(value))
    })
}

pub fn operators() -> Vec<OpDef> {
    let full = |name| {
        OpDef::new(name, "An array of one value.", &[], |full: Full| {
            Fill::new(full.shape.0, full.dtype.0.code(), full.value)
        })
    };
    vec![
        blank("_zeros", "An array of zeros.", 0),
        blank("_ones", "An array of ones.", 1),
        full("_full"),
        full("_npi_full").standing_for("_full"),
        OpDef::new("_zeros_without_dtype", "An array of zeros whose type is inferred.", &[], |zeros: Untyped| {
            Fill::new(zeros.shape.0, zeros.dtype, Scalar::Integer(0))
        }),
        OpDef::new("_set_value", "Fills the output with one value.", &[], |SetValue { src }| {
            Refill(Program::new(|[]| src.into()))
        }),
    ]
}
