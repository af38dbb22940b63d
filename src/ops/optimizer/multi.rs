//! Operators that update several weights by one rule.

use mxide_graph::prelude::*;

use crate::rule::{Role, Rule, expect_numbers};
use crate::settings::check_count;

/// Where the values of one of a rule's scalars come from.
pub enum Numbers {
    /// A parameter with a value for each weight.
    Listed(Tuple<f32>),
    /// An input with a value for each weight.
    Loaded,
    /// An input with one value for all.
    Shared,
}

/// Its inputs are the rule's arrays for each weight in turn, and then the scalars that are not listed.
pub struct Multi {
    rule: Rule,
    weight_count: i32,
    scalars: Vec<Numbers>,
}

impl Multi {
    pub fn new(rule: Rule, weight_count: i32, scalars: impl Into<Vec<Numbers>>) -> Self {
        Self { rule, weight_count, scalars: scalars.into() }
    }

    pub fn count(&self) -> usize {
        self.weight_count as usize
    }

    /// The number of arrays for each weight.
    pub fn stride(&self) -> usize {
        self.rule.roles.iter().filter(|&&role| role != Role::Scalar).count()
    }

    fn named_scalars(&self) -> impl Iterator<Item = (&'static str, &Numbers)> {
        self.rule.names[self.stride()..].iter().copied().zip(&self.scalars)
    }

    /// The place, name and size of each input that holds scalars.
    fn scalar_inputs(&self) -> impl Iterator<Item = (usize, (&'static str, usize))> {
        let sized = self.named_scalars().filter_map(|(name, numbers)| match numbers {
            Numbers::Listed(_) => None,
            Numbers::Loaded => Some((name, self.count())),
            Numbers::Shared => Some((name, 1)),
        });
        (self.count() * self.stride()..).zip(sized)
    }

    /// Each weight's output and mutated inputs, from all of those.
    pub fn targets<'a>(&self, outputs: &'a mut [TensorMut]) -> impl Iterator<Item = Vec<TensorMut<'a>>> {
        let (weights, mutated) = outputs.split_at_mut(self.count());
        let (mut mutated, each) = (mutated.iter_mut(), self.rule.mutated.len());
        weights.iter_mut().map(move |weight| {
            [weight].into_iter().chain(mutated.by_ref().take(each)).map(TensorMut::reborrow).collect()
        })
    }
}

pub fn check_length(name: &str, len: usize, weight_count: usize) -> Result<()> {
    ensure!(len == weight_count, "{name} has {len} values for {weight_count} weights");
    Ok(())
}

impl Signature for Multi {
    fn check(&self) -> Result<()> {
        check_count(self.weight_count)?;
        self.named_scalars().try_for_each(|(name, numbers)| match numbers {
            Numbers::Listed(values) => check_length(name, values.len(), self.count()),
            _ => Ok(()),
        })
    }

    fn inputs(&self, _: Names) -> Names {
        let each = &self.rule.names[..self.stride()];
        let arrays = (0..self.count()).flat_map(|weight| each.iter().map(move |name| format!("{name}_{weight}")));
        arrays.chain(self.scalar_inputs().map(|(_, (name, _))| name.into())).collect()
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.count())
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        let firsts = (0..self.count()).map(|weight| weight * self.stride());
        firsts.flat_map(|first| self.rule.mutated.iter().map(move |input| first + input)).collect()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.scalar_inputs().try_for_each(|(input, (name, size))| expect_numbers(shapes, input, name, size))?;
        (0..self.count()).try_for_each(|weight| self.rule.array_shapes(shapes, weight * self.stride(), weight))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.scalar_inputs().for_each(|(input, _)| dtypes.suggest_input(input, Some(DType::F32)));
        (0..self.count()).try_for_each(|weight| self.rule.array_dtypes(dtypes, weight * self.stride(), weight))
    }
}

impl Operator for Multi {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Multi {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, output: usize) -> Option<usize> {
        Some(output * self.stride())
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let mut loaded = self.scalar_inputs().map(|(input, _)| inputs[input].cast::<f32>());
        let columns = self.scalars.iter().filter_map(|numbers| match numbers {
            Numbers::Listed(values) => Some(Ok(values[..].into())),
            _ => loaded.next(),
        });
        let (columns, point) = (columns.collect::<Result<Vec<_>>>()?, Shape::default());
        self.targets(outputs).enumerate().try_for_each(|(weight, mut targets)| {
            let scalars = columns.iter().map(|column| Tensor::of(&point, &column[weight % column.len()..][..1]));
            self.rule.apply([inputs[weight * self.stride() + 1]].into_iter().chain(scalars), &mut targets)
        })
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (stride, each, mut loaded) =
            (self.stride(), self.rule.mutated.len(), self.scalar_inputs().map(|(input, _)| &inputs[input]));
        let columns: Vec<_> = self
            .scalars
            .iter()
            .map(|numbers| (numbers, (!matches!(numbers, Numbers::Listed(_))).then(|| loaded.next()).flatten()))
            .collect();
        (0..self.count()).try_for_each(|weight| {
            let scalars = columns.iter().filter_map(|column| match column {
                (Numbers::Listed(values), _) => Some(View::number(values[weight])),
                (_, array) => array.map(|array| array.part(weight % array.shape.size(), Shape::default())),
            });
            let operands: Vec<_> = inputs[weight * stride..][..stride].iter().cloned().chain(scalars).collect();
            let targets = [&outputs[weight..=weight], &outputs[self.count() + weight * each..][..each]].concat();
            gpu.evaluate(&self.rule.program, &operands, &targets)
        })
    }
}
