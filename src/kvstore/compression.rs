//! Two-bit gradient compression: each value becomes a threshold, its negative or 0, and the rest waits for the next
//! push.

use mxide_graph::Attrs;
use mxide_graph::builtin::Expression;
use mxide_graph::params::Params;
use mxide_graph::prelude::*;
use mxide_runtime::{Array, Mode, NDArray, dispatch};
use rustc_hash::FxHashMap;

use crate::Key;

choice! {
    enum Kind { TwoBit = "2bit" }
}

params! {
    struct Settings {
        /// The method.
        #[ignored = "it has one choice"]
        r#type: Kind,
        /// The size of the values that are sent.
        threshold: f32 = 0.5,
    }
}

pub struct Compression {
    pub threshold: f32,
    /// From a gradient and its residual to what is sent and the new residual.
    quantize: Op,
    /// For each key and each device that pushes to it.
    residuals: FxHashMap<(Key, usize), Array>,
}

impl Compression {
    pub fn new(params: &Attrs) -> Result<Self> {
        // As in MXNet, other keys are ignored.
        let mut known = params.clone();
        known.retain(|key, _| Settings::fields().iter().any(|field| field.name == key));
        let threshold = f64::from(Settings::parse(&known)?.threshold);
        ensure!(threshold > 0.0, "the threshold must be positive, but is {threshold}");
        let program = Program::trace(2, |inputs| {
            let total = inputs[0] + inputs[1];
            let sent = (total.ge(threshold) - total.le(-threshold)) * threshold;
            vec![sent, total - sent]
        });
        Ok(Self {
            threshold: threshold as f32,
            quantize: Op::internal("_quantize_2bit", Expression(program)),
            residuals: FxHashMap::default(),
        })
    }

    /// What arrives of each device's gradient.
    pub fn apply(&mut self, key: &Key, gradients: &[NDArray]) -> Result<Vec<NDArray>> {
        let send = |(device, gradient): (usize, &NDArray)| {
            let gradient = gradient.array()?;
            let zeros = || Array::new(gradient.spec().clone(), gradient.device());
            let (sent, residual) = (zeros()?, self.residuals.entry((key.clone(), device)).or_insert(zeros()?).clone());
            ensure!(
                residual.spec() == gradient.spec(),
                "key {key} was {}, but now is {}",
                residual.spec(),
                gradient.spec()
            );
            let outputs = [sent.clone(), residual.clone()];
            dispatch(
                &self.quantize,
                Mode::current().context(gradient.device()),
                [gradient.clone(), residual],
                outputs,
            )?;
            Ok(sent.into())
        };
        gradients.iter().enumerate().map(send).collect()
    }
}
