//! Connectionist temporal classification (Graves et al., 2006).

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, scatter};

use crate::lengths;

choice! {
    pub enum Blank { First = "first", Last = "last" }
}

operator! {
    /// Computes the negative log probability of each label sequence, summed over its alignments with the steps.
    "CTCLoss" | "_contrib_CTCLoss" | "_contrib_ctc_loss" | "ctc_loss"
    ("data", "label", "data_lengths", "label_lengths") => pub struct CtcLoss {
        /// Take each sample's number of steps from data_lengths.
        use_data_lengths: bool = false,
        /// Take each sample's number of labels from label_lengths, instead of looking for padding.
        use_label_lengths: bool = false,
        /// Which class is the blank. Labels are padded with 0 if it is the first, and with -1 if it is the last.
        blank_label: Blank = Blank::First,
    }
}

/// `ln Σ eˣ`.
fn log_sum([a, b, c]: [f64; 3]) -> f64 {
    let (peak, rest) = (a.max(b).max(c), [a.min(b), a.max(b).min(c)]);
    // A term this far below the peak is lost in the sum with 1.
    const NEGLIGIBLE: f64 = -37.0;
    let share = |term: f64| if term - peak > NEGLIGIBLE { (term - peak).exp() } else { 0.0 };
    let shares = share(rest[0]) + share(rest[1]);
    if shares == 0.0 { peak } else { peak + (1.0 + shares).ln() }
}

/// For each step and state, the log probability of all that comes before being in that state at that step.
fn arrivals(states: &[usize], steps: usize, log_probability: impl Fn(usize, usize) -> f64) -> Result<Scratch<f64>> {
    let width = states.len();
    let mut table = Scratch::new((steps + 1).saturating_mul(width))?;
    table.fill(f64::NEG_INFINITY);
    table[..width.min(2)].fill(0.0);
    let mut departures = Scratch::new(width)?;
    for step in 0..steps {
        let (before, after) = table[step * width..].split_at_mut(width);
        for ((departure, before), &class) in departures.iter_mut().zip(&*before).zip(states) {
            *departure = before + log_probability(step, class);
        }
        for (at, arrival) in after[..width].iter_mut().enumerate() {
            // A blank may be skipped, unless it keeps two equal labels apart.
            let reach = if at >= 2 && states[at] != states[at - 2] { 2 } else { at.min(1) };
            *arrival =
                log_sum([0, 1, 2].map(|back| if back <= reach { departures[at - back] } else { f64::NEG_INFINITY }));
        }
    }
    Ok(table)
}

/// One sample's loss. Its gradient goes to `gradients`, which has a row of zeros for each step.
fn align<T: Float>(scores: &[&[T]], states: &[usize], gradients: &mut [T]) -> Result<f64> {
    let (steps, width) = (scores.len(), states.len());
    // Labels that cannot fit into the steps cost nothing, as in MXNet, so one such sample does not spoil a batch.
    let blanks_needed = states.windows(3).skip(1).step_by(2).filter(|around| around[0] == around[2]).count();
    if width / 2 + blanks_needed > steps {
        return Ok(0.0);
    }
    // The gradient starts as the probabilities.
    let softmax = |(row, shares): (&&[T], &mut [T])| {
        vectorized!(T, |maths| {
            let peak = maths.fold_pairs((row, row), T::LOWEST, |x, _| x, |a, b| maths.max(a, b));
            for (share, &x) in shares.iter_mut().zip(*row) {
                *share = maths.exp(x - peak);
            }
            let total = maths.sum(shares, |share| share);
            let inverse = total.recip();
            for share in shares {
                *share *= inverse;
            }
            peak.as_f64() + total.as_f64().ln()
        })
    };
    let classes = scores.first().map_or(1, |row| row.len());
    let log_totals = scores.iter().zip(gradients.chunks_mut(classes)).map(softmax).try_vec()?;
    if log_totals.iter().any(|total| total.is_nan()) {
        gradients.fill(T::nan());
        return Ok(f64::NAN);
    }
    let log_probability = |step: usize, class: usize| scores[step][class].as_f64() - log_totals[step];
    let before = arrivals(states, steps, log_probability)?;
    // Arriving at the final blank after the last step is ending in it or in the last label.
    let likelihood = before[(steps + 1) * width - 1];
    if likelihood == f64::NEG_INFINITY {
        gradients.fill(T::ZERO);
        return Ok(f64::INFINITY);
    }
    let reversed = states.iter().rev().copied().try_vec()?;
    let after = arrivals(&reversed, steps, |step, class| log_probability(steps - 1 - step, class))?;
    for (step, gradients) in gradients.chunks_mut(classes).take(steps).enumerate() {
        for (at, &class) in states.iter().enumerate() {
            let around = before[step * width + at] + after[(steps - step) * width - 1 - at];
            gradients[class] -= T::of_f64(around + log_probability(step, class) - likelihood).exp();
        }
    }
    Ok(-likelihood)
}

impl CtcLoss {
    /// Each sample's labels, with blanks between and around them.
    fn states(&self, inputs: &[Tensor]) -> Result<Vec<Vec<usize>>> {
        let (classes, batch, room) = (inputs[0].shape[2], inputs[1].shape[0], inputs[1].shape[1]);
        ensure!(classes > 0, "data of shape {} has no class for the blank", inputs[0].shape);
        let (blank, padding) = if self.blank_label == Blank::First { (0, 0.0) } else { (classes - 1, -1.0) };
        let given = inputs.last().filter(|_| self.use_label_lengths);
        let (labels, lengths) = (inputs[1].cast::<f64>()?, lengths::read("label_lengths", given, batch, 0..=room)?);
        let states_of = |sample: usize| {
            let labels = labels[sample * room..][..lengths[sample]].iter();
            let mut states = fallible::filled(blank, 1)?;
            for label in labels.map(|label| label.trunc()).take_while(|&label| given.is_some() || label != padding) {
                ensure!((0.0..classes as f64).contains(&label), "label {label} is out of range for {classes} classes");
                states.try_extend([label as usize, blank])?;
            }
            Ok(states)
        };
        (0..batch).map(states_of).try_values()
    }

    fn compute<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (shape, data, states) = (inputs[0].shape, inputs[0].data::<T>(), self.states(inputs)?);
        let (steps, batch, classes) = (shape[0], shape[1], shape[2]);
        let lengths = lengths::read("data_lengths", inputs.get(2).filter(|_| self.use_data_lengths), batch, 0..=steps)?;
        let mut by_sample = Scratch::<T>::zeroed(data.len())?;
        let gradients = by_sample.chunks_mut((steps * classes).max(1)).chain(std::iter::repeat_with(|| &mut [][..]));
        parallel::try_for_each(
            outputs[0].data::<T>().iter_mut().zip(gradients).enumerate(),
            |(sample, (loss, gradients))| {
                let row = |step| &data[(step * batch + sample) * classes..][..classes];
                let scores = (0..lengths[sample]).map(row).try_vec()?;
                align(&scores, &states[sample], gradients).map(|value| *loss = value.cast())
            },
        )?;
        scatter(&by_sample, &Window::whole(shape).permute(&[1, 0, 2]), outputs[1].data());
        Ok(())
    }
}

impl Signature for CtcLoss {
    fn inputs(&self, declared: Names) -> Names {
        let used = declared.iter().zip([true, true, self.use_data_lengths, self.use_label_lengths]);
        used.filter(|(_, is_used)| *is_used).map(|(name, _)| name.into_owned()).collect()
    }

    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn hidden_outputs(&self) -> usize {
        1
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        ensure!(data.len() == 3, "data must have the axes (steps, batch, classes), but has shape {data}");
        shapes.set_input(1, [data[1], UNKNOWN])?;
        (2..shapes.input_count()).try_for_each(|lengths| shapes.set_input(lengths, [data[1]]))?;
        shapes.set_output(0, [data[1]])?;
        shapes.set_output(1, data)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        lengths::dtypes(dtypes, 1)
    }
}

impl Operator for CtcLoss {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.set(0, |g| {
            let (gradients, dy, batch) = (g.output(1), g.grad(0), g.input_spec(0).shape[1]);
            let dy = g.reshape(dy, [batch, 1])?;
            g.expression([gradients, dy], |[gradient, dy]| gradient * dy)
        })
    }
}

impl Kernel for CtcLoss {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.compute::<T>(inputs, outputs))
    }
}
