//! Turns, shears and scales an image.

use mxide_graph::prelude::*;
use mxide_kernels::epilogue::to_byte;

use crate::{Image, Interpolation, Region};

/// Samples are placed to this fraction of a pixel.
const SUBPIXELS: i32 = 32;

/// Maps `(x, y)` about the source's centre by a matrix, to the centre of a canvas of `fill`, cut to whole pixels.
pub fn warped(source: &Image, matrix: [[f32; 2]; 2], mode: Interpolation, extent: [f32; 2], fill: u8) -> Result<Image> {
    let [[a, b], [c, d]] = matrix.map(|row| row.map(f64::from));
    let determinant = a * d - b * c;
    ensure!(determinant.is_normal(), "the scale and the aspect ratio flatten the image: the matrix is {matrix:?}");
    let mut image = Image::new(extent.map(|len| len as usize), source.channels)?;
    let warp = Warp {
        source: source.region(),
        mode,
        inverse: [[a, -c], [-b, d]].map(|row| row.map(|entry| entry / determinant)),
        centre: extent.map(|len| f64::from(len) / 2.0),
        fill: fill.into(),
    };
    match mode.width() {
        1 => warp.draw::<1>(&mut image),
        2 => warp.draw::<2>(&mut image),
        4 => warp.draw::<4>(&mut image),
        _ => warp.draw::<8>(&mut image),
    }
    Ok(image)
}

struct Warp<'a> {
    source: Region<'a, u8>,
    mode: Interpolation,
    /// From a row and a column of the canvas to those of the source, both about their centres.
    inverse: [[f64; 2]; 2],
    centre: [f64; 2],
    fill: f32,
}

/// The first of the neighbours along an axis, and the weights of all.
type Taps<'a, const WIDTH: usize> = (isize, &'a [f32; WIDTH]);

impl Warp<'_> {
    /// For a mode with `WIDTH` neighbours along each axis.
    fn draw<const WIDTH: usize>(&self, image: &mut Image) {
        let mut table = [[0.0; WIDTH]; SUBPIXELS as usize];
        for (step, weights) in table.iter_mut().enumerate() {
            let neighbours = self.mode.neighbours(step as f64 / f64::from(SUBPIXELS));
            weights.iter_mut().zip(neighbours).for_each(|(weight, neighbour)| *weight = neighbour.1 as f32);
        }
        let channels = image.channels;
        vectorized!(f32, |_| for (y, row) in image.pixels.chunks_mut(image.size[1] * channels).enumerate() {
            for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                let offsets = [y as f64 - self.centre[0], x as f64 - self.centre[1]];
                let (rows, columns) = (self.taps(0, offsets, &table), self.taps(1, offsets, &table));
                match channels {
                    3 => self.sample(rows, columns, &mut pixel[..3]),
                    _ => self.sample(rows, columns, pixel),
                }
            }
        });
    }

    #[inline(always)]
    fn taps<'t, const WIDTH: usize>(
        &self,
        axis: usize,
        [y, x]: [f64; 2],
        table: &'t [[f32; WIDTH]],
    ) -> Taps<'t, WIDTH> {
        let [by_y, by_x] = self.inverse[axis];
        let place = by_y * y + by_x * x + self.source.size[axis] as f64 / 2.0;
        let place = if WIDTH == 1 { (place + 0.5).floor() } else { place };
        let steps = (place * f64::from(SUBPIXELS) + 0.5).floor() as i32;
        let first = steps.div_euclid(SUBPIXELS) as isize - (WIDTH as isize - 1) / 2;
        (first, &table[steps.rem_euclid(SUBPIXELS) as usize])
    }

    /// Neighbours outside the source count as the fill.
    #[inline(always)]
    fn sample<const WIDTH: usize>(&self, rows: Taps<WIDTH>, columns: Taps<WIDTH>, pixel: &mut [u8]) {
        let channels = pixel.len();
        let mut sums = [self.fill; 4];
        for (down, row_weight) in rows.1.iter().enumerate() {
            let y = down.wrapping_add_signed(rows.0);
            if y >= self.source.size[0] {
                continue;
            }
            let row = self.source.row(y);
            for (across, weight) in columns.1.iter().enumerate() {
                let x = across.wrapping_add_signed(columns.0);
                if x < self.source.size[1] {
                    for (sum, &value) in sums.iter_mut().zip(&row[x * channels..][..channels]) {
                        *sum += (f32::from(value) - self.fill) * weight * row_weight;
                    }
                }
            }
        }
        for (value, sum) in pixel.iter_mut().zip(sums) {
            *value = to_byte(sum);
        }
    }
}
