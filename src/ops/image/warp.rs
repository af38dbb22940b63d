//! Turns, shears and scales an image.

use mxide_graph::prelude::*;
use mxide_kernels::epilogue::to_byte;
use mxide_kernels::strided::copy_run;

use crate::{Image, Interpolation, Rect, Region};

/// Samples are placed to this fraction of a pixel.
const SUBPIXELS: i32 = 32;
/// The pixels whose places are found together.
const RUN: usize = 32;

/// Maps `(x, y)` about the source's centre by a matrix, to the centre of a canvas of one value.
pub struct Warp<'a> {
    source: Region<'a, u8>,
    mode: Interpolation,
    /// From a row and a column of the canvas to those of the source, both about their centres.
    inverse: [[f64; 2]; 2],
    centre: [f64; 2],
    fill: f32,
    /// The canvas's, cut to whole pixels.
    pub size: [usize; 2],
}

/// The first of the neighbours along an axis, and the weights of all.
type Taps<'a, const WIDTH: usize> = (isize, &'a [f32; WIDTH]);

impl<'a> Warp<'a> {
    pub fn new(
        source: &'a Image,
        matrix: [[f32; 2]; 2],
        mode: Interpolation,
        extent: [f32; 2],
        fill: u8,
    ) -> Result<Self> {
        let [[a, b], [c, d]] = matrix.map(|row| row.map(f64::from));
        let determinant = a * d - b * c;
        ensure!(determinant.is_normal(), "the scale and the aspect ratio flatten the image: the matrix is {matrix:?}");
        let size = extent.map(|len| len as usize);
        Image::check_size(size)?;
        Ok(Self {
            source: source.region(),
            mode,
            inverse: [[a, -c], [-b, d]].map(|row| row.map(|entry| entry / determinant)),
            centre: extent.map(|len| f64::from(len) / 2.0),
            fill: fill.into(),
            size,
        })
    }

    /// One rectangle of the canvas.
    pub fn part(&self, rect: Rect) -> Result<Image> {
        let mut image = Image::new(rect.size, self.source.channels)?;
        match self.mode.width() {
            1 => self.draw::<1>(rect, &mut image),
            2 => self.draw::<2>(rect, &mut image),
            4 => self.draw::<4>(rect, &mut image),
            _ => self.draw::<8>(rect, &mut image),
        }
        Ok(image)
    }

    /// For a mode with `WIDTH` neighbours along each axis.
    fn draw<const WIDTH: usize>(&self, rect: Rect, image: &mut Image) {
        let mut table = [[0.0; WIDTH]; SUBPIXELS as usize];
        for (step, weights) in table.iter_mut().enumerate() {
            let neighbours = self.mode.neighbours(step as f64 / f64::from(SUBPIXELS));
            weights.iter_mut().zip(neighbours).for_each(|(weight, neighbour)| *weight = neighbour.1 as f32);
        }
        let (channels, width) = (image.channels, image.size[1]);
        let taps = |steps: i32| {
            let first = steps.div_euclid(SUBPIXELS) as isize - (WIDTH as isize - 1) / 2;
            (first, &table[steps.rem_euclid(SUBPIXELS) as usize])
        };
        vectorized!(f32, |_| for (y, row) in (rect.top..).zip(image.pixels.chunks_mut(width * channels)) {
            for (first, pixels) in (rect.left..).step_by(RUN).zip(row.chunks_mut(RUN * channels)) {
                let places = [self.places(0, y, first), self.places(1, y, first)];
                for (pixel, (&down, &across)) in pixels.chunks_exact_mut(channels).zip(places[0].iter().zip(&places[1]))
                {
                    let (rows, columns) = (taps(down), taps(across));
                    match self.sample_inside(rows, columns) {
                        Some(colours) => copy_run(&colours[..channels], pixel),
                        None => self.sample(rows, columns, pixel),
                    }
                }
            }
        });
    }

    /// Where a run of pixels of one row lies along an axis of the source, in subpixels.
    #[inline(always)]
    fn places(&self, axis: usize, y: usize, first: usize) -> [i32; RUN] {
        /// Adding this leaves a whole number in the low bits, which vectorises where a cast does not.
        const SHIFTER: f64 = (3u64 << 51) as f64;
        let [by_y, by_x] = self.inverse[axis];
        let start = by_y * (y as f64 - self.centre[0]) + self.source.size[axis] as f64 / 2.0;
        let mut places = [0; RUN];
        for (x, steps) in (first as i32..).zip(&mut places) {
            let place = start + by_x * (f64::from(x) - self.centre[1]);
            let place = if self.mode == Interpolation::Nearest { (place + 0.5).floor() } else { place };
            let whole = (place * f64::from(SUBPIXELS) + 0.5).floor().clamp(i32::MIN.into(), i32::MAX.into());
            *steps = (whole + SHIFTER).to_bits() as i32;
        }
        places
    }

    /// For a point whose neighbours are all inside. It reads four bytes of each, so that its colours are one vector.
    #[inline(always)]
    fn sample_inside<const WIDTH: usize>(&self, rows: Taps<WIDTH>, columns: Taps<WIDTH>) -> Option<[u8; 4]> {
        let (top, left) = (usize::try_from(rows.0).ok()?, usize::try_from(columns.0).ok()?);
        let channels = self.source.channels;
        let mut sums = [0.0; 4];
        for (y, row_weight) in (top..).zip(rows.1) {
            let row = (y < self.source.size[0]).then(|| self.source.row(y))?;
            let neighbours = row.get(left * channels..(left + WIDTH - 1) * channels + 4)?;
            for (x, weight) in columns.1.iter().enumerate() {
                let colours: [u8; 4] = *neighbours[x * channels..].first_chunk()?;
                for (sum, colour) in sums.iter_mut().zip(colours) {
                    *sum += f32::from(colour) * (weight * row_weight);
                }
            }
        }
        Some([to_byte(sums[0]), to_byte(sums[1]), to_byte(sums[2]), to_byte(sums[3])])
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
