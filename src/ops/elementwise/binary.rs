//! Each expression of two arguments is up to four operators: on equal shapes, broadcasting, with a scalar on the right,
//! and with a scalar on the left.

use std::sync::OnceLock;

use mxide_graph::prelude::*;

use crate::sparsity::{Elementwise, Sparsity};

struct Row {
    description: &'static str,
    expression: fn(Expr, Expr) -> Expr,
    /// The names of each of the four operators, or `""` if there is none.
    names: [&'static str; 4],
    sparsities: [Sparsity; 4],
}

/// An operator's [`Sparsity`] follows its names, unless its result is dense.
macro_rules! rows {
    (@sparsity) => { Sparsity::Lost };
    (@sparsity $sparsity:ident) => { Sparsity::$sparsity };
    ($($description:literal, $expression:expr => [$($names:literal $(: $sparsity:ident)?),+ $(,)?];)+) => {
        &[$(Row {
            description: $description,
            expression: $expression,
            names: [$($names),+],
            sparsities: [$(rows!(@sparsity $($sparsity)?)),+],
        }),+]
    };
}

const ARITHMETIC: &[Row] = rows! {
    "Adds.", |a, b| a + b => [
        "elemwise_add _Plus _add _plus _sparse_elemwise_add": Sum,
        "broadcast_add broadcast_plus _sparse_broadcast_add _sparse_broadcast_plus",
        "_plus_scalar _PlusScalar": Kept,
        "",
    ];
    "Adds.", |a, b| a + b => ["_grad_add": Kept, "", "_scatter_plus_scalar": OnStored, ""];
    "Subtracts.", |a, b| a - b => [
        "elemwise_sub _Minus _minus _sub _sparse_elemwise_sub": Difference,
        "broadcast_sub broadcast_minus _sparse_broadcast_sub _sparse_broadcast_minus",
        "_minus_scalar _MinusScalar": Kept,
        "_rminus_scalar _RMinusScalar",
    ];
    "Subtracts.", |a, b| a - b => ["", "", "_scatter_minus_scalar": OnStored, ""];
    "Multiplies.", |a, b| a * b => [
        "elemwise_mul _Mul _mul _sparse_elemwise_mul": Product,
        "broadcast_mul _sparse_broadcast_mul": Scaled,
        "_mul_scalar _MulScalar": OnStored,
        "",
    ];
    "Divides. Integers truncate, and give 0 for a divisor of 0.", |a, b| a / b => [
        "elemwise_div _Div _div _sparse_elemwise_div",
        "broadcast_div _sparse_broadcast_div": Scaled,
        "_div_scalar _DivScalar": OnStored,
        "_rdiv_scalar _RDivScalar",
    ];
    "Divides.", |a, b| a / b => ["_scatter_elemwise_div": OnStoredRows, "", "", ""];
    "The remainder, with the divisor's sign; 0 for a divisor of 0.", |a, b| a.modulo(b) =>
        ["_mod _Mod", "broadcast_mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar"];
    "Raises to a power.", |a, b| a.pow(b) =>
        ["_power _Power", "broadcast_power", "_power_scalar _PowerScalar", "_rpower_scalar _RPowerScalar"];
    "The greater of two.", |a, b| a.max(b) => [
        "_maximum _Maximum": Kept,
        "broadcast_maximum",
        "_maximum_scalar _MaximumScalar",
        "",
    ];
    "The lesser of two.", |a, b| a.min(b) => [
        "_minimum _Minimum": Kept,
        "broadcast_minimum",
        "_minimum_scalar _MinimumScalar",
        "",
    ];
    "The hypotenuse of two legs.", |a, b| a.hypot(b) =>
        ["", "broadcast_hypot", "_hypot_scalar _HypotScalar", ""];
    // MXNet's tests require this one's gradient to be NaN at the origin, as a square root's is.
    "The hypotenuse of two legs.", |a, b| {
        let is_origin = a.hypot(b).eq(0.0);
        select(is_origin, select(is_origin, a * a + b * b, 1.0).sqrt(), a.hypot(b))
    } => ["_hypot _Hypot": Kept, "", "", ""];
};

const COMPARISONS: &[Row] = rows! {
    "1 where equal, and 0 elsewhere.", |a, b| a.eq(b) => ["_equal _Equal", "broadcast_equal", "_equal_scalar _EqualScalar": Kept, ""];
    "1 where unequal, and 0 elsewhere.", |a, b| a.ne(b) => [
        "_not_equal _Not_Equal",
        "broadcast_not_equal",
        "_not_equal_scalar _NotEqualScalar": Kept,
        "",
    ];
    "1 where the first is greater, and 0 elsewhere.", |a, b| a.gt(b) => [
        "_greater _Greater",
        "broadcast_greater",
        "_greater_scalar _GreaterScalar": Kept,
        "",
    ];
    "1 where the first is greater or equal, and 0 elsewhere.", |a, b| a.ge(b) => [
        "_greater_equal _Greater_Equal",
        "broadcast_greater_equal",
        "_greater_equal_scalar _GreaterEqualScalar": Kept,
        "",
    ];
    "1 where the first is less, and 0 elsewhere.", |a, b| a.lt(b) => ["_lesser _Lesser", "broadcast_lesser", "_lesser_scalar _LesserScalar": Kept, ""];
    "1 where the first is less or equal, and 0 elsewhere.", |a, b| a.le(b) => [
        "_lesser_equal _Lesser_Equal",
        "broadcast_lesser_equal",
        "_lesser_equal_scalar _LesserEqualScalar": Kept,
        "",
    ];
    "1 where neither is 0, and 0 elsewhere.", |a, b| a.ne(0.0) * b.ne(0.0) =>
        ["_logical_and _Logical_And", "broadcast_logical_and", "_logical_and_scalar _LogicalAndScalar", ""];
    "0 where both are 0, and 1 elsewhere.", |a, b| a.ne(0.0).max(b.ne(0.0)) =>
        ["_logical_or _Logical_Or", "broadcast_logical_or", "_logical_or_scalar _LogicalOrScalar", ""];
    "1 where exactly one is 0, and 0 elsewhere.", |a, b| a.eq(0.0).ne(b.eq(0.0)) =>
        ["_logical_xor _Logical_Xor", "broadcast_logical_xor", "_logical_xor_scalar _LogicalXorScalar", ""];
};

pub fn operators() -> Vec<OpDef> {
    let rows = ARITHMETIC.iter().map(|row| (row, true)).chain(COMPARISONS.iter().map(|row| (row, false)));
    let defs = rows.flat_map(|(&Row { description, expression, names, sparsities }, truncates)| {
        let program = move || Program::new(|[a, b]| expression(a, b));
        let with_scalar = |is_left, sparsity| {
            move |params| WithScalar::new(params, ScalarExpression { expression, is_left }, truncates, sparsity)
        };
        [
            OpDef::new(names[0], description, &["lhs", "rhs"], move |()| Elementwise(program(), sparsities[0])),
            OpDef::new(names[1], description, &["lhs", "rhs"], move |()| Broadcast(program(), sparsities[1])),
            OpDef::new(names[2], description, &["data"], with_scalar(false, sparsities[2])),
            OpDef::new(names[3], description, &["data"], with_scalar(true, sparsities[3])),
        ]
    });
    defs.filter(|def| !def.name().is_empty()).collect()
}

/// The description and the expression of a broadcasting operator in this table, for another family to declare again.
pub fn binary_row(name: &str) -> (&'static str, fn(Expr, Expr) -> Expr) {
    let is_named = |row: &&Row| row.names[1].split(' ').next() == Some(name);
    let row = ARITHMETIC.iter().chain(COMPARISONS).find(is_named).expect("the table has this operator");
    (row.description, row.expression)
}

/// The output has the shape that all inputs broadcast to.
pub fn broadcast_inputs(shapes: &mut Shapes) -> Result<()> {
    let mut output = Shape::default();
    for input in 0..shapes.input_count() {
        let Some(input) = shapes.partial_input(input) else { return Ok(()) };
        output = output.broadcast(&input)?;
    }
    shapes.set_output(0, output)
}

struct Broadcast(Program, Sparsity);

impl Signature for Broadcast {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        broadcast_inputs(shapes)
    }
}

impl Operator for Broadcast {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.1.kernel(&self.0, inputs)
    }
}

params! {
    pub struct ScalarParams {
        /// The other operand.
        pub scalar: Scalar = Scalar::Integer(1),
        /// Whether the scalar counts as an integer. If not, an integer array gives a float64 result.
        pub is_int: bool = true,
    }
}

impl ScalarParams {
    /// The type rule of arithmetic with the scalar.
    pub fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match dtypes.input(0) {
            Some(dtype) if !dtype.is_float() && !self.is_int => dtypes.set_output(0, DType::F64),
            Some(DType::Bool) if dtypes.output(0).is_none() => dtypes.set_output(0, DType::I64),
            Some(DType::Bool) => Ok(()),
            _ => dtypes.all_same(),
        }
    }
}

/// An expression of two arguments, of which one is a scalar.
#[derive(Clone, Copy)]
pub struct ScalarExpression {
    pub expression: fn(Expr, Expr) -> Expr,
    pub is_left: bool,
}

impl ScalarExpression {
    pub fn program(self, scalar: Scalar) -> Program {
        let expression = self.expression;
        Program::new(|[x]| if self.is_left { expression(scalar.into(), x) } else { expression(x, scalar.into()) })
    }
}

struct WithScalar {
    params: ScalarParams,
    expression: ScalarExpression,
    program: Program,
    /// Whether an array of integers meets the scalar without its fraction.
    truncates: bool,
    /// Traced on first use, since most arrays hold floats.
    truncated: OnceLock<Program>,
    sparsity: Sparsity,
}

impl WithScalar {
    fn new(params: ScalarParams, expression: ScalarExpression, truncates: bool, sparsity: Sparsity) -> Self {
        Self {
            program: expression.program(params.scalar),
            params,
            expression,
            truncates,
            truncated: OnceLock::new(),
            sparsity,
        }
    }
}

impl Signature for WithScalar {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.params.dtypes(dtypes)
    }
}

impl Operator for WithScalar {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.program)
    }

    /// MXNet converts the scalar to the array's type first. One that would become 0, as in `image * 0.5`, stays.
    fn integer_expression(&self) -> Option<&Program> {
        let Scalar::Real(scalar) = self.params.scalar else { return None };
        let is_truncated = self.truncates && scalar.abs() >= 1.0;
        is_truncated.then(|| self.truncated.get_or_init(|| self.expression.program(scalar.trunc().into())))
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.sparsity.kernel(&self.program, inputs)
    }
}
