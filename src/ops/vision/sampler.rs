use mxide_graph::prelude::*;

use crate::images::{self, resized};

operator! {
    /// Interpolates images at the x and y in a grid, which run from -1 to 1. Outside the images are zeros.
    "BilinearSampler" ("data", "grid") => pub struct BilinearSampler {
        /// Accepted for compatibility; it has no effect.
        #[ignored = "it chooses among MXNet's GPU kernels, which give one result"]
        cudnn_off: Option<bool> = None,
    }
}

/// A place between four pixels.
#[derive(Clone, Copy)]
struct Point<T> {
    /// Top left, top right, bottom left and bottom right. One outside the image is an index beyond its end.
    corners: [usize; 4],
    right: T,
    down: T,
}

impl<T: Float> Point<T> {
    fn new(x: T, y: T, height: usize, width: usize) -> Self {
        let around = |coordinate: T, len: usize| {
            let place = (coordinate + T::ONE) * half_span(len);
            let first = if place.is_nan() { i64::MIN } else { place.floor().as_i64() };
            let inside = |index: i64| usize::try_from(index).ok().filter(|&index| index < len);
            ([inside(first), inside(first.saturating_add(1))], place - place.floor())
        };
        let ((columns, right), (rows, down)) = (around(x, width), around(y, height));
        let corner = |at: usize| rows[at / 2].zip(columns[at % 2]).map_or(usize::MAX, |(y, x)| y * width + x);
        Self { corners: std::array::from_fn(corner), right, down }
    }

    fn values(&self, plane: &[T]) -> [T; 4] {
        self.corners.map(|corner| plane.get(corner).copied().unwrap_or(T::ZERO))
    }

    fn weights(&self) -> [T; 4] {
        let (left, up) = (T::ONE - self.right, T::ONE - self.down);
        [up * left, up * self.right, self.down * left, self.down * self.right]
    }

    /// How the interpolated value changes for each pixel moved along x (0) or y (1).
    fn slope(&self, plane: &[T], axis: usize) -> T {
        let [a, b, c, d] = self.values(plane);
        let (near, far, share) = if axis == 0 { (b - a, d - c, self.down) } else { (c - a, d - b, self.right) };
        near + share * (far - near)
    }
}

/// The pixels in one unit of a grid's coordinates.
fn half_span<T: Float>(len: usize) -> T {
    T::of_f64((len as f64 - 1.0) / 2.0)
}

struct Sampling<'a, T> {
    data: Tensor<'a>,
    points: Vec<Point<T>>,
    /// The number of points for each image.
    count: usize,
}

impl<'a, T: Float> Sampling<'a, T> {
    fn new(inputs: &[Tensor<'a>]) -> Result<Self> {
        let (data, count) = (inputs[0], inputs[1].shape.size_of(2..));
        let pairs = inputs[1].data::<T>().chunks(2 * count).flat_map(|grid| grid.iter().zip(&grid[count..]));
        let mut points = fallible::with_capacity(inputs[1].shape.size() / 2)?;
        points.extend(pairs.map(|(&x, &y)| Point::new(x, y, data.shape[2], data.shape[3])));
        Ok(Self { data, points, count })
    }

    /// One channel of one image, and that image's points.
    fn plane(&self, index: usize) -> (&[T], &[Point<T>]) {
        let (area, image) = (self.data.shape.size_of(2..), index / self.data.shape[1]);
        (&self.data.data()[index * area..][..area], &self.points[image * self.count..][..self.count])
    }

    fn forward(&self, output: &mut [T]) {
        parallel::for_each_row(output, self.count, 8 * self.count, |index, output| {
            let (plane, points) = self.plane(index);
            for (value, point) in output.iter_mut().zip(points) {
                *value = point.values(plane).into_iter().zip(point.weights()).map(|(x, weight)| x * weight).sum();
            }
        });
    }

    fn data_gradient(&self, dy: &[T], gradient: &mut [T]) {
        parallel::for_each_row(gradient, self.data.shape.size_of(2..), 8 * self.count, |index, gradient| {
            gradient.fill(T::ZERO);
            for (point, &dy) in self.plane(index).1.iter().zip(&dy[index * self.count..]) {
                for (corner, weight) in point.corners.into_iter().zip(point.weights()) {
                    if let Some(slope) = gradient.get_mut(corner) {
                        *slope += dy * weight;
                    }
                }
            }
        });
    }

    fn grid_gradient(&self, dy: &[T], gradient: &mut [T]) {
        let channels = self.data.shape[1];
        parallel::for_each_row(gradient, self.count, 8 * channels * self.count, |row, gradient| {
            let (image, axis) = (row / 2, row % 2);
            let scale = half_span::<T>(self.data.shape[3 - axis]);
            gradient.fill(T::ZERO);
            for index in image * channels..(image + 1) * channels {
                let (plane, points) = self.plane(index);
                for ((sum, point), &dy) in gradient.iter_mut().zip(points).zip(&dy[index * self.count..]) {
                    *sum += dy * scale * point.slope(plane, axis);
                }
            }
        });
    }
}

impl Signature for BilinearSampler {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = images::input(shapes, 0)? else { return Ok(()) };
        shapes.set_input(1, [data[0], 2, UNKNOWN, UNKNOWN])?;
        images::input(shapes, 1)?.map_or(Ok(()), |grid| shapes.set_output(0, resized(&data, [grid[2], grid[3]])))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_or_mixed_precision()
    }
}

impl Operator for BilinearSampler {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0, 1], &[0, 1], &[])
    }
}

impl Kernel for BilinearSampler {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => Sampling::<T>::new(inputs)?.forward(outputs[0].data()));
        Ok(())
    }
}

impl BackwardKernel for BilinearSampler {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        with_float!(saved.grads[0].dtype, T => {
            let (sampling, dy) = (Sampling::<T>::new(&saved.inputs)?, saved.grads[0].data());
            gradients[0].iter_mut().for_each(|gradient| sampling.data_gradient(dy, gradient.data()));
            gradients[1].iter_mut().for_each(|gradient| sampling.grid_gradient(dy, gradient.data()));
        });
        Ok(())
    }
}
