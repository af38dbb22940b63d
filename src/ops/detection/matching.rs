//! Comparing two sets of boxes, and pairing them off.

use mxide_graph::prelude::*;

use crate::boxes::{Format, overlap};
use crate::step::{Step, WithoutGradient, columns, quads};
use crate::suppression::{limit, rank};

params! {
    struct Overlaps {
        /// How the boxes are given.
        format: Format = Format::Corner,
    }
}

impl Step for Overlaps {
    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        let ([left @ .., 4 | UNKNOWN], [right @ .., 4 | UNKNOWN]) = (&inputs[0][..], &inputs[1][..]) else {
            bail!("shapes {} and {} must both end in 4", inputs[0], inputs[1])
        };
        Ok(vec![left.iter().chain(right).copied().collect()])
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let corners = |&edges: &[T; 4]| self.format.convert(Format::Corner, edges);
        let right = quads(&inputs[1]).iter().map(corners).try_vec()?;
        parallel::for_rows(outputs[0].data::<T>(), right.len(), 4 * right.len(), |first, rows| {
            vectorized!(T, |_| for (row, left) in rows.chunks_mut(right.len()).zip(&quads(&inputs[0])[first..]) {
                let left = corners(left);
                row.iter_mut().zip(&right).for_each(|(value, &right)| *value = overlap(left, right));
            });
        });
        Ok(())
    }

    fn run_on(&self, gpu: &Session, inputs: &[View], outputs: &[View]) -> Result<()> {
        let [left, right] = [0, 1].map(|input| inputs[input].shape.size() / 4);
        let program = Program::trace(8, |values| {
            let edge = |first: usize, at: usize| match self.format {
                Format::Corner => values[first + at],
                Format::Center => values[first + at % 2] + values[first + at % 2 + 2] * if at < 2 { -0.5 } else { 0.5 },
            };
            let area = |edge: &dyn Fn(usize) -> Expr| (edge(2) - edge(0)).max(0.0) * (edge(3) - edge(1)).max(0.0);
            let shared = area(&|at| if at < 2 { edge(0, at).max(edge(4, at)) } else { edge(0, at).min(edge(4, at)) });
            vec![select(shared.gt(0.0), shared / (area(&|at| edge(0, at)) + area(&|at| edge(4, at)) - shared), 0.0)]
        });
        let operands = [columns(&inputs[0], [left, 1]), columns(&inputs[1], [1, right])].concat();
        gpu.evaluate(&program, &operands, &[outputs[0].reshaped([left, right, 1])])
    }
}

params! {
    struct Matching {
        /// Whether lower scores are better.
        is_ascend: bool = false,
        /// A pair needs a better score than this.
        threshold: f32,
        /// The most pairs to make, if it is positive.
        topk: i32 = -1,
    }
}

impl Matching {
    fn pair_off<T: Float>(&self, scores: &[T], of_rows: &mut [T], of_columns: &mut [T]) -> Result<()> {
        let merit = |score: T| if self.is_ascend { -score } else { score };
        let good =
            scores.iter().map(|&score| merit(score)).zip(0..).filter(|pair| pair.0 > merit(self.threshold.cast()));
        let mut left = limit(self.topk).min(of_rows.len()).min(of_columns.len());
        for place in rank(good, usize::MAX)? {
            let (row, column) = (place / of_columns.len(), place % of_columns.len());
            if of_rows[row] < T::ZERO && of_columns[column] < T::ZERO {
                (of_rows[row], of_columns[column]) = (T::of_i64(column as i64), T::of_i64(row as i64));
                left -= 1;
                if left == 0 {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Step for Matching {
    const OUTPUTS: &[&str] = &["output0", "output1"];

    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        let Some((batch, sides)) = inputs[0].split_last_chunk::<2>() else {
            bail!("shape {} holds no matrices of scores", inputs[0])
        };
        Ok(sides.iter().map(|side| batch.iter().chain([side]).copied().collect()).collect())
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        outputs.iter_mut().for_each(|output| output.data().fill(-T::ONE));
        let ([of_rows, of_columns], &[.., rows, columns]) = (outputs, &inputs[0].shape[..]) else { unreachable!() };
        if rows * columns > 0 {
            let partners = of_rows.data().chunks_mut(rows).zip(of_columns.data().chunks_mut(columns));
            let matrices = inputs[0].data::<T>().chunks(rows * columns).zip(partners);
            parallel::try_for_each(matrices, |(scores, (of_rows, of_columns))| {
                self.pair_off(scores, of_rows, of_columns)
            })?;
        }
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    let overlaps = "The intersection over the union, for each box of lhs with each box of rhs.";
    let matching = "Pairs rows with columns, best score first, and gives each one's partner or -1.";
    vec![
        OpDef::new("_contrib_box_iou", overlaps, &["lhs", "rhs"], WithoutGradient::<Overlaps>),
        OpDef::new("_contrib_bipartite_matching", matching, &["data"], WithoutGradient::<Matching>),
    ]
}
