//! The update of one weight, as an expression.

use mxide_graph::params::Params;
use mxide_graph::prelude::*;

use crate::laziness::Laziness;
use crate::settings::define;

pub type InputNames = &'static [&'static str];

/// What an input is to a rule, which its name and place tell.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Weight,
    Gradient,
    /// Takes the gradient's place, in the precision of the states.
    Direction,
    State,
    /// The float32 copy of a weight, which stands in for it. The states are float32 too if there is one.
    Master,
    /// An array of one element.
    Scalar,
}

impl Role {
    fn of((index, name): (usize, &&str)) -> Self {
        match (index, *name) {
            (0, _) => Self::Weight,
            (1, "grad") => Self::Gradient,
            (1, _) => Self::Direction,
            (_, "weight32") => Self::Master,
            (_, "r1" | "r2" | "lrs" | "wds" | "etas" | "rescale_grad") => Self::Scalar,
            _ => Self::State,
        }
    }
}

pub struct Rule {
    pub names: InputNames,
    pub roles: Vec<Role>,
    pub mutated: Vec<usize>,
    pub program: Program,
    /// Whether its output is a [`Role::Direction`] rather than the new weight.
    gives_direction: bool,
    /// Without one, it works on dense copies and gives a dense weight.
    laziness: Option<Laziness>,
}

impl Rule {
    /// `step` gets the inputs, with any master copy in the weight's place. It gives the new weight and states.
    pub fn new<const N: usize, const M: usize>(names: InputNames, step: impl FnOnce([Expr; N]) -> [Expr; M]) -> Self {
        Self::trace(names, false, step)
    }

    /// As [`new`](Self::new), for a `step` that gives a direction and the new states.
    pub fn of_direction<const N: usize, const M: usize>(
        names: InputNames,
        step: impl FnOnce([Expr; N]) -> [Expr; M],
    ) -> Self {
        Self::trace(names, true, step)
    }

    fn trace<const N: usize, const M: usize>(
        names: InputNames,
        gives_direction: bool,
        step: impl FnOnce([Expr; N]) -> [Expr; M],
    ) -> Self {
        let roles: Vec<_> = names.iter().enumerate().map(Role::of).collect();
        let master = roles.iter().position(|&role| role == Role::Master);
        let updated_master = master.filter(|_| !gives_direction);
        let mutated = (0..roles.len()).filter(|&input| roles[input] == Role::State).chain(updated_master).collect();
        let program = Program::trace(names.len(), |inputs| {
            let mut operands = inputs.to_vec();
            if let Some(master) = master {
                operands[0] = operands.remove(master);
            }
            let results = step(std::array::from_fn(|index| operands[index]));
            results.into_iter().chain(updated_master.map(|_| results[0])).collect()
        });
        Self { names, roles, mutated, program, gives_direction, laziness: None }
    }

    /// Leaves everything as it is when the last input, a gradient's scale, is 0 or not finite.
    pub fn unless_overflowed(self) -> Self {
        let program = Program::trace(self.names.len(), |inputs| {
            let scale = inputs[inputs.len() - 1].abs();
            let is_usable = scale.gt(0.0) * scale.lt(f64::INFINITY);
            let before = [0].iter().chain(&self.mutated).map(|&input| inputs[input]);
            self.program.apply(inputs).into_iter().zip(before).map(|(new, old)| select(is_usable, new, old)).collect()
        });
        Self { program, ..self }
    }

    /// Where the inputs with some roles are, in a node that has the rule's from `first` on.
    fn places(&self, first: usize, is_meant: impl Fn(Role) -> bool + Clone) -> impl Iterator<Item = usize> + Clone {
        (first..).zip(&self.roles).filter(move |(_, role)| is_meant(**role)).map(|(place, _)| place)
    }

    pub fn array_shapes(&self, shapes: &mut Shapes, first: usize, output: usize) -> Result<()> {
        shapes.same(self.places(first, |role| role != Role::Scalar), [output])
    }

    pub fn array_dtypes(&self, dtypes: &mut DTypes, first: usize, output: usize) -> Result<()> {
        if !self.roles.contains(&Role::Master) {
            dtypes.same(self.places(first, |role| role != Role::Scalar), [output])?;
        } else {
            let mut wide = self.places(first, |role| matches!(role, Role::Direction | Role::State | Role::Master));
            wide.try_for_each(|input| dtypes.set_input(input, DType::F32))?;
            let narrow = self.places(first, |role| matches!(role, Role::Weight | Role::Gradient));
            dtypes.same(narrow, (!self.gives_direction).then_some(output))?;
            if self.gives_direction {
                dtypes.set_output(output, DType::F32)?;
            }
        }
        match dtypes.input(first) {
            Some(dtype) if !dtype.is_float() => bail!("a weight must be floating point, not {dtype}"),
            _ => Ok(()),
        }
    }

    /// Updates a weight and its mutated inputs where they are. `others` are the inputs that are only read.
    pub fn apply<'a>(&self, others: impl IntoIterator<Item = Tensor<'a>>, targets: &mut [TensorMut<'a>]) -> Result<()> {
        let mut others = others.into_iter();
        let written = || (!self.gives_direction).then_some((0, &0)).into_iter().chain((1..).zip(&self.mutated));
        let input = |index| match written().find(|(_, input)| **input == index) {
            Some((target, _)) => {
                let TensorMut { shape, dtype, .. } = targets[target];
                Some(Tensor { shape, dtype, bytes: &[], held_by: Some(target), stamp: None })
            }
            None => others.next(),
        };
        let inputs: Vec<_> = (0..self.names.len()).filter_map(input).collect();
        self.program.evaluate(&inputs, targets)
    }
}

/// Says that an input holds `count` numbers, in any shape.
pub fn expect_numbers(shapes: &mut Shapes, input: usize, name: &str, count: usize) -> Result<()> {
    let Some(shape) = shapes.input(input) else { return shapes.set_input(input, [count]) };
    ensure!(shape.size() == count, "{name} has shape {shape}, but its size must be {count}");
    Ok(())
}

impl Signature for Rule {
    fn mutated_inputs(&self) -> Vec<usize> {
        self.mutated.clone()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let mut scalars = self.places(0, |role| role == Role::Scalar);
        scalars.try_for_each(|input| expect_numbers(shapes, input, self.names[input], 1))?;
        self.array_shapes(shapes, 0, 0)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.places(0, |role| role == Role::Scalar).for_each(|input| dtypes.suggest_input(input, Some(DType::F32)));
        self.array_dtypes(dtypes, 0, 0)
    }
}

impl Operator for Rule {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.program)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(self.laziness.and_then(|laziness| laziness.kernel(inputs)))
    }
}

/// An operator that updates one weight; see [`Rule::new`].
pub fn update<P: Params + 'static, const N: usize, const M: usize>(
    names: &'static str,
    summary: &'static str,
    inputs: InputNames,
    step: fn(&P, [Expr; N]) -> [Expr; M],
) -> OpDef {
    define(names, summary, inputs, move |settings: P| Rule::new(inputs, |operands| step(&settings, operands)))
}

/// As [`update`], for an operator that keeps a weight sparse.
pub fn sparse_update<P: Params + 'static, const N: usize, const M: usize>(
    names: &'static str,
    summary: &'static str,
    inputs: InputNames,
    step: fn(&P, [Expr; N]) -> [Expr; M],
    laziness: fn(&P) -> Laziness,
) -> OpDef {
    define(names, summary, inputs, move |settings: P| Rule {
        laziness: Some(laziness(&settings)),
        ..Rule::new(inputs, |operands| step(&settings, operands))
    })
}

pub fn number(value: f32) -> Expr {
    f64::from(value).into()
}

/// Limits a magnitude, unless the limit is negative.
pub fn clipped(value: Expr, limit: f32) -> Expr {
    if limit >= 0.0 { value.clamp(number(-limit), number(limit)) } else { value }
}

/// Adds weight decay to a gradient.
pub fn decayed(gradient: Expr, weight: Expr, decay: f32) -> Expr {
    if decay == 0.0 { gradient } else { gradient + weight * number(decay) }
}

pub fn running_mean(old: Expr, new: Expr, decay: f32) -> Expr {
    old * number(decay) + new * (1.0 - f64::from(decay))
}

/// The weight that a running mean has given to its samples after some steps.
pub fn warmth(decay: f32, steps: i64) -> f64 {
    1.0 - f64::from(decay).powf(steps as f64)
}
