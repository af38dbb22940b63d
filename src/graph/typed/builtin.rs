//! The operators behind [`Graph`](crate::Graph)'s building methods. Their gradients are made of each other, to any
//! order.

use std::sync::LazyLock;

use mxide_kernels::epilogue::Epilogue;
use mxide_kernels::gemm::{Matrix, matmul};
use mxide_kernels::reduce::{Reduction, reduce};
use mxide_kernels::strided::{Window, gather_tensor, scatter_tensor};
use mxide_tensor::Format;

use crate::passes::to_last;
use crate::prelude::*;
use crate::sparse;

/// It keeps sparse inputs sparse if it can.
pub struct Expression(pub Program);

impl Signature for Expression {}

impl Operator for Expression {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        sparse::if_zero_stays(&self.0, inputs)
    }
}

/// An expression whose result is always dense, as that of most of MXNet's operators is.
pub struct DenseExpression(pub Program);

impl Signature for DenseExpression {}

impl Operator for DenseExpression {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }
}

pub struct Reshape;

/// The rules are those of a copy. A graph that wants another shape gives that itself.
impl Signature for Reshape {}

impl Operator for Reshape {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}

pub struct SumTo;

impl GivenOutputs for SumTo {}

impl Operator for SumTo {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], outputs: &[Spec], _: usize) -> Option<BatchTwin> {
        (inputs[0].shape.len() == outputs[0].shape.len()).then(|| BatchTwin::same(1))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, x) = (g.grad(0), g.input_spec(0));
        g.set(0, |g| Ok(g.broadcast(dy, x)))
    }

    fn nhwc_twin(&self, _: &[Spec]) -> Option<NhwcTwin> {
        Some(NhwcTwin { op: Op::internal("_sum_to", Self), images: 1 })
    }
}

impl Kernel for SumTo {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (input, kept) = (inputs[0], outputs[0].shape);
        with_number!(input.dtype, T => reduce::<T>(Reduction::Sum, input.data(), input.shape, kept, outputs[0].data()))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        gpu.reduce(Reduction::Sum, &outputs[0], [&inputs[0]], |[x]| x)
    }
}

pub struct Permute {
    pub order: Vec<usize>,
    moves_data: bool,
}

impl Permute {
    pub fn new(order: Vec<usize>, input: &Shape) -> Self {
        Self { moves_data: !order.iter().filter(|&&axis| input[axis] != 1).is_sorted(), order }
    }

    pub fn inverse(order: &[usize]) -> Vec<usize> {
        let mut inverse = vec![0; order.len()];
        order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        inverse
    }
}

impl GivenOutputs for Permute {}

impl Operator for Permute {
    fn compute(&self) -> Compute<'_> {
        if self.moves_data { Compute::Kernel(self) } else { Compute::View }
    }

    fn batch_twin(&self, _: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        (self.order[0] == 0).then(|| BatchTwin::same(1))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        g.set(0, |g| Ok(g.permute(dy, &Self::inverse(&self.order))))
    }
}

impl Kernel for Permute {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        gather_tensor(inputs[0], &Window::whole(inputs[0].shape).permute(&self.order), &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        gpu.copy(&inputs[0].permuted(&self.order), &outputs[0])
    }
}

pub struct Gather(pub Window);

impl GivenOutputs for Gather {}

impl Operator for Gather {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], parts: usize) -> Option<BatchTwin> {
        let shape = &inputs[0].shape;
        let window = self.0.in_permuted_array(shape, &Vec::from_iter(0..shape.len()))?;
        let samples = window.axes.first().map(|axis| axis.len).filter(|&len| len == shape[0])?;
        let twin = Self(window.slice(0, 0, samples / parts, 1));
        Some(BatchTwin { op: Some(Op::internal("_gather", twin)), ..BatchTwin::same(1) })
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, x) = (g.grad(0), g.input_spec(0));
        g.set(0, |g| Ok(g.scatter(dy, self.0.clone(), x.shape)))
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        let shape = Some(&inputs[0].shape).filter(|shape| shape.len() > 2)?;
        let window = self.0.in_permuted_array(shape, &to_last(shape.len()))?;
        Some(NhwcTwin { op: Op::internal("_gather", Self(window)), images: 1 })
    }
}

impl Kernel for Gather {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        gather_tensor(inputs[0], &self.0, &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        gpu.copy(&inputs[0].through(self.0.clone()), &outputs[0])
    }
}

/// A kernel whose output plans keep while its inputs do not change. Equal keys must mean equal parameters.
pub struct Kept<K> {
    pub kernel: K,
    pub key: String,
}

impl<K: Signed> Signed for Kept<K> {
    fn signature(&self) -> &dyn Signature {
        self.kernel.signature()
    }
}

impl<K: Operator + Kernel> Operator for Kept<K> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        self.kernel.gradient(g)
    }
}

impl<K: Kernel> Kernel for Kept<K> {
    fn operands(&self) -> Operands {
        self.kernel.operands()
    }

    fn cache_key(&self) -> Option<String> {
        Some(self.key.clone())
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.kernel.cpu(context, inputs, outputs)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.kernel.gpu(gpu, context, inputs, outputs)
    }
}

pub struct Scatter {
    pub window: Window,
    /// Whether it adds to its second input, and does not start from zeros.
    pub adds: bool,
}

impl GivenOutputs for Scatter {}

impl Operator for Scatter {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        g.set(0, |g| Ok(g.gather(dy, self.window.clone())))?;
        if self.adds { g.set(1, |_| Ok(dy)) } else { Ok(()) }
    }
}

impl Kernel for Scatter {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, _: usize) -> Option<usize> {
        self.adds.then_some(1)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        static SUM: LazyLock<Program> = LazyLock::new(|| Program::new(|[a, b]| a + b));
        if !self.adds {
            parallel::for_rows(outputs[0].bytes, 1, 1, |_, bytes| bytes.fill(0));
            scatter_tensor(inputs[0], &self.window, &mut outputs[0]);
            return Ok(());
        }
        let mut part = OwnedTensor::new(inputs[0].spec())?;
        gather_tensor(outputs[0].view(), &self.window, &mut part.view_mut());
        let in_place = Tensor { held_by: Some(0), bytes: &[], ..inputs[0] };
        SUM.evaluate(&[in_place, inputs[0]], &mut [part.view_mut()])?;
        scatter_tensor(part.view(), &self.window, &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let part = &outputs[0].through(self.window.clone());
        if self.adds {
            return gpu.set(part, [part, &inputs[0].reshaped(&part.shape)], |[sum, term]| sum + term);
        }
        gpu.clear(&outputs[0])?;
        gpu.copy(&inputs[0], part)
    }

    fn can_add(&self, _: usize) -> bool {
        !self.adds
    }

    fn adding(&self, _: &[bool]) -> Result<Op> {
        Ok(Op::internal("_scatter", Self { window: self.window.clone(), adds: true }))
    }
}

#[derive(Clone, Copy)]
pub struct MatMul {
    pub transpose_a: bool,
    pub transpose_b: bool,
    /// Whether a GPU may round f32 factors to TF32. MXNet's layers and `linalg.gemm` do, and its `dot` does not.
    pub allows_tf32: bool,
}

impl MatMul {
    pub fn shape(&self, a: &Shape, b: &Shape) -> Result<Shape> {
        let (Some((batch, &a_dims)), Some((b_batch, &b_dims))) = (a.split_last_chunk::<2>(), b.split_last_chunk::<2>())
        else {
            bail!("shapes {a} and {b} must both hold matrices");
        };
        let dims =
            |[rows, columns]: [usize; 2], is_transposed| if is_transposed { (columns, rows) } else { (rows, columns) };
        let ((rows, depth), (b_depth, columns)) = (dims(a_dims, self.transpose_a), dims(b_dims, self.transpose_b));
        ensure!(batch == b_batch, "shapes {a} and {b} differ in their batch dimensions");
        ensure!(depth == b_depth, "shapes {a} and {b} cannot be multiplied: {depth} columns meet {b_depth} rows");
        Ok(batch.iter().copied().chain([rows, columns]).collect())
    }

    /// The GEMM's floats would round integers above 2^53, and would not wrap around.
    fn on_integers(&self, a: &[i64], b: &[i64], output: &mut TensorMut) {
        let (rows, columns) = (output.shape[output.shape.len() - 2], output.shape[output.shape.len() - 1]);
        let depth = a.len() / (output.shape.size() / columns);
        let (a_down, a_across) = if self.transpose_a { (1, rows) } else { (depth, 1) };
        let (b_down, b_across) = if self.transpose_b { (1, depth) } else { (columns, 1) };
        parallel::for_each_row(output.data::<i64>(), columns, columns * depth, |at, sums| {
            let (a, b) = (&a[at / rows * rows * depth..], &b[at / rows * depth * columns..]);
            sums.fill(0);
            for step in 0..depth {
                let factor = a[at % rows * a_down + step * a_across];
                for (sum, &value) in sums.iter_mut().zip(b[step * b_down..].iter().step_by(b_across)) {
                    *sum = sum.wrapping_add(factor.wrapping_mul(value));
                }
            }
        });
    }
}

fn matrix_in<'a, T: Float>(tensor: &Tensor<'a>, index: usize) -> Matrix<'a, T> {
    let (rows, columns) = (tensor.shape[tensor.shape.len() - 2], tensor.shape[tensor.shape.len() - 1]);
    Matrix::new(&tensor.data()[index * rows * columns..][..rows * columns], rows, columns)
}

impl GivenOutputs for MatMul {}

impl Operator for MatMul {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, _: &[Spec], outputs: &[Spec], _: usize) -> Option<BatchTwin> {
        (outputs[0].shape.len() > 2).then(|| BatchTwin::same(2))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (a, b, dy) = (g.input(0), g.input(1), g.grad(0));
        let Self { transpose_a, transpose_b, allows_tf32 } = *self;
        let product = if allows_tf32 { Graph::matmul_allowing_tf32 } else { Graph::matmul };
        g.set(0, |g| {
            if transpose_a {
                product(g, (b, transpose_b), (dy, true))
            } else {
                product(g, (dy, false), (b, !transpose_b))
            }
        })?;
        g.set(1, |g| {
            if transpose_b {
                product(g, (dy, true), (a, transpose_a))
            } else {
                product(g, (a, !transpose_a), (dy, false))
            }
        })
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let format = if inputs[0].0 == Format::Csr && self.transpose_a { Format::RowSparse } else { Format::Dense };
        Ok(sparse::product(format, self, inputs))
    }
}

impl Kernel for MatMul {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        if outputs[0].dtype == DType::I64 {
            self.on_integers(inputs[0].data(), inputs[1].data(), &mut outputs[0]);
            return Ok(());
        }
        let shape = outputs[0].shape;
        let (count, size) = (shape.size_of(..shape.len() - 2), shape.size_of(shape.len() - 2..));
        // A few large products are better split inside than between.
        let step =
            if count < 8 { count } else { parallel::units_per_task(count, inputs[0].shape.size() / count + size) };
        with_float!(inputs[0].dtype, T => {
            parallel::try_for_each(outputs[0].data::<T>().chunks_mut(step * size).enumerate(), |(task, outputs)| {
                (task * step..).zip(outputs.chunks_mut(size)).try_for_each(|(index, output)| {
                    let (a, b) = (matrix_in(&inputs[0], index), matrix_in(&inputs[1], index));
                    matmul(a.t_if(self.transpose_a), b.t_if(self.transpose_b), output, &Epilogue::default())
                })
            })
        })
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (a, b) = (inputs[0].transposed_if(self.transpose_a), inputs[1].transposed_if(self.transpose_b));
        if self.allows_tf32 {
            gpu.matmul(&a, &b, &outputs[0], false)
        } else {
            gpu.matmul_without_tf32(&a, &b, &outputs[0])
        }
    }
}
