//! What is known about one node's shapes or types, as an operator's rules see it.

use std::fmt::Display;

use mxide_tensor::{DType, Error, Result, Shape, bail, error};

use super::{Op, Signature};
use crate::params::Dims;

pub trait Fact: Clone + PartialEq + Display {
    const NOUN: &str;
    /// Bindings look for these words in a conflict's message.
    const CONFLICT: &str;
    fn is_complete(&self) -> bool;
    /// What both say together, unless they disagree.
    fn merge(&self, other: &Self) -> Option<Self>;
    fn apply_rule(signature: &dyn Signature, facts: &mut Facts<Self>) -> Result<()>;
    /// As it is without NumPy semantics.
    fn to_legacy(self) -> Self {
        self
    }
    /// As MXNet's messages spell it.
    fn in_mxnet_words(&self) -> String {
        self.to_string()
    }
}

impl Fact for Shape {
    const NOUN: &str = "shape";
    const CONFLICT: &str = "Shape inconsistent";

    fn is_complete(&self) -> bool {
        self.is_known()
    }

    fn merge(&self, other: &Self) -> Option<Self> {
        Shape::merge(self, other)
    }

    fn apply_rule(signature: &dyn Signature, facts: &mut Shapes) -> Result<()> {
        signature.shapes(facts)
    }

    fn to_legacy(self) -> Self {
        if self.is_empty() { [1].into() } else { self }
    }

    fn in_mxnet_words(&self) -> String {
        Dims(self.iter().map(|&dim| dim as i64).collect()).to_string()
    }
}

impl Fact for DType {
    const NOUN: &str = "type";
    const CONFLICT: &str = "Type inconsistent";

    fn is_complete(&self) -> bool {
        true
    }

    fn merge(&self, other: &Self) -> Option<Self> {
        (self == other).then_some(*self)
    }

    fn apply_rule(signature: &dyn Signature, facts: &mut DTypes) -> Result<()> {
        signature.dtypes(facts)
    }
}

pub struct Facts<'a, F> {
    pub(super) op: &'a Op,
    /// The node's name, which an imperative call lacks.
    pub(super) node: &'a str,
    pub(super) inputs: &'a mut [Option<F>],
    pub(super) outputs: &'a mut [Option<F>],
    /// Whether shapes follow NumPy. If not, an output of shape `()` becomes `(1,)` by itself.
    pub numpy: bool,
}

pub type Shapes<'a> = Facts<'a, Shape>;
pub type DTypes<'a> = Facts<'a, DType>;

impl<F: Fact> Facts<'_, F> {
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// An input's fact if it is fully known.
    pub fn input(&self, index: usize) -> Option<F> {
        self.partial_input(index).filter(F::is_complete)
    }

    pub fn output(&self, index: usize) -> Option<F> {
        self.partial_output(index).filter(F::is_complete)
    }

    /// An input's fact, in which dimensions may be [`UNKNOWN`](mxide_tensor::UNKNOWN).
    pub fn partial_input(&self, index: usize) -> Option<F> {
        self.inputs[index].clone()
    }

    pub fn partial_output(&self, index: usize) -> Option<F> {
        self.outputs[index].clone()
    }

    /// Adds to what is known about an input, and fails if it is known to be otherwise.
    pub fn set_input(&mut self, index: usize, fact: impl Into<F>) -> Result<()> {
        learn(&mut self.inputs[index], fact.into(), || format!("input {}", self.op.input_names().get(index)))
    }

    pub fn set_output(&mut self, index: usize, fact: impl Into<F>) -> Result<()> {
        let fact = fact.into();
        let is_as_known = self.outputs[index].as_ref() == Some(&fact) || self.inputs.contains(&Some(fact.clone()));
        let fact = if self.numpy || is_as_known { fact } else { fact.to_legacy() };
        learn(&mut self.outputs[index], fact, || format!("output {index}"))
    }

    /// Says that these inputs and outputs all have the same.
    pub fn same(
        &mut self,
        inputs: impl IntoIterator<Item = usize> + Clone,
        outputs: impl IntoIterator<Item = usize> + Clone,
    ) -> Result<()> {
        let known_inputs = inputs.clone().into_iter().map(|index| &self.inputs[index]);
        let mut known = known_inputs.chain(outputs.clone().into_iter().map(|index| &self.outputs[index])).flatten();
        let Some(first) = known.next() else { return Ok(()) };
        // A conflict is left for the setters, which can name the place.
        let fact =
            known.fold(first.clone(), |all, next| if all.is_complete() { all } else { all.merge(next).unwrap_or(all) });
        for index in inputs {
            let learnt = self.set_input(index, fact.clone());
            learnt.map_err(|error| self.incompatible(error, ("input", index), &fact, &self.inputs[index]))?;
        }
        for index in outputs {
            let learnt = learn(&mut self.outputs[index], fact.clone(), || format!("output {index}"));
            learnt.map_err(|error| self.incompatible(error, ("output", index), &fact, &self.outputs[index]))?;
        }
        Ok(())
    }

    /// Adds MXNet's own sentence to a conflict, since programs match it to the letter.
    #[cold]
    fn incompatible(&self, error: Error, (side, index): (&str, usize), expected: &F, found: &Option<F>) -> Error {
        let [expected, found] =
            [Some(expected), found.as_ref()].map(|fact| fact.map(F::in_mxnet_words).unwrap_or_default());
        error!(
            "{error} (Incompatible attr in node {} at {index}-th {side}: expected {expected}, got {found})",
            self.node
        )
    }

    /// Adds what is known of the inputs to a rule's error, since the mistake may lie in any of them.
    #[cold]
    pub(super) fn with_inputs(&self, error: Error) -> Error {
        const MOST_SHOWN: usize = 32;
        if self.inputs.is_empty() {
            return error;
        }
        let describe = |(index, fact): (usize, &Option<F>)| {
            let fact = fact.as_ref().map_or("unknown".into(), F::to_string);
            format!("{} {fact}", self.op.input_names().get(index))
        };
        let mut shown: Vec<_> = self.inputs.iter().take(MOST_SHOWN).enumerate().map(describe).collect();
        if self.inputs.len() > MOST_SHOWN {
            shown.push(format!("and {} more", self.inputs.len() - MOST_SHOWN));
        }
        Error::new(error.kind(), format_args!("{error}; the inputs' {}s: {}", F::NOUN, shown.join(", ")))
    }

    pub fn all_same(&mut self) -> Result<()> {
        self.same(0..self.inputs.len(), 0..self.outputs.len())
    }
}

impl Shapes<'_> {
    /// Sets an output from a `shape` parameter. Without NumPy's semantics, 0 and `()` leave something to be inferred.
    pub fn set_output_to_param(&mut self, index: usize, dims: Option<&Dims>) -> Result<()> {
        let shape = dims.map(|dims| Shape::from_signed(dims.iter().copied())).transpose()?;
        let shape = if self.numpy { shape } else { shape.and_then(Shape::from_legacy) };
        shape.map_or(Ok(()), |shape| self.set_output(index, shape))
    }
}

impl DTypes<'_> {
    /// Gives an input a type unless it has one, for inputs such as labels that may have any.
    pub fn suggest_input(&mut self, index: usize, dtype: Option<DType>) {
        self.inputs[index] = self.inputs[index].or(dtype);
    }

    /// For an operator whose results an integer would cut down to nothing, such as probabilities.
    pub fn ensure_float_output(&self) -> Result<()> {
        match self.output(0) {
            Some(dtype) if !dtype.is_float() => bail!("the data must be floating point, not {dtype}"),
            _ => Ok(()),
        }
    }

    /// Says that all inputs and outputs have one floating-point type.
    pub fn all_same_floats(&mut self) -> Result<()> {
        self.all_same()?;
        self.ensure_float_output()
    }

    /// As [`all_same`](Self::all_same), but a mix of float32 and 16-bit floats gives float32.
    ///
    /// It is for the operators whose inputs the front end's automatic mixed precision does not cast to one type.
    pub fn all_same_or_mixed_precision(&mut self) -> Result<()> {
        let known = || self.inputs.iter().flatten();
        let are_floats = known().all(|dtype| dtype.as_float() == DType::F32);
        let are_mixed = known().zip(known().skip(1)).any(|(a, b)| a != b);
        if !(are_floats && are_mixed) {
            return self.all_same();
        }
        (0..self.input_count()).for_each(|input| self.suggest_input(input, Some(DType::F32)));
        (0..self.output_count()).try_for_each(|output| self.set_output(output, DType::F32))
    }
}

fn learn<F: Fact>(slot: &mut Option<F>, fact: F, place: impl FnOnce() -> String) -> Result<()> {
    match slot {
        Some(known) if *known == fact => {}
        Some(known) => {
            let conflict = || error!("{}: {} has {} {known}, but must have {fact}", F::CONFLICT, place(), F::NOUN);
            *known = known.merge(&fact).ok_or_else(conflict)?;
        }
        None => *slot = Some(fact),
    }
    Ok(())
}
