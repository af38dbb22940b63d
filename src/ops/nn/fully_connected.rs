use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;

use crate::convolution::{Convolve, Direction};

operator! {
    /// Computes data times the transpose of weight, plus bias.
    "FullyConnected" | "_npx_fully_connected" | "_sparse_FullyConnected" ("data", "weight", "bias")
    => pub struct FullyConnected {
        /// The number of outputs for each sample.
        num_hidden: i32,
        /// Leave out the bias.
        no_bias: bool = false,
        /// Treat all axes but the first as one sample, instead of only the last.
        flatten: bool = true,
    }
}

impl FullyConnected {
    /// The first of the data's axes that make up a sample.
    fn sample_axis(&self, data: &Shape) -> usize {
        if self.flatten { data.len().min(1) } else { data.len().saturating_sub(1) }
    }

    /// The layer for data of a shape, as a convolution without spatial axes.
    pub fn geometry(&self, data: &Shape) -> Convolution {
        let [rows, depth] = self.as_matrix(data);
        Convolution::dense(rows, depth, self.num_hidden as usize)
    }

    /// The data's shape as a matrix with a sample in each row.
    fn as_matrix(&self, data: &Shape) -> [usize; 2] {
        let axis = self.sample_axis(data);
        [data.size_of(..axis), data.size_of(axis..)]
    }
}

impl Signature for FullyConnected {
    fn check(&self) -> Result<()> {
        ensure!(self.num_hidden > 0, "num_hidden must be positive, but is {}", self.num_hidden);
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(if self.no_bias { 2 } else { 3 })
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let (hidden, axis) = (self.num_hidden as usize, self.sample_axis(&data));
        let (batch, sample) = (Shape::of(&data[..axis]), Shape::of(&data[axis..]));
        shapes.set_input(1, [hidden, if sample.is_known() { sample.size() } else { UNKNOWN }])?;
        // A bias may be a column, as it has to be when it is row-sparse.
        if !self.no_bias && shapes.input(2) != Some([hidden, 1].into()) {
            shapes.set_input(2, [hidden])?;
        }
        shapes.set_output(0, batch.iter().copied().chain([hidden]).collect::<Shape>())?;
        let output = shapes.partial_output(0).unwrap_or_default();
        shapes.set_input(0, output[..axis].iter().chain(sample.iter()).copied().collect::<Shape>())
    }
}

impl Operator for FullyConnected {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let ([rows, depth], hidden) = (self.as_matrix(&g.shape(g.input(0))), self.num_hidden as usize);
        let (data, weight, dy) = (g.input(0), g.input(1), g.grad(0));
        let (data, dy) = (g.reshape(data, [rows, depth])?, g.reshape(dy, [rows, hidden])?);
        g.set(0, |g| g.matmul_allowing_tf32((dy, false), (weight, false)))?;
        g.set(1, |g| g.matmul_allowing_tf32((dy, true), (data, false)))?;
        if self.no_bias { Ok(()) } else { g.set(2, |g| g.sum_to(dy, [hidden])) }
    }
}

impl Expand for FullyConnected {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let geometry = self.geometry(&graph.shape(inputs[0]));
        let product = Convolve::new(Direction::Forward(geometry), graph, inputs, &outputs[0]);
        let dense = Dense { layer: self.clone(), geometry, product };
        Ok(graph.add_one("FullyConnected", dense, inputs, outputs[0].clone()).alone())
    }
}

/// The layer for data of one shape. On the CPU it is a convolution without spatial axes.
#[derive(Clone)]
pub struct Dense {
    layer: FullyConnected,
    pub geometry: Convolution,
    product: Convolve,
}

impl GivenOutputs for Dense {}

impl Operator for Dense {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        self.layer.gradient(g)
    }
}

impl Kernel for Dense {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.product.cpu(context, inputs, outputs)
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (data, output) = (inputs[0].reshaped(self.layer.as_matrix(&inputs[0].shape)), &outputs[0]);
        gpu.matmul(&data, &inputs[1].transposed_if(true), output, false)?;
        let add = |bias: &View| gpu.set(output, [output, &bias.reshaped([bias.shape[0]])], |[sum, bias]| sum + bias);
        inputs.get(2).map_or(Ok(()), add)
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![FullyConnected::def()]
}
