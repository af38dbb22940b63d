//! Samples of each [`Distribution`], with parameters that are numbers or arrays.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;
use mxide_tensor::Format;

use crate::distribution::{Distribution, Parameters};
use crate::source::{Precision, fill_tensor};

type FloatType = TypeOrNone<{ types::FLOATS }>;

/// Gives the output the type that is asked for, or else the one that it has, or else `default`.
pub fn set_output_type(dtypes: &mut DTypes, asked: Option<DType>, default: DType) -> Result<()> {
    let dtype = asked.or(dtypes.output(0)).unwrap_or(default);
    let is_allowed = if default.is_float() { dtype.is_float() } else { matches!(dtype, DType::I32 | DType::I64) };
    ensure!(is_allowed, "it cannot draw samples of type {dtype}");
    dtypes.set_output(0, dtype)
}

/// Draws from one distribution.
struct FromNumbers {
    distribution: Distribution,
    names: &'static [&'static str],
    values: Vec<f64>,
    /// The output's shape and type, unless they are an input's.
    layout: Option<(MaybeDims, FloatType)>,
}

impl Signature for FromNumbers {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match &self.layout {
            Some((shape, _)) => shapes.set_output_to_param(0, shape.0.as_ref()),
            None => shapes.all_same(),
        }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match &self.layout {
            Some((_, dtype)) => set_output_type(dtypes, dtype.0, DType::F32),
            None => dtypes.all_same(),
        }
    }
}

sampler!(
    FromNumbers,
    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let is_like_row_sparse = matches!(inputs, [(Format::RowSparse, _)]);
        Ok(is_like_row_sparse.then(|| SparseKernel::through_dense(Format::RowSparse)))
    }
);

impl Kernel for FromNumbers {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        // As in MXNet, a bad parameter is reported when the result is read.
        let parameters = [self.values[0], self.values[self.values.len() - 1]];
        self.distribution.check(self.names, parameters)?;
        ensure!(outputs[0].dtype.is_float(), "it cannot draw samples of type {}", outputs[0].dtype);
        let precision = Precision::new(DType::F32, outputs[0].dtype);
        fill_tensor(context, &mut outputs[0], |stream, _| self.distribution.draw(stream, precision, parameters))
    }

    fn gpu(&self, gpu: &Session, context: &Context, _: &[View], outputs: &[View]) -> Result<()> {
        let parameters = [self.values[0], self.values[self.values.len() - 1]];
        self.distribution.check(self.names, parameters)?;
        if !outputs[0].dtype.is_float() {
            return unsupported();
        }
        self.distribution.fill_on(
            gpu,
            context,
            parameters.map(|value| View::number(value as f32)).each_ref(),
            &outputs[0],
        )
    }
}

params! {
    struct Batch {
        /// The shape of the samples from each distribution.
        shape: Dims = Dims::default(),
        /// The result's type; float32 unless it is given or inferred.
        dtype: FloatType = TypeOrNone(None),
    }
}

/// Draws from a distribution for each element of its inputs.
struct FromArrays {
    distribution: Distribution,
    names: &'static [&'static str],
    batch: Batch,
}

impl Signature for FromArrays {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let each = self.batch.shape.sizes("shape", (!shapes.numpy).into())?;
        if let Some(output) = shapes.partial_output(0).filter(|output| output.len() > each.len()) {
            shapes.set_input(0, Shape::of(&output[..output.len() - each.len()]))?;
        }
        shapes.same(0..self.names.len(), [])?;
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        shapes.set_output(0, input.iter().chain(each.iter()).copied().collect::<Shape>())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same(0..self.names.len(), [])?;
        set_output_type(dtypes, self.batch.dtype.0, DType::F32)
    }
}

sampler!(FromArrays);

impl Kernel for FromArrays {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (first, last) = (inputs[0].cast::<f64>()?, inputs[inputs.len() - 1].cast::<f64>()?);
        let parameters = |index: usize| -> Parameters { [first[index], last[index]] };

        let (precision, each) =
            (Precision::new(inputs[0].dtype, outputs[0].dtype), outputs[0].shape.size() / first.len());
        fill_tensor(context, &mut outputs[0], |stream, at| {
            self.distribution.draw(stream, precision, parameters(at / each))
        })
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (count, given) = (inputs[0].shape.size(), [&inputs[0], &inputs[inputs.len() - 1]]);
        let rows = outputs[0].reshaped([count, outputs[0].shape.size() / count]);
        self.distribution.fill_on(gpu, context, given.map(|view| view.reshaped([count, 1])).each_ref(), &rows)
    }
}

/// MXNet lists the array at `index` after the parameters.
pub fn list_last<const INDEX: usize>(arguments: &mut Vec<Field>) {
    if arguments.get(INDEX).is_some_and(|field| field.type_text.starts_with("NDArray")) {
        let array = arguments.remove(INDEX);
        arguments.push(array);
    }
}

/// A family's three operators: `_random_*`, `_random_*_like` and `_sample_*`.
macro_rules! family {
    (
        $distribution:ident $name:literal $(| $alias:literal)?, $title:literal, $arrays:expr;
        $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $default:expr,)+
    ) => {{
        params! {
            struct Shaped {
                $($(#[doc = $doc])+ $field: $type = $default,)+
                /// The result's shape.
                shape: MaybeDims = MaybeDims(None),
                /// The result's device, such as cpu(0). Only imperative calls use it.
                #[ignored = "the runtime reads it, to place the result"]
                ctx: String = String::new(),
                /// The result's type; float32 unless it is given or inferred.
                dtype: FloatType = TypeOrNone(None),
            }
        }
        params! {
            struct Like { $($(#[doc = $doc])+ $field: $type = $default,)+ }
        }
        let (distribution, names) = (Distribution::$distribution, &[$(stringify!($field)),+]);
        [
            OpDef::new(
                concat!("_random_", $name, " random_", $name $(, " ", $alias)?),
                concat!("Samples of ", $title, " distribution."),
                &[],
                move |given: Shaped| {
                    let values = vec![$(given.$field.into()),+];
                    FromNumbers { distribution, names, values, layout: Some((given.shape, given.dtype)) }
                },
            ),
            OpDef::new(
                concat!("_random_", $name, "_like"),
                concat!("Samples of ", $title, " distribution, with the shape and type of data."),
                &["data"],
                move |given: Like| FromNumbers { distribution, names, values: vec![$(given.$field.into()),+], layout: None },
            )
            .listed_as(list_last::<0>),
            OpDef::new(
                concat!("_sample_", $name, " sample_", $name),
                concat!("Samples of ", $title, " distribution for each element of the parameter arrays."),
                &$arrays,
                move |batch| FromArrays { distribution, names: &$arrays, batch },
            )
            .listed_as(list_last::<1>),
        ]
    }};
}

pub fn operators() -> impl Iterator<Item = OpDef> {
    let families = [
        family! {
            Uniform "uniform" | "uniform", "a uniform", ["low", "high"];
            /// The lower bound.
            low: f32 = 0.0,
            /// The upper bound.
            high: f32 = 1.0,
        },
        family! {
            Normal "normal" | "normal", "a normal", ["mu", "sigma"];
            /// The mean.
            loc: f32 = 0.0,
            /// The standard deviation.
            scale: f32 = 1.0,
        },
        family! {
            Gamma "gamma", "a gamma", ["alpha", "beta"];
            /// The shape parameter.
            alpha: f32 = 1.0,
            /// The scale.
            beta: f32 = 1.0,
        },
        family! {
            Exponential "exponential", "an exponential", ["lam"];
            /// The rate, which is 1 over the mean.
            lam: f32 = 1.0,
        },
        family! {
            Poisson "poisson", "a Poisson", ["lam"];
            /// The mean.
            lam: f32 = 1.0,
        },
        family! {
            NegativeBinomial "negative_binomial", "a negative binomial", ["k", "p"];
            /// Trials are counted until this many stopping events, which are not counted themselves.
            k: i32 = 1,
            /// The probability of a stopping event in each trial.
            p: f32 = 1.0,
        },
        family! {
            GeneralizedNegativeBinomial "generalized_negative_binomial", "a gamma-Poisson", ["mu", "alpha"];
            /// The mean.
            mu: f32 = 1.0,
            /// The dispersion: the variance is mu + alpha * mu * mu.
            alpha: f32 = 1.0,
        },
    ];
    families.into_iter().flatten()
}
