//! Rules that give a whole layer, or a row of it, a learning rate of its own.

use mxide_graph::builtin::DenseExpression;
use mxide_graph::prelude::*;
use mxide_kernels::reduce::{Reduction, reduce};

use crate::adaptive::Moments;
use crate::gradients::sum_of_squares;
use crate::laziness::Laziness;
use crate::multi::{Multi, Numbers, check_length};
use crate::rule::{InputNames, Rule, clipped, number, update, warmth};
use crate::settings::{define, settings};

settings! {
    struct LambDirection {
        beta1: f32 = 0.9, beta2: f32 = 0.999, epsilon: f32 = 1e-6, t: i32, bias_correction: bool = true, wd: f32,
        rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0,
    }
    struct LambStep { lr: f32, lower_bound: f32 = -1.0, upper_bound: f32 = -1.0 }
    struct Lamb {
        learning_rates: Tuple<f32>, beta1: f32 = 0.9, beta2: f32 = 0.999, epsilon: f32 = 1e-6, wds: Tuple<f32>,
        rescale_grad: f32 = 1.0, lower_bound: f32 = -1.0, upper_bound: f32 = -1.0, clip_gradient: f32 = -1.0,
        bias_correction: bool = true, step_count: Dims, num_tensors: i32 = 1,
    }
    struct Lars { eta: f32, eps: f32, rescale_grad: f32 = 1.0 }
    struct GroupAdaGrad { lr: f32, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0, epsilon: f32 = 1e-5 }
}

/// The inputs of LAMB's two phases.
#[derive(Clone, Copy)]
struct Phases(InputNames, InputNames);

const PLAIN: Phases = Phases(&["weight", "grad", "mean", "var"], &["weight", "g", "r1", "r2"]);
const MIXED: Phases = Phases(&["weight", "grad", "mean", "var", "weight32"], &["weight", "g", "r1", "r2", "weight32"]);

fn lamb_direction(s: &LambDirection, [weight, grad, mean, var]: [Expr; 4]) -> [Expr; 3] {
    let LambDirection { beta1, beta2, epsilon, clip_gradient, .. } = *s;
    let moments = Moments { beta1, beta2, epsilon, clip_gradient };
    let [mean, var] = moments.advance(grad * number(s.rescale_grad), mean, var);
    let bias = |decay| if s.bias_correction { warmth(decay, s.t.into()) } else { 1.0 };
    [moments.direction(mean / bias(beta1), var / bias(beta2)) + weight * number(s.wd), mean, var]
}

fn lamb_step(s: &LambStep, [weight, direction, weight_norm, direction_norm]: [Expr; 4]) -> [Expr; 1] {
    let norm = if s.lower_bound >= 0.0 { weight_norm.max(number(s.lower_bound)) } else { weight_norm };
    let norm = if s.upper_bound >= 0.0 { norm.min(number(s.upper_bound)) } else { norm };
    let trust = select(norm.eq(0.0) + direction_norm.eq(0.0), 1.0, norm / direction_norm);
    [weight - number(s.lr) * trust * direction]
}

/// Both phases of LAMB for several weights.
struct MultiLamb {
    settings: Lamb,
    phases: Phases,
    /// Its inputs and outputs are those of any rule with two states.
    ends: Multi,
}

impl MultiLamb {
    fn new(settings: Lamb, phases: Phases) -> Self {
        let unchanged = Rule::new(phases.0, |[weight, _, mean, var]| [weight, mean, var]);
        Self { ends: Multi::new(unchanged, settings.num_tensors, Vec::<Numbers>::new()), settings, phases }
    }

    fn rules(&self, weight: usize) -> [Rule; 2] {
        let s = &self.settings;
        let Lamb { beta1, beta2, epsilon, bias_correction, rescale_grad, clip_gradient, .. } = *s;
        let (t, wd) = (s.step_count[weight].clamp(0, i32::MAX.into()) as i32, s.wds[weight]);
        let first = LambDirection { beta1, beta2, epsilon, t, bias_correction, wd, rescale_grad, clip_gradient };
        let second = LambStep { lr: s.learning_rates[weight], lower_bound: s.lower_bound, upper_bound: s.upper_bound };
        [
            Rule::of_direction(self.phases.0, |operands| lamb_direction(&first, operands)),
            Rule::new(self.phases.1, |operands| lamb_step(&second, operands)),
        ]
    }

    /// `targets` are the weight, its two states and any master copy.
    fn update(&self, index: usize, grad: Tensor, targets: &mut [TensorMut]) -> Result<()> {
        let ([first, second], point) = (self.rules(index), Shape::default());
        let [weight, mean, var, master @ ..] = targets else { bail!("a weight needs two states") };
        let mut direction = OwnedTensor::new(Spec::new(grad.shape, mean.dtype.as_float()))?;
        let read = [weight.view(), grad].into_iter().chain(master.iter().map(TensorMut::view));
        first.apply(read, &mut [direction.view_mut(), mean.reborrow(), var.reborrow()])?;

        let exact_weight = master.first().map_or(weight.view(), TensorMut::view);
        let norms = [exact_weight, direction.view()].map(|tensor| [sum_of_squares(tensor).sqrt()]);
        // Norms in f64 would make the whole step compute in f64.
        let [weight_norm, direction_norm] =
            norms.each_ref().map(|norm| OwnedTensor::converted(Tensor::of(&point, norm), direction.spec.dtype));
        let mut written: Vec<_> = [weight].into_iter().chain(master).map(TensorMut::reborrow).collect();
        second.apply([direction.view(), weight_norm?.view(), direction_norm?.view()], &mut written)
    }
}

impl Signature for MultiLamb {
    fn check(&self) -> Result<()> {
        self.ends.check()?;
        let Lamb { learning_rates, wds, step_count, .. } = &self.settings;
        let lengths = [("learning_rates", learning_rates.len()), ("wds", wds.len()), ("step_count", step_count.len())];
        lengths.into_iter().try_for_each(|(name, len)| check_length(name, len, self.ends.count()))
    }

    fn inputs(&self, declared: Names) -> Names {
        self.ends.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.ends.outputs()
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.ends.mutated_inputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.ends.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.ends.dtypes(dtypes)
    }
}

impl Operator for MultiLamb {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for MultiLamb {
    fn operands(&self) -> Operands {
        self.ends.operands()
    }

    fn seed(&self, output: usize) -> Option<usize> {
        self.ends.seed(output)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let mut weights = self.ends.targets(outputs).zip(inputs.chunks(self.ends.stride())).enumerate();
        weights.try_for_each(|(index, (mut targets, inputs))| self.update(index, inputs[1], &mut targets))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        inputs.chunks(self.ends.stride()).enumerate().try_for_each(|(index, arrays)| {
            let ([first, second], each) = (self.rules(index), arrays.len() - 2);
            let (weight, (states, master)) =
                (&outputs[index], outputs[self.ends.count() + index * each..][..each].split_at(2));
            let direction = gpu.temporary(&weight.shape, states[0].dtype.as_float())?;
            gpu.evaluate(&first.program, arrays, &[std::slice::from_ref(&direction), states].concat())?;
            let norm = |of: &View| {
                let squares = gpu.reduced(Reduction::Sum, Shape::default(), [of], |[x]| x * x)?;
                gpu.set(&squares, [&squares], |[sum]| sum.sqrt()).map(|()| squares)
            };
            let operands =
                [weight.clone(), direction.clone(), norm(master.first().unwrap_or(weight))?, norm(&direction)?];
            gpu.evaluate(&second.program, &[&operands, master].concat(), &[&operands[..1], master].concat())
        })
    }
}

fn lars(s: Lars) -> DenseExpression {
    DenseExpression(Program::new(|[lr, weight_squares, grad_squares, wd]| {
        let norm = weight_squares.sqrt();
        let divisor = grad_squares.sqrt() * number(s.rescale_grad) + wd * norm + number(s.eps);
        select(norm.gt(0.0) * grad_squares.gt(0.0), lr * number(s.eta) * norm / divisor, lr)
    }))
}

impl GroupAdaGrad {
    fn scaled(&self, grad: Expr) -> Expr {
        clipped(grad * number(self.rescale_grad), self.clip_gradient)
    }
}

impl Signature for GroupAdaGrad {
    fn mutated_inputs(&self) -> Vec<usize> {
        vec![2]
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [0])?;
        let Some(weight) = shapes.input(0) else { return Ok(()) };
        ensure!(!weight.is_empty(), "the weight must have rows");
        match shapes.input(2) {
            Some(history) if history.size() == weight[0] => Ok(()),
            _ => shapes.set_input(2, [weight[0], 1]),
        }
    }
}

impl Operator for GroupAdaGrad {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(Laziness::Always.kernel(inputs))
    }
}

impl Kernel for GroupAdaGrad {
    fn seed(&self, _: usize) -> Option<usize> {
        Some(0)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let ((weight, history), grad) = (outputs.split_at_mut(1), inputs[1]);
        let per_row: Shape = (0..grad.shape.len()).map(|axis| if axis == 0 { grad.shape[0] } else { 1 }).collect();
        let (mut squares, row_len) = (OwnedTensor::new(grad.spec())?, grad.shape.size_of(1..) as f64);
        Program::new(|[grad]| self.scaled(grad).pow(2.0) / row_len).evaluate(&[grad], &mut [squares.view_mut()])?;
        with_float!(grad.dtype, T => {
            let mut means = Scratch::<T>::new(grad.shape[0])?;
            reduce(Reduction::Sum, squares.view().data(), grad.shape, &per_row, &mut means)?;
            history[0].data::<T>().iter_mut().zip(means.iter()).for_each(|(total, mean)| *total += mean);
        });
        let step = Program::new(|[weight, grad, history]| {
            weight - number(self.lr) * self.scaled(grad) / (history + number(self.epsilon)).sqrt()
        });
        let held = Tensor { held_by: Some(0), bytes: &[], ..grad };
        step.evaluate(&[held, grad, history[0].view().reshaped(&per_row)], weight)
    }
}

pub fn operators() -> Vec<OpDef> {
    let first_phase = |name, inputs| {
        define(name, "LAMB's direction, which the second phase scales.", inputs, move |s: LambDirection| {
            Rule::of_direction(inputs, |operands| lamb_direction(&s, operands))
        })
    };
    let second_phase = |name, inputs| update(name, "LAMB's step, from the norms of weight and g.", inputs, lamb_step);
    let both = |name, phases| define(name, "LAMB on several weights.", &["data[]"], move |s| MultiLamb::new(s, phases));
    vec![
        first_phase("lamb_update_phase1", PLAIN.0),
        first_phase("mp_lamb_update_phase1", MIXED.0),
        second_phase("lamb_update_phase2", PLAIN.1),
        second_phase("mp_lamb_update_phase2", MIXED.1),
        both("_multi_lamb_update", PLAIN),
        both("_multi_mp_lamb_update", MIXED),
        define("multi_lars", "Each layer's rate by LARS.", &["lrs", "weights_sum_sq", "grads_sum_sq", "wds"], lars),
        define(
            "_contrib_group_adagrad_update",
            "A step of AdaGrad with one history for each row.",
            &["weight", "grad", "history"],
            |settings: GroupAdaGrad| settings,
        ),
    ]
}
