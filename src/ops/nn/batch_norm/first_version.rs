//! `BatchNorm_v1`, whose third output is the variance where its successor's is the reciprocal of the deviation.

use mxide_graph::Attrs;
use mxide_graph::params::{Field, Params};
use mxide_graph::prelude::*;
use mxide_kernels::normalize::Then;

use super::{BatchNorm, INPUTS};

/// The layer when its statistics are output. The gradient's reciprocal deviations follow them, hidden.
struct WithVariance(BatchNorm);

impl Signature for WithVariance {
    fn outputs(&self) -> Names {
        Names::of(&["output", "mean", "var", "inverse_deviation"])
    }

    fn hidden_outputs(&self) -> usize {
        1
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.0.mutated_inputs()
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        self.0.initializer(input)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }
}

impl Operator for WithVariance {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        self.0.traits()
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        self.0.gradient(g)
    }
}

impl Kernel for WithVariance {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let moments = with_float!(inputs[0].dtype, T => self.0.forward::<T>(context, inputs, outputs, Then::Nothing))?;
        let variances: Vec<_> = moments.iter().map(|moments| moments.variance).collect();
        outputs[2].store(&variances);
        Ok(())
    }
}

fn build(attrs: &Attrs) -> Result<Box<dyn Operator>> {
    // MXNet never gives this version to cuDNN.
    let norm = BatchNorm { cudnn_off: true, ..BatchNorm::parse(attrs)? };
    Ok(if norm.output_mean_var { Box::new(WithVariance(norm)) } else { Box::new(norm) })
}

/// It lists no moving statistics, and only the first five parameters.
fn list(arguments: &mut Vec<Field>) {
    arguments.retain(|argument| !argument.name.starts_with("moving"));
    arguments.truncate(8);
    arguments[3].type_text = Field::new("eps", "", Some(1e-3f32), None).type_text;
    arguments[7].description = "Also output the mean and the variance.";
}

pub fn def() -> OpDef {
    let summary = "As BatchNorm, but the statistics that it can output are the mean and the variance.";
    OpDef::from_attrs("BatchNorm_v1", summary, INPUTS, BatchNorm::fields, build).listed_as(list)
}
