//! What the layers that take labels share.

use mxide_graph::prelude::*;

/// The output has the data's type, and so has the label unless it says otherwise.
pub fn dtypes(dtypes: &mut DTypes) -> Result<()> {
    dtypes.same([0], [0])?;
    dtypes.suggest_input(1, dtypes.input(0));
    dtypes.ensure_float_output()
}

/// Says that there is one label for each run along the data's last axis.
pub fn one_for_each_row(shapes: &mut Shapes, data: &Shape) -> Result<()> {
    let rows = Shape::of(&data[..data.len().saturating_sub(1)]);
    shapes.set_input(1, if rows.is_empty() && !shapes.numpy { [1].into() } else { rows })
}

/// The class that a label names, if it is in range; a fraction is dropped.
pub fn class(label: f64, classes: usize) -> Option<usize> {
    (label > -1.0 && label < classes as f64).then_some(label as usize)
}

/// The class of each label, for a loss that cannot do without one.
pub fn classes(labels: Tensor, count: usize) -> Result<Vec<usize>> {
    let required =
        |&label| class(label, count).ok_or_else(|| error!("label {label} is out of range for {count} classes"));
    labels.cast::<f64>()?.iter().map(required).try_values()
}
