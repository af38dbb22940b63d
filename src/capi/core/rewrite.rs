//! The settings of quantization and mixed precision.

pub use mxide_rewrite::{NameSet, precision, quantize};

use crate::boundary::prelude::*;

/// # Safety
/// As for [`texts`].
pub unsafe fn name_set<'a>(names: *const *const c_char, count: u32) -> Result<NameSet<'a>> {
    // SAFETY: the caller's.
    Ok(unsafe { texts(names, count) }?.into_iter().collect())
}

pub fn is_smart(mode: &str) -> Result<bool> {
    ensure!(matches!(mode, "full" | "smart"), "the mode must be full or smart, but is {mode:?}");
    Ok(mode == "smart")
}

pub fn calibrate(symbol: &Symbol, names: &[&str], lows: &[f32], highs: &[f32]) -> Result<Symbol> {
    let ranges = lows.iter().zip(highs).map(|(&low, &high)| [low, high]);
    quantize::calibrate(symbol, &names.iter().copied().zip(ranges).collect())
}

/// Each operator, parameter and value for which mixed precision keeps float32. The values of operator `i` are those
/// from `starts[i]` to `starts[i + 1]`.
///
/// # Safety
/// As for [`texts`], with as many values as the last start says.
pub unsafe fn conditions<'a>(
    operators: &[&'a str],
    keys: &[&'a str],
    starts: &[c_int],
    values: *const *const c_char,
) -> Result<Vec<[&'a str; 3]>> {
    let count = operators.len();
    let do_ascend = starts.is_sorted() && starts.first().is_none_or(|&first| first >= 0);
    ensure!(do_ascend && starts.len() <= count + 1, "{starts:?} are not the offsets of {count} lists of values");
    // SAFETY: the caller's.
    let values = unsafe { texts(values, starts.last().copied().unwrap_or(0)) }?;
    let mut conditions = Vec::new();
    for ((&operator, &key), ends) in operators.iter().zip(keys).zip(starts.windows(2)) {
        let own = &values[ends[0] as usize..ends[1] as usize];
        conditions.extend(own.iter().map(|&value| [operator, key, value]));
    }
    Ok(conditions)
}
