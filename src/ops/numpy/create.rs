//! Operators that make an array from parameters.

#![allow(non_snake_case, reason = "the parameters N and M")]

use std::f64::consts::TAU;

use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::joined;
use mxide_ops_tensor::{Blank, Range, blank, diagonal_window};

use crate::building::{concat, positions};
use crate::promotion::typed_by;
use crate::recipe::{Composed, Recipe};

type NumberType = TypeIn<{ types::NUMBERS }>;

/// An array of a type, from a function of the parameters.
struct Made<F>(DType, F);

impl<F: Fn(&mut Graph) -> Result<Value> + Send + Sync + 'static> Recipe for Made<F> {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, self.0)
    }

    fn build(&self, graph: &mut Graph, _: &[Value]) -> Result<Values> {
        Ok(self.1(graph)?.alone())
    }
}

fn made(dtype: DType, make: impl Fn(&mut Graph) -> Result<Value> + Send + Sync + 'static) -> impl Operator {
    Composed(Made(dtype, make))
}

params! {
    struct Eye {
        /// The number of rows.
        N: i64,
        /// The number of columns; by default, as many as rows.
        M: Option<i64> = None => ", optional, default=None",
        /// How far above the main diagonal the ones lie.
        k: i64 = 0,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: NumberType = TypeIn(DType::F32),
    }
}

fn eye(dims: Dims, k: i64, dtype: DType) -> impl Operator {
    made(dtype, move |graph| {
        let shape = dims.sizes("the shape", 0)?;
        ensure!(shape.len() == 2, "the shape {dims} must have 2 dimensions");
        let diagonal = diagonal_window(&shape, [0, 1], k)?;
        let ones = graph.constant(1.0, Spec::new(diagonal.shape(), dtype));
        Ok(graph.scatter(ones, diagonal, shape))
    })
}

params! {
    struct Indices {
        /// The grid's shape.
        dimensions: Dims,
        /// The result's type.
        dtype: NumberType = TypeIn(DType::I32),
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
    }
}

fn indices(Indices { dimensions, dtype: TypeIn(dtype), .. }: Indices) -> impl Operator {
    made(dtype, move |graph| {
        let shape = dimensions.sizes("dimensions", 0)?;
        let grid = Spec::new(joined(&[&[shape.len().min(1)], &shape]), dtype);
        grid.check()?;
        if grid.shape.size() == 0 {
            return Ok(graph.constant(0.0, Spec::new(grid.shape.with(0, shape.len()), dtype)));
        }
        let plane = |axis: usize| {
            let line = positions(graph, shape[axis], dtype)?;
            let line = graph.reshape(line, shape[axis..].iter().map(|_| 1).collect::<Shape>().with(0, shape[axis]))?;
            Ok(graph.broadcast(line, grid.clone()))
        };
        let planes: Values = (0..shape.len()).map(plane).collect::<Result<_>>()?;
        concat(graph, &planes, 0)
    })
}

params! {
    struct Logspace {
        /// The first exponent.
        start: f64,
        /// The bound of the exponents.
        stop: f64,
        /// The number of values.
        num: i32,
        /// Make stop the last exponent.
        endpoint: bool = true,
        /// What is raised to each exponent.
        base: f64 = 10.0,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: NumberType = TypeIn(DType::F32),
    }
}

fn logspace(Logspace { start, stop, num, endpoint, base, dtype, .. }: Logspace) -> impl Operator {
    made(dtype.0, move |graph| {
        ensure!(num >= 0, "num must not be negative, but is {num}");
        let step = (stop - start) / f64::from((num - i32::from(endpoint)).max(1));
        let at = positions(graph, num as usize, DType::F64)?;
        graph.expression([at], |[at]| Expr::from(base).pow(start + at * step))
    })
}

params! {
    struct Taper {
        /// The number of points.
        M: Option<i64> = None => ", optional, default=None",
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: NumberType = TypeIn(DType::F32),
    }
}

/// A window that is a sum of cosines: a constant, and the weights of one period and of two.
fn taper(Taper { M, dtype, .. }: Taper, [constant, once, twice]: [f64; 3]) -> impl Operator {
    made(dtype.0, move |graph| {
        let len = M.ok_or_else(|| error!("M must be given"))?.max(0);
        let at = positions(graph, len as usize, DType::F64)?;
        graph.expression([at], |[at]| {
            let angle = at * (TAU / (len - 1) as f64);
            let curve = constant + once * angle.cos();
            match len {
                1 => 1.0.into(),
                _ if twice == 0.0 => curve,
                _ => curve + twice * (2.0 * angle).cos(),
            }
        })
    })
}

params! {
    struct FullLike {
        /// The value of every element.
        fill_value: Scalar,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type. By default it is the input's.
        dtype: Option<TypeIn<{ types::ALL }>> = None,
    }
}

struct Refilled(Program, Option<DType>);

impl Signature for Refilled {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_by(dtypes, self.1, |dtype| dtype)
    }
}

impl Operator for Refilled {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }
}

pub fn operators() -> Vec<OpDef> {
    let window = |name, about, weights| OpDef::new(name, about, &[], move |params| taper(params, weights));
    let full_like = |FullLike { fill_value, dtype, .. }| {
        Refilled(Program::new(|[_]| fill_value.into()), dtype.map(|dtype| dtype.0))
    };
    vec![
        blank("_npi_zeros", "An array of zeros.", 0),
        blank("_npi_ones", "An array of ones.", 1),
        OpDef::new("_npi_full_like", "One value in the shape of an array.", &["a"], full_like),
        OpDef::new("_npi_arange", "Evenly spaced values from start up to stop.", &[], |range: Range| range),
        OpDef::new("_npi_logspace", "The powers of base with evenly spaced exponents.", &[], logspace),
        OpDef::new("_npi_eye", "A matrix of zeros, with ones on a diagonal.", &[], |Eye { N, M, k, dtype, .. }| {
            eye(Dims(vec![N, M.unwrap_or(N)]), k, dtype.0)
        }),
        OpDef::new("_npi_identity", "An identity matrix.", &[], |Blank { shape, dtype, .. }| eye(shape, 0, dtype.0)),
        OpDef::new("_npi_indices", "The coordinates of a grid's points, along a new first axis.", &[], indices),
        window("_npi_hanning", "The Hann window.", [0.5, -0.5, 0.0]),
        window("_npi_hamming", "The Hamming window.", [0.54, -0.46, 0.0]),
        window("_npi_blackman", "The Blackman window.", [0.42, -0.5, 0.08]),
    ]
}
