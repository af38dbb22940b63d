//! Which server holds which part of a value, and how its gradients are packed.

use std::ops::Range;

use mxide_tensor::{DType, OwnedTensor, Result, Spec, ensure};

/// The values in a 32-bit word of a compressed gradient.
pub const PER_WORD: usize = 16;

#[derive(Clone, Copy)]
pub struct Layout {
    pub servers: usize,
    /// The elements from which a value is spread over all servers.
    pub big: usize,
}

/// On the wire, a server's keys start here.
pub fn first_key(server: usize, servers: usize) -> u64 {
    u64::MAX / servers as u64 * server as u64
}

impl Layout {
    /// Each server's share of the `units` (elements, rows or words) of a value with so many `elements`.
    pub fn shares(self, key: i32, elements: usize, units: usize) -> Vec<(usize, Range<usize>)> {
        if elements < self.big {
            return vec![(key as usize * 9973 % self.servers, 0..units)];
        }
        let edge = |server: usize| (units as f64 / self.servers as f64 * server as f64).round() as usize;
        (0..self.servers).map(|server| (server, edge(server)..edge(server + 1))).collect()
    }

    /// The shares of the elements. Compressed gradients are divided between words.
    pub fn element_shares(self, key: i32, elements: usize, is_compressed: bool) -> Vec<(usize, Range<usize>)> {
        let unit = if is_compressed { PER_WORD } else { 1 };
        let scaled = |edge: usize| elements.min(edge * unit);
        let shares = self.shares(key, elements, elements.div_ceil(unit)).into_iter();
        shares.map(|(server, part)| (server, scaled(part.start)..scaled(part.end))).collect()
    }
}

/// Four signs to a byte, the first in its highest bits: 11 for positive, 10 for negative.
pub fn pack_signs(values: &[f32]) -> Result<OwnedTensor> {
    let mut packed = OwnedTensor::zeroed(Spec::new([4 * values.len().div_ceil(PER_WORD)], DType::U8))?;
    for (byte, values) in packed.buffer.iter_mut().zip(values.chunks(4)) {
        for (&value, shift) in values.iter().zip([6, 4, 2, 0]) {
            *byte |= (u8::from(value != 0.0) << 1 | u8::from(value > 0.0)) << shift;
        }
    }
    Ok(packed)
}

pub fn unpack_signs(packed: &[u8], len: usize, threshold: f32) -> Result<OwnedTensor> {
    ensure!(packed.len() == len.div_ceil(PER_WORD) * 4, "{} bytes cannot hold {len} compressed values", packed.len());
    let mut values = OwnedTensor::new(Spec::new([len], DType::F32))?;
    for (at, value) in values.view_mut().data::<f32>().iter_mut().enumerate() {
        *value = [0.0, 0.0, -threshold, threshold][usize::from(packed[at / 4] >> (6 - at % 4 * 2) & 3)];
    }
    Ok(values)
}
