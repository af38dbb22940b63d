//! Lengths that come from data.

use std::ops::RangeInclusive;

use mxide_graph::prelude::*;

/// The length of each of `count` sequences; the greatest allowed if none are given.
pub fn read(name: &str, given: Option<&Tensor>, count: usize, allowed: RangeInclusive<usize>) -> Result<Vec<usize>> {
    let (least, most) = allowed.into_inner();
    let Some(given) = given else { return fallible::filled(most, count) };
    let check = |(index, &length): (usize, &f64)| {
        ensure!(length >= least as f64, "{name}[{index}] is {length}, but a length must be at least {least}");
        ensure!(length as usize <= most, "{name}[{index}] is {length}, but there is only room for a length of {most}");
        Ok(length as usize)
    };
    given.cast::<f64>()?.iter().enumerate().map(check).try_values()
}

/// Inputs from `first` on are lengths or labels, which may have any type. All else has one type.
pub fn dtypes(dtypes: &mut DTypes, first: usize) -> Result<()> {
    dtypes.same(0..first, 0..dtypes.output_count())?;
    (first..dtypes.input_count()).for_each(|input| dtypes.suggest_input(input, dtypes.input(0)));
    Ok(())
}
