//! Losses as values, which are differentiated like any other.

use mxide_graph::prelude::*;

choice! {
    pub enum Kind {
        Absolute = "mean_absolute_error", Squared = "mean_squared_error", Softmax = "softmax_cross_entropy",
        Sigmoid = "sigmoid_cross_entropy", Categorical = "categorical_cross_entropy", Hinge = "hinge", Huber = "huber",
        Cosine = "cosine_distance", Log = "log",
    }
}

choice! {
    pub enum Reduction { None = "none", Sum = "sum", Mean = "mean" }
}

operator! {
    /// The loss of predictions against labels of the same shape.
    "_contrib_loss" ("data", "label", "weights") => pub struct Loss {
        /// The function; docs/mlcompute.md has the formulas.
        loss_type: Kind,
        /// How the terms become one number, if they do.
        reduction: Reduction = Reduction::Mean,
        /// A factor on every term.
        weight: f64 = 1.0,
        /// Take a third input of factors, which broadcast to the terms.
        use_weights: bool = false,
        /// For cross-entropies, the share of each label that is spread evenly over the classes.
        label_smoothing: f64 = 0.0,
        /// What is added to a probability before its logarithm is taken.
        epsilon: f64 = 1e-7,
        /// The error at which the Huber loss turns from quadratic to linear.
        delta: f64 = 1.0,
        /// The axis of classes or of vectors, for the losses that sum over one.
        axis: i32 = -1,
    }
}

impl Loss {
    /// The axis that each term is a sum over.
    fn summed_axis(&self, data: &Shape) -> Result<Option<usize>> {
        matches!(self.loss_type, Kind::Softmax | Kind::Categorical | Kind::Cosine)
            .then(|| data.axis(self.axis))
            .transpose()
    }

    fn terms_shape(&self, data: &Shape) -> Result<Shape> {
        let summed = self.summed_axis(data)?;
        Ok((0..data.len()).filter(|&axis| Some(axis) != summed).map(|axis| data[axis]).collect())
    }

    /// One element's part of its term. For the softmax, `x` is already the logarithm of a probability.
    fn part(&self, x: Expr, label: Expr, classes: usize) -> Expr {
        let smoothed = |classes: usize| label * (1.0 - self.label_smoothing) + self.label_smoothing / classes as f64;
        let (error, delta, ln) = ((x - label).abs(), self.delta, |chance: Expr| (chance + self.epsilon).ln());
        // A class that is ruled out, with a label of 0, adds nothing.
        let weighed =
            |log: Expr| select(smoothed(classes).eq(0.0) * log.eq(f64::NEG_INFINITY), 0.0, -smoothed(classes) * log);
        match self.loss_type {
            Kind::Absolute => error,
            Kind::Squared => (x - label) * (x - label),
            Kind::Softmax => weighed(x),
            Kind::Sigmoid => x.softplus() - x * smoothed(2),
            Kind::Categorical => weighed(ln(x)),
            Kind::Hinge => (1.0 - (2.0 * label - 1.0) * x).relu(),
            Kind::Huber => select(error.le(delta), 0.5 * error * error, delta * (error - 0.5 * delta)),
            Kind::Cosine => -x * label,
            Kind::Log => -label * ln(x) - (1.0 - label) * ln(1.0 - x),
        }
    }
}

impl Signature for Loss {
    fn check(&self) -> Result<()> {
        let Self { label_smoothing: smoothing, epsilon, delta, .. } = *self;
        ensure!((0.0..=1.0).contains(&smoothing), "label_smoothing must be from 0 to 1, not {smoothing}");
        ensure!(epsilon >= 0.0 && delta >= 0.0, "epsilon ({epsilon}) and delta ({delta}) must be at least 0");
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(2 + usize::from(self.use_weights))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let terms = self.terms_shape(&data)?;
        if let Some(weights) = (self.use_weights && terms.is_known()).then(|| shapes.input(2)).flatten() {
            let fits = weights.broadcast(&terms).is_ok_and(|both| both.size() == terms.size());
            ensure!(fits, "weights of shape {weights} cannot be broadcast to terms of shape {terms}");
        }
        shapes.set_output(0, if self.reduction == Reduction::None { terms } else { Shape::default() })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        (1..dtypes.input_count()).for_each(|input| dtypes.suggest_input(input, dtypes.input(0)));
        dtypes.same([0], [0])?;
        dtypes.ensure_float_output()
    }
}

impl Operator for Loss {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Loss {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (shape, mut x) = (graph.shape(inputs[0]), graph.cast(inputs[0], outputs[0].dtype.as_float()));
        let (axis, terms_shape) = (self.summed_axis(&shape)?, self.terms_shape(&shape)?);
        if self.loss_type == Kind::Softmax {
            x = graph.call("log_softmax", &[("axis", &self.axis)], &[x])?;
        }
        let parts =
            graph.expression([x, inputs[1]], |[x, label]| self.part(x, label, axis.map_or(1, |axis| shape[axis])))?;
        let sums = graph.sum_to(parts, axis.map_or(shape.clone(), |axis| shape.with(axis, 1)))?;
        let count = if self.reduction == Reduction::Mean { terms_shape.size().max(1) } else { 1 };
        let sums = graph.reshape(sums, terms_shape)?;
        let weights = inputs.get(2).copied().unwrap_or_else(|| graph.constant(1.0, Spec::new([], outputs[0].dtype)));
        let terms = graph.expression([sums, weights], |[sum, weight]| {
            (if self.loss_type == Kind::Cosine { 1.0 + sum } else { sum }) * weight * (self.weight / count as f64)
        })?;
        Ok(if self.reduction == Reduction::None { terms } else { graph.sum_to(terms, [])? }.alone())
    }
}
