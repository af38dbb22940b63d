//! Operators that pass values on, with another type or another gradient.

use std::sync::LazyLock;

use mxide_graph::prelude::*;
use mxide_graph::sparse;

#[derive(Clone, Copy)]
enum Gradient {
    Passed,
    Blocked,
    /// Ones, whatever arrives.
    Started,
}

struct Identity(Gradient);

impl Signature for Identity {
    fn outputs(&self) -> Names {
        Names::of(&[if matches!(self.0, Gradient::Started) { "loss" } else { "output" }])
    }
}

impl Operator for Identity {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }

    fn traits(&self) -> Traits {
        Traits { is_loss: matches!(self.0, Gradient::Started), ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let spec = g.input_spec(0);
        match self.0 {
            Gradient::Passed => g.by_definition(),
            Gradient::Blocked => Ok(()),
            Gradient::Started => g.set(0, |g| Ok(g.constant(1.0, spec))),
        }
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        // With a second input, that one gives the format.
        Ok(inputs.last().map(|&(format, _)| sparse::copy(format)))
    }
}

static IDENTITY: LazyLock<Program> = LazyLock::new(|| Program::new(|[x]| x));

/// Converts each input to a type, or if there is none, to its output's, which is otherwise its own.
struct Convert(Option<DType>);

impl Signature for Convert {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.or(dtypes.output(0)).or(dtypes.input(0)).map_or(Ok(()), |dtype| dtypes.set_output(0, dtype))
    }
}

impl Operator for Convert {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&IDENTITY)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(self.0.is_none().then(|| sparse::copy(inputs[0].0)))
    }
}

params! {
    struct Cast {
        /// The result's type.
        dtype: TypeIn<{ types::ALL }>,
    }
}

/// Mixed precision leaves other types alone, such as the integers of indices, which half precision would round.
fn is_mixable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

operator! {
    /// Converts float32 or a 16-bit float to another type, for mixed precision. Other types pass unchanged.
    "amp_cast" ("data") => struct AmpCast {
        /// The result's type.
        dtype: TypeIn<{ types::NUMBERS }>,
    }
}

impl Signature for AmpCast {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let Some(input) = dtypes.input(0) else { return Ok(()) };
        dtypes.set_output(0, if is_mixable(input) { self.dtype.0 } else { input })
    }
}

impl Operator for AmpCast {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&IDENTITY)
    }
}

operator! {
    /// Converts arrays of float32 and 16-bit floats to the widest of their types. Other types pass unchanged.
    "amp_multicast" ("data[]") => struct AmpMulticast {
        /// The number of inputs, and of outputs.
        num_outputs: i32,
        /// Convert to the narrowest type instead.
        cast_narrow: bool = false,
    }
}

impl Signature for AmpMulticast {
    fn check(&self) -> Result<()> {
        ensure!(self.num_outputs > 0, "num_outputs must be positive, but is {}", self.num_outputs);
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data_", self.num_outputs as usize)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.num_outputs as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        (0..shapes.input_count()).try_for_each(|index| shapes.same([index], [index]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let known = (0..dtypes.input_count()).flat_map(|index| [dtypes.input(index), dtypes.output(index)]).flatten();
        let is_first_choice = |dtype: &DType| if self.cast_narrow { dtype.size() == 2 } else { dtype.size() > 2 };
        let Some(common) = known.max_by_key(|dtype| (is_mixable(*dtype), is_first_choice(dtype), dtype.size())) else {
            return Ok(());
        };
        (0..dtypes.input_count()).try_for_each(|index| {
            dtypes.suggest_input(index, Some(common));
            dtypes.set_output(index, dtypes.input(index).filter(|&own| !is_mixable(own)).unwrap_or(common))
        })
    }
}

impl Operator for AmpMulticast {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for AmpMulticast {
    /// The outputs are converted to their types by themselves.
    fn expand(&self, _: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        Ok(inputs.into())
    }
}

pub fn operators() -> Vec<OpDef> {
    let identity =
        |names, description, inputs, gradient| OpDef::new(names, description, inputs, move |()| Identity(gradient));
    vec![
        identity("_copy identity", "Copies an array.", &["data"], Gradient::Passed),
        identity("_CrossDeviceCopy", "Marks where a value moves to another device.", &["data"], Gradient::Passed)
            .listed_as(Vec::clear),
        identity(
            "_identity_with_attr_like_rhs",
            "Copies the first of two arrays of one shape.",
            &["lhs", "rhs"],
            Gradient::Passed,
        ),
        identity(
            "BlockGrad stop_gradient _sparse_stop_gradient",
            "Passes values on, but no gradient back.",
            &["data"],
            Gradient::Blocked,
        ),
        identity(
            "make_loss _sparse_make_loss",
            "Passes values on, and a gradient of ones back.",
            &["data"],
            Gradient::Started,
        ),
        OpDef::new("_copyto _npi_copyto", "Copies an array into another, of any type.", &["data"], |()| Convert(None))
            .listed_as(|arguments| arguments[0].type_text = "NDArray".into()),
        OpDef::new("Cast cast _npi_cast _npx_cast", "Converts to another type.", &["data"], |cast: Cast| {
            Convert(Some(cast.dtype.0))
        }),
        AmpCast::def(),
        AmpMulticast::def().counted_by(""),
    ]
}
