//! Copies between windows. A transposition goes through tiles in shared memory, so that both sides are read or written
//! along their dense axes.

use mxide_tensor::Result;

use crate::kernel::{Kernel, are_large};
use crate::walk::joined;
use crate::{Session, View};

const TILE: usize = 32;

impl Session {
    /// The views have memory, one type and one size.
    pub(crate) fn rearrange(&self, source: &View, target: &View) -> Result<()> {
        let axes = joined(&target.shape, &[source, target].map(|view| view.fitted(&target.shape)));
        let dense_in = |side: usize| axes.iter().position(|(len, strides)| strides[side] == 1 && *len >= TILE / 2);
        let runs_forwards = axes.iter().flat_map(|(_, strides)| strides).all(|&stride| stride > 0);
        let (columns, rows) = match (dense_in(0), dense_in(1)) {
            (Some(columns), Some(rows)) if columns != rows && axes.len() <= 3 && runs_forwards => (columns, rows),
            _ => return self.set(target, [source], |[x]| x),
        };
        let single = (1, vec![0, 0]);
        let matrices = (0..axes.len()).find(|axis| ![rows, columns].contains(axis)).map_or(&single, |axis| &axes[axis]);

        let mut kernel = Kernel::new(self, source.dtype, are_large([source, target]));
        for (name, (len, strides)) in [("matrices", matrices), ("rows", &axes[rows]), ("columns", &axes[columns])] {
            kernel.size(name, *len);
            kernel.size(format_args!("{name}_in_source"), strides[0] as usize);
            kernel.size(format_args!("{name}_in_target"), strides[1] as usize);
        }
        // The source walks the views' own windows.
        let [from, to] = [source, target].map(|view| kernel.pointer(view));
        kernel.line(format_args!("const T *const source = {from};\nT *const target = {to};"));
        let tiles = matrices.0 * axes[rows].0.div_ceil(TILE) * axes[columns].0.div_ceil(TILE);
        kernel.constant("TILE", TILE).line(include_str!("source/transpose.cu")).run([tiles, 1])
    }
}
