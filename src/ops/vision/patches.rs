//! Unfolding the patches that a convolution would see into columns, and folding them back.

use mxide_graph::prelude::*;
use mxide_kernels::strided::copy_run;

operator! {
    /// Copies each patch that a sliding kernel covers into a column.
    "im2col" ("data") => struct Unfold {
        /// The size of a patch along each axis.
        kernel: Dims,
        /// The distance between patches; 1 if left out.
        stride: Dims = Dims::default(),
        /// The distance between a patch's elements; 1 if left out.
        dilate: Dims = Dims::default(),
        /// The number of zeros at both ends of each axis; 0 if left out.
        pad: Dims = Dims::default(),
    }
}

operator! {
    /// Adds each column back to the patch that im2col takes it from.
    "col2im" ("data") => struct Fold {
        /// The size of the image along each axis.
        output_size: Dims,
        /// The size of a patch along each axis.
        kernel: Dims,
        /// The distance between patches; 1 if left out.
        stride: Dims = Dims::default(),
        /// The distance between a patch's elements; 1 if left out.
        dilate: Dims = Dims::default(),
        /// The number of zeros at both ends of each axis; 0 if left out.
        pad: Dims = Dims::default(),
    }
}

/// How the kernel slides along one axis.
struct Slide {
    len: usize,
    kernel: usize,
    stride: usize,
    dilate: usize,
    pad: usize,
    positions: usize,
}

/// The number of elements in a patch, and the number of patches.
fn matrix_size(slides: &[Slide]) -> [usize; 2] {
    let product = |field: fn(&Slide) -> usize| slides.iter().map(field).fold(1, usize::saturating_mul);
    [product(|slide| slide.kernel), product(|slide| slide.positions)]
}

/// Visits the patches in which the element `tap` is no padding.
fn for_each_run(slides: &[Slide], tap: usize, patch: usize, pixel: usize, visit: &mut impl FnMut(Run)) {
    let Some((slide, inner)) = slides.split_first() else { return };
    let offset = tap / matrix_size(inner)[0] % slide.kernel * slide.dilate;
    let first_at = |padded: usize| padded.saturating_sub(offset).div_ceil(slide.stride).min(slide.positions);
    let positions = first_at(slide.pad)..first_at(slide.pad + slide.len);
    for position in positions.clone() {
        let patch = patch * slide.positions + position;
        let pixel = pixel * slide.len + position * slide.stride + offset - slide.pad;
        if inner.is_empty() {
            return visit(Run { patches: patch..patch + positions.len(), pixel, stride: slide.stride });
        }
        for_each_run(inner, tap, patch, pixel, visit);
    }
}

/// Neighbouring patches, and the pixels that they have at one tap.
#[derive(Clone)]
struct Run {
    patches: std::ops::Range<usize>,
    pixel: usize,
    stride: usize,
}

/// Those of each tap, which all channels share.
fn runs_by_tap(slides: &[Slide]) -> Result<Vec<Vec<Run>>> {
    let runs_of = |tap: usize| {
        let mut runs = fallible::with_capacity(matrix_size(&slides[..slides.len() - 1])[1])?;
        for_each_run(slides, tap, 0, 0, &mut |run| runs.push(run));
        Ok(runs)
    };
    (0..matrix_size(slides)[0]).map(runs_of).try_values()
}

impl Unfold {
    fn slides(&self, image: &[usize]) -> Result<Vec<Slide>> {
        let (kernel, rank) = (self.kernel.sizes("kernel", 1)?, image.len());
        ensure!(rank > 0 && kernel.len() == rank, "kernel {kernel} does not fit images of size {}", Shape::of(image));
        let per_axis = |name, dims: &Dims, least: i64| {
            ensure!([0, rank].contains(&dims.len()), "{name} {dims} must have as many values as kernel {kernel}");
            if dims.is_empty() { Dims(vec![least; rank]).sizes(name, least) } else { dims.sizes(name, least) }
        };
        let (stride, dilate) = (per_axis("stride", &self.stride, 1)?, per_axis("dilate", &self.dilate, 1)?);
        let pad = per_axis("pad", &self.pad, 0)?;
        let slide = |axis: usize| {
            let [len, kernel, stride, dilate, pad] = [image, &kernel, &stride, &dilate, &pad].map(|sizes| sizes[axis]);
            let (span, padded) = ((kernel - 1).saturating_mul(dilate).saturating_add(1), len.saturating_add(2 * pad));
            ensure!(span <= padded, "the kernel spans {span} along axis {axis}, but the padded image only {padded}");
            let positions = if len == UNKNOWN { UNKNOWN } else { (padded - span) / stride + 1 };
            Ok(Slide { len, kernel, stride, dilate, pad, positions })
        };
        (0..rank).map(slide).collect()
    }
}

impl Signature for Unfold {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let [taps, patches] = matrix_size(&self.slides(data.get(2..).unwrap_or_default())?);
        shapes.set_output(0, [data[0], data[1].saturating_mul(taps), patches])
    }
}

impl Operator for Unfold {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (Self { kernel, stride, dilate, pad }, dy, spec) = (self.clone(), g.grad(0), g.input_spec(0));
        let output_size = Dims(spec.shape[2..].iter().map(|&len| len as i64).collect());
        g.set(0, |g| Ok(g.add_one("col2im", Fold { output_size, kernel, stride, dilate, pad }, &[dy], spec)))
    }
}

impl Kernel for Unfold {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (data, slides) = (inputs[0], self.slides(&inputs[0].shape[2..])?);
        let ([taps, patches], runs, area) = (matrix_size(&slides), runs_by_tap(&slides)?, data.shape.size_of(2..));
        with_number!(data.dtype, T => parallel::for_rows(outputs[0].data::<T>(), patches, patches, |first, rows| {
            let images = data.data::<T>();
            for (index, row) in (first..).zip(rows.chunks_mut(patches)) {
                let plane = &images[index / taps * area..];
                row.fill(T::ZERO);
                for Run { patches, pixel, stride } in runs[index % taps].iter().cloned() {
                    match stride {
                        1 => copy_run(&plane[pixel..][..patches.len()], &mut row[patches]),
                        _ => row[patches].iter_mut().zip(plane[pixel..].iter().step_by(stride)).for_each(|(to, from)| *to = *from),
                    }
                }
            }
        }));
        Ok(())
    }
}

impl Fold {
    fn adjoint(&self) -> Unfold {
        let Self { kernel, stride, dilate, pad, .. } = self.clone();
        Unfold { kernel, stride, dilate, pad }
    }
}

impl Signature for Fold {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let image = self.output_size.sizes("output_size", 1)?;
        let [taps, patches] = matrix_size(&self.adjoint().slides(&image)?);
        shapes.set_input(0, [UNKNOWN, UNKNOWN, patches])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let len = data[1];
        ensure!(len == UNKNOWN || len % taps == 0, "columns of length {len} do not hold whole patches of {taps}");
        let channels = if len == UNKNOWN { UNKNOWN } else { len / taps };
        shapes.set_output(0, [data[0], channels].iter().chain(image.iter()).copied().collect::<Shape>())
    }
}

impl Operator for Fold {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, spec) = (g.grad(0), g.input_spec(0));
        g.set(0, |g| Ok(g.add_one("im2col", self.adjoint(), &[dy], spec)))
    }
}

impl Kernel for Fold {
    fn operands(&self) -> Operands {
        self.adjoint().operands()
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (slides, area) = (self.adjoint().slides(&outputs[0].shape[2..])?, outputs[0].shape.size_of(2..));
        let ([taps, patches], runs, columns) = (matrix_size(&slides), runs_by_tap(&slides)?, inputs[0]);
        with_number!(columns.dtype, T => {
            parallel::for_each_row(outputs[0].data::<T>(), area, taps * patches, |index, plane| {
                plane.fill(T::ZERO);
                for (runs, row) in runs.iter().zip(columns.data::<T>()[index * taps * patches..].chunks(patches)) {
                    for Run { patches, pixel, stride } in runs.iter().cloned() {
                        let add = |(sum, term): (&mut T, &T)| *sum += *term;
                        match stride {
                            1 => plane[pixel..].iter_mut().zip(&row[patches]).for_each(add),
                            _ => plane[pixel..].iter_mut().step_by(stride).zip(&row[patches]).for_each(add),
                        }
                    }
                }
            });
        });
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Unfold::def(), Fold::def()]
}
