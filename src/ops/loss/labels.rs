//! What the layers that take labels share.

use mxide_graph::prelude::*;

/// The output has the data's type, and so has the label unless it says otherwise.
pub fn dtypes(dtypes: &mut DTypes) -> Result<()> {
    dtypes.same([0], [0])?;
    dtypes.suggest_input(1, dtypes.input(0));
    Ok(())
}

/// Says that there is one label for each run along the data's last axis.
pub fn one_for_each_row(shapes: &mut Shapes, data: &Shape) -> Result<()> {
    let rows = Shape::of(&data[..data.len().saturating_sub(1)]);
    shapes.set_input(1, if rows.is_empty() && !shapes.numpy { [1].into() } else { rows })
}

/// The class that a label names; a fraction is dropped.
pub fn class(label: f64, classes: usize) -> Result<usize> {
    ensure!(label > -1.0 && label.trunc() < classes as f64, "label {label} is out of range for {classes} classes");
    Ok(label as usize)
}

pub fn classes(labels: Tensor, count: usize) -> Result<Vec<usize>> {
    labels.cast::<f64>()?.iter().map(|&label| class(label, count)).collect()
}
