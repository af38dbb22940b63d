//! Gradients that one fused kernel computes, for layers where a graph of small operators would be slow.

use crate::prelude::*;

/// Computes an operator's gradients in one go.
pub trait BackwardKernel {
    /// Writes every element of each gradient that is asked for.
    fn backward(&self, context: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()>;

    fn gpu_backward(&self, _gpu: &Session, _saved: &Saved<View>, _gradients: &[Option<View>]) -> Result<()> {
        unsupported()
    }
}

/// Finds the [`BackwardKernel`] in an operator of a known type.
type Finder = fn(&Op) -> Option<&dyn BackwardKernel>;

fn finder<K: Operator + BackwardKernel>() -> Finder {
    |op| Some(op.downcast::<K>()?)
}

/// What [`BackwardKernel::backward`] may read. Tensors that were not saved have a shape and a type, but no elements.
pub struct Saved<T> {
    pub inputs: Vec<T>,
    pub outputs: Vec<T>,
    /// The gradient of each visible output.
    pub grads: Vec<T>,
}

/// The node's inputs are the gradients, then the saved inputs, then the saved outputs.
struct KernelGradient {
    forward: Op,
    find_kernel: Finder,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    grad_count: usize,
    saved_inputs: Vec<usize>,
    saved_outputs: Vec<usize>,
    wanted: Vec<usize>,
    /// Whether the forward operator is linear in its first input, which makes it this operator's gradient.
    is_adjoint: bool,
}

impl Backward<'_> {
    /// Has the operator's own kernel compute the gradients of the `differentiable` inputs. There is no second derivative.
    pub fn by_kernel<K: Operator + BackwardKernel>(
        &mut self,
        _operator: &K,
        differentiable: &[usize],
        saved_inputs: &[usize],
        saved_outputs: &[usize],
    ) -> Result<()> {
        self.add_kernel(finder::<K>(), differentiable, saved_inputs, saved_outputs, false)
    }

    /// As [`by_kernel`](Self::by_kernel), with derivatives of every order, for an operator that is linear in its first
    /// input. The other inputs, such as indices, are saved and have no gradient.
    pub fn by_adjoint<K: Operator + BackwardKernel>(&mut self, _operator: &K) -> Result<()> {
        self.add_kernel(finder::<K>(), &[0], &(1..self.input_count()).collect::<Vec<_>>(), &[], true)
    }

    fn add_kernel(
        &mut self,
        find_kernel: Finder,
        differentiable: &[usize],
        inputs: &[usize],
        outputs: &[usize],
        is_adjoint: bool,
    ) -> Result<()> {
        let existing =
            |indices: &[usize]| indices.iter().copied().filter(|&index| index < self.input_count()).collect::<Vec<_>>();
        let (mut wanted, saved_inputs) = (existing(differentiable), existing(inputs));
        wanted.retain(|&input| self.wants(input));
        if wanted.is_empty() {
            return Ok(());
        }
        let grad_count = self.op.visible_output_count();
        let mut operands: Values = (0..grad_count).map(|output| self.grad(output)).collect();
        operands.extend(saved_inputs.iter().map(|&input| self.input(input)));
        operands.extend(outputs.iter().map(|&output| self.output(output)));
        let specs: Vec<_> = wanted.iter().map(|&input| self.input_spec(input)).collect();
        let kernel = KernelGradient {
            forward: self.op.clone(),
            find_kernel,
            inputs: self.specs(&self.inputs()),
            outputs: self.nodes[self.node].outputs.to_vec(),
            grad_count,
            saved_inputs,
            saved_outputs: outputs.to_vec(),
            wanted: wanted.clone(),
            is_adjoint,
        };
        let op = Op::internal(self.op.name(), kernel);
        let gradients = self.add(op, &operands, specs);
        wanted.into_iter().zip(gradients).try_for_each(|(input, gradient)| self.set(input, |_| Ok(gradient)))
    }
}

impl Signature for KernelGradient {
    fn outputs(&self) -> Names {
        Names::outputs(self.wanted.len())
    }
}

impl Operator for KernelGradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        ensure!(self.is_adjoint, "it has no second derivative");
        let operands: Values = std::iter::once(g.grad(0)).chain(g.inputs().into_iter().skip(self.grad_count)).collect();
        let outputs = g.add(self.forward.clone(), &operands, self.outputs.iter().cloned());
        (0..self.grad_count).try_for_each(|index| g.set(index, |_| Ok(outputs[index])))
    }
}

impl Kernel for KernelGradient {
    fn operands(&self) -> Operands {
        // Adding up gradients takes arithmetic even where the forward pass only moves data.
        let operands = self.forward.kernel().map_or(Operands::Any, Kernel::operands);
        if operands == Operands::Any && self.is_adjoint { Operands::Numbers } else { operands }
    }

    fn cpu(&self, context: &Context, operands: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let saved = self.saved(operands, |spec| Tensor::new(spec, &[]));
        if saved.grads.iter().all(|grad| grad.bytes.is_empty()) {
            outputs.iter_mut().for_each(|output| output.bytes.fill(0));
            return Ok(());
        }
        let mut gradients: Vec<_> = self.inputs.iter().map(|_| None).collect();
        self.wanted.iter().zip(outputs).for_each(|(&input, output)| gradients[input] = Some(output.reborrow()));
        self.kernel()?.backward(context, &saved, &mut gradients)
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (saved, mut gradients) = (self.saved(inputs, View::absent), vec![None; self.inputs.len()]);
        if saved.grads.iter().all(|grad| grad.shape.size() == 0) {
            return outputs.iter().try_for_each(|output| gpu.clear(output));
        }
        self.wanted.iter().zip(outputs).for_each(|(&input, output)| gradients[input] = Some(output.clone()));
        self.kernel()?.gpu_backward(gpu, &saved, &gradients)
    }
}

impl KernelGradient {
    fn kernel(&self) -> Result<&dyn BackwardKernel> {
        (self.find_kernel)(&self.forward).ok_or_else(|| error!("its gradient names another operator's kernel"))
    }

    fn saved<'a, T: Clone>(&'a self, operands: &[T], absent: impl Fn(&'a Spec) -> T) -> Saved<T> {
        let mut rest = operands[self.grad_count..].iter();
        let mut fill_in = |specs: &'a [Spec], indices: &[usize]| {
            let mut all: Vec<_> = specs.iter().map(&absent).collect();
            indices.iter().zip(&mut rest).for_each(|(&index, operand)| all[index] = operand.clone());
            all
        };
        let (inputs, outputs) =
            (fill_in(&self.inputs, &self.saved_inputs), fill_in(&self.outputs, &self.saved_outputs));
        Saved { inputs, outputs, grads: operands[..self.grad_count].to_vec() }
    }
}
