//! The likelihood of Hawkes processes: each event raises its mark's rate by an amount that decays exponentially.

use mxide_graph::prelude::*;

operator! {
    /// The log-likelihood of sequences of marked events, and each mark's state at max_time. A mark's rate is lda plus
    /// alpha * beta times its state, which rises by 1 at each of its events and decays at the rate beta.
    "_contrib_hawkesll" ("lda", "alpha", "beta", "state", "lags", "marks", "valid_length", "max_time")
        => pub struct Hawkes {}
}

const MARKS: usize = 5;

/// The time from one of a mark's events, or from the start, to its next event or the end.
struct Stretch<T> {
    mark: usize,
    /// The event that it follows.
    after: Option<usize>,
    duration: T,
    /// The mark's state at its start, and the share of that which is left at its end.
    state: T,
    decay: T,
}

/// One sequence's part of each input.
struct Sequence<'a, T> {
    base: &'a [T],
    alpha: &'a [T],
    beta: &'a [T],
    /// One for each event, and then the last one of each mark.
    stretches: Vec<Stretch<T>>,
    events: usize,
}

impl<'a, T: Float> Sequence<'a, T> {
    fn new(inputs: &[Tensor<'a>], index: usize) -> Result<Self> {
        let [base, alpha, beta, states, lags, lengths, ends] = [0, 1, 2, 3, 4, 6, 7].map(|at| inputs[at].data::<T>());
        let marks = inputs[MARKS].data::<f64>();
        let (count, longest, length) = (alpha.len(), lags.len() / lengths.len(), lengths[index].as_f64());
        ensure!((0.0..=longest as f64).contains(&length), "valid_length {length} is out of range for {longest} lags");
        let (events, mut now) = (length.ceil() as usize, T::ZERO);
        let mut latest = states[index * count..][..count].iter().map(|&state| (None, T::ZERO, state)).try_vec()?;
        let mut stretch = |mark: usize, event: usize, now: T| {
            let (after, start, state) = latest[mark];
            let decay = (beta[mark] * (start - now)).exp();
            latest[mark] = (Some(event), now, T::ONE + state * decay);
            Stretch { mark, after, duration: now - start, state, decay }
        };
        let mut stretches = fallible::with_capacity(events + count)?;
        for (event, (&lag, &mark)) in
            lags[index * longest..][..events].iter().zip(&marks[index * longest..]).enumerate()
        {
            ensure!((0.0..count as f64).contains(&mark), Index: "mark {mark} is out of range for {count} marks");
            now += lag;
            stretches.push(stretch(mark as usize, event, now));
        }
        stretches.extend((0..count).map(|mark| stretch(mark, events, ends[index])));
        Ok(Self { base: &base[index * count..], alpha, beta, stretches, events })
    }

    /// The rate at the end of a stretch.
    fn rate(&self, &Stretch { mark, state, decay, .. }: &Stretch<T>) -> T {
        self.base[mark] + self.alpha[mark] * self.beta[mark] * state * decay
    }

    /// Sets the log-likelihood and then the last states.
    fn evaluate(&self, results: &mut [T]) {
        let (to_events, last) = self.stretches.split_at(self.events);
        let expected_events = |&Stretch { mark, duration, state, decay, .. }: &Stretch<T>| {
            self.base[mark] * duration + self.alpha[mark] * state * (T::ONE - decay)
        };
        let at_events: T = to_events.iter().map(|stretch| self.rate(stretch).ln()).sum();
        results[0] = at_events - self.stretches.iter().map(expected_events).sum::<T>();
        results[1..].iter_mut().zip(last).for_each(|(state, stretch)| *state = stretch.state * stretch.decay);
    }

    /// Sets the slopes by lda, alpha, beta, state, lags and max_time, one after another.
    fn differentiate(&self, dy: T, last_states: &[T], slopes: &mut [T]) {
        slopes.fill(T::ZERO);
        let (of_marks, times) = slopes.split_at_mut(4 * self.alpha.len());
        let [base, alpha, beta, state] = [0, 1, 2, 3].map(|part| part * self.alpha.len());
        of_marks[state..].copy_from_slice(last_states);
        let end = times.len() - 1;
        for (at, stretch) in self.stretches.iter().enumerate().rev() {
            let (mark, left) = (stretch.mark, stretch.state * stretch.decay);
            let by_rate = if at < self.events { dy / self.rate(stretch) } else { T::ZERO };
            let by_left = self.alpha[mark] * (by_rate * self.beta[mark] + dy) + of_marks[state + mark];
            of_marks[base + mark] += by_rate - dy * stretch.duration;
            of_marks[alpha + mark] += by_rate * self.beta[mark] * left - dy * (stretch.state - left);
            of_marks[beta + mark] += left * (by_rate * self.alpha[mark] - by_left * stretch.duration);
            of_marks[state + mark] = by_left * stretch.decay - dy * self.alpha[mark];
            let by_duration = -dy * self.base[mark] - by_left * left * self.beta[mark];
            times[if at < self.events { at } else { end }] += by_duration;
            stretch.after.into_iter().for_each(|event| times[event] -= by_duration);
        }
        // A lag delays its own event and all that follow.
        (1..self.events).rev().for_each(|event| times[event - 1] += times[event]);
    }
}

/// A table with a row of `width` results for each sequence.
fn tabulate<T: Float>(
    inputs: &[Tensor],
    width: usize,
    fill: impl Fn(usize, &Sequence<T>, &mut [T]) + Sync,
) -> Result<Scratch<T>> {
    let &[count, longest] = &inputs[MARKS].shape[..] else { unreachable!() };
    let (mut table, step) = (Scratch::new(count * width)?, parallel::units_per_task(count, 32 * (longest + width)));
    parallel::try_for_each(table.chunks_mut(step * width).zip((0..).step_by(step)), |(rows, first)| {
        let mut rows = (first..).zip(rows.chunks_mut(width));
        rows.try_for_each(|(index, row)| Sequence::new(inputs, index).map(|sequence| fill(index, &sequence, row)))
    })?;
    Ok(table)
}

/// Sets a tensor from some columns of a table, which are summed over its rows if the tensor has room for only one.
fn store_columns<T: Float>(
    table: &[T],
    width: usize,
    columns: std::ops::Range<usize>,
    target: &mut TensorMut,
) -> Result<()> {
    let mut sums = fallible::filled(T::ZERO, target.shape.size())?;
    let values = table.chunks(width).flat_map(|row| &row[columns.clone()]);
    (0..sums.len()).cycle().zip(values).for_each(|(at, &value)| sums[at] += value);
    target.store(&sums);
    Ok(())
}

impl Signature for Hawkes {
    fn outputs(&self) -> Names {
        Names::of(&["output", "out_state"])
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, Shape::unknown(2))?;
        shapes.same([0, 3], [1])?;
        let Some(&[count, marks]) = shapes.partial_input(0).as_deref().map(|shape| &shape[..]) else { return Ok(()) };
        (1..3).try_for_each(|input| shapes.set_input(input, [marks]))?;
        shapes.set_input(4, [count, UNKNOWN])?;
        shapes.same([4, MARKS], [])?;
        shapes.set_input(6, [count])?;
        shapes.same([6, 7], [0])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_input(MARKS, DType::I32)?;
        dtypes.same((0..8).filter(|&input| input != MARKS), 0..2)?;
        dtypes.ensure_float_output()
    }
}

impl Operator for Hawkes {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0, 1, 2, 3, 4, 7], &[0, 1, 2, 3, 4, MARKS, 6, 7], &[])
    }
}

impl Kernel for Hawkes {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let width = 1 + inputs[1].shape[0];
        with_float!(inputs[0].dtype, T => {
            let table = tabulate::<T>(inputs, width, |_, sequence, row| sequence.evaluate(row))?;
            for (output, columns) in outputs.iter_mut().zip([0..1, 1..width]) {
                store_columns(&table, width, columns, output)?;
            }
        });
        Ok(())
    }
}

impl BackwardKernel for Hawkes {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let (marks, longest) = (saved.inputs[1].shape[0], saved.inputs[MARKS].shape[1]);
        let width = 4 * marks + longest + 1;
        with_float!(saved.grads[0].dtype, T => {
            let (dy, dstates) = (saved.grads[0].data::<T>(), saved.grads[1].data::<T>());
            let table = tabulate(&saved.inputs, width, |index, sequence, row| {
                sequence.differentiate(dy[index], &dstates[index * marks..][..marks], row);
            })?;
            let mut start = 0;
            for (gradient, len) in gradients.iter_mut().zip([marks, marks, marks, marks, longest, 0, 0, 1]) {
                if let Some(gradient) = gradient {
                    store_columns(&table, width, start..start + len, gradient)?;
                }
                start += len;
            }
        });
        Ok(())
    }
}
