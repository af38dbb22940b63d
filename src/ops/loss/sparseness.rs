use mxide_graph::prelude::*;

operator! {
    /// Passes activations on, and adds to their gradient a penalty for each unit whose mean strays from a target.
    "IdentityAttachKLSparseReg" ("data") => pub struct SparsenessPenalty {
        /// The mean activation to aim for.
        sparseness_target: f32 = 0.1,
        /// The weight of the Kullback-Leibler divergence between the target and the mean.
        penalty: f32 = 0.001,
        /// The share of the moving average that each batch leaves as it was.
        momentum: f32 = 0.9,
    }
}

impl Signature for SparsenessPenalty {
    fn check(&self) -> Result<()> {
        for (name, value) in [("sparseness_target", self.sparseness_target), ("momentum", self.momentum)] {
            ensure!((0.0..=1.0).contains(&value), "{name} must be between 0 and 1, but is {value}");
        }
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::of(&["data", "moving_avg"])
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        vec![1]
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        (input == 1).then_some(r#"["zero", {}]"#)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        ensure!(data.len() >= 2, "data must have at least 2 dimensions, but has shape {data}");
        shapes.set_input(1, [data[1]])
    }
}

impl Operator for SparsenessPenalty {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { has_stateful_gradient: true, ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (target, penalty) = (f64::from(self.sparseness_target), f64::from(self.penalty));
        g.set(0, |g| {
            let (dy, data) = (g.grad(0), g.input_spec(0).shape);
            let by_unit = Spec::new(data.iter().map(|_| 1).collect::<Shape>().with(1, data[1]), g.dtype(dy));
            let operands = g.inputs();
            let average = g.add_one("IdentityAttachKLSparseReg", Average(self.momentum.into()), &operands, by_unit);
            g.expression([dy, average], |[dy, mean]| dy + penalty * ((1.0 - target) / (1.0 - mean) - target / mean))
        })
    }
}

impl Kernel for SparsenessPenalty {
    fn seed(&self, output: usize) -> Option<usize> {
        (output == 0).then_some(0)
    }

    fn cpu(&self, _: &Context, _: &[Tensor], _: &mut [TensorMut]) -> Result<()> {
        Ok(())
    }
}

/// Blends each unit's mean into the moving average, with a momentum, and gives the result. It runs in the backward pass.
struct Average(f64);

impl Signature for Average {
    fn mutated_inputs(&self) -> Vec<usize> {
        vec![1]
    }
}

impl Operator for Average {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Average {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [average, moving] = outputs else { bail!("the moving average is missing") };
        let (data, momentum) = (inputs[0], self.0);
        let (samples, units, positions) = data.shape.around(1);
        let mut updated = moving.view().cast::<f64>()?.iter().map(|old| old * momentum).try_vec()?;
        let weight = (1.0 - momentum) / (samples * positions) as f64;
        for (index, run) in data.cast::<f64>()?.chunks(positions.max(1)).enumerate() {
            updated[index % units] += weight * run.iter().sum::<f64>();
        }
        average.store(&updated);
        if !data.bytes.is_empty() {
            moving.store(&updated);
        }
        Ok(())
    }
}
