//! Into levels and out of them.

use mxide_graph::Attrs;
use mxide_graph::params::Params;
use mxide_graph::prelude::*;

use crate::rules::{byte_input, calibration, remaining_dtypes, same_shapes};
use crate::scalar::{constant, ratio, scalar};
use crate::values::{Quantized, Range, extent, scaled, steps_of, whole_steps_of};

const BYTES: u32 = types::of(&[DType::I8, DType::U8]);
const SINGLE: u32 = types::of(&[DType::F32]);

choice! {
    enum Target { Auto = "auto", Int8 = "int8", Uint8 = "uint8" }
}

params! {
    struct FromRange {
        /// The type of the output.
        out_type: TypeIn<BYTES> = TypeIn(DType::U8),
    }
}

params! {
    struct ToReal {
        /// The type of the output.
        #[ignored = "it has one choice"]
        out_type: TypeIn<SINGLE> = TypeIn(DType::F32),
    }
}

params! {
    struct Calibrated {
        /// The type of the output. auto is uint8 if the calibrated range has nothing negative, and otherwise int8.
        out_type: Target = Target::Int8,
        /// The least real value to expect. Without both ends, the data's own range is used.
        min_calib_range: Option<f32> = None,
        /// The greatest real value to expect.
        max_calib_range: Option<f32> = None,
    }
}

params! {
    struct Asymmetric {
        /// The real value that becomes 0. Without both ends, the data's own range is used.
        min_calib_range: Option<f32> = None,
        /// The real value that becomes 255.
        max_calib_range: Option<f32> = None,
    }
}

type Ends = Option<[f32; 2]>;

/// The attribute by which a rewrite makes uint8 count as `auto`, so that negative values are not cut off.
const KEEPS_SIGN: &str = "__keeps_sign__";

impl Calibrated {
    fn build(attrs: &Attrs, conversion: fn(DType, Ends) -> Conversion) -> Result<Box<dyn Operator>> {
        let Self { out_type, min_calib_range, max_calib_range } = Self::parse(attrs)?;
        let ends = calibration(min_calib_range, max_calib_range);
        let is_unsigned = match out_type {
            Target::Int8 => false,
            Target::Uint8 if !attrs.contains_key(KEEPS_SIGN) => true,
            Target::Uint8 | Target::Auto => ends.is_some_and(|[low, _]| low >= 0.0),
        };
        Ok(Box::new(conversion(if is_unsigned { DType::U8 } else { DType::I8 }, ends)))
    }
}

#[derive(Clone, Copy)]
enum Conversion {
    InGivenRange(DType),
    Quantize(DType, Ends),
    Asymmetric(Ends),
    Requantize(DType, Ends),
    Dequantize,
}

impl Signature for Conversion {
    fn outputs(&self) -> Names {
        match self {
            Self::Asymmetric(_) => Names::of(&["output", "scale", "shift"]),
            Self::Dequantize => Names::outputs(1),
            _ => Names::outputs(3),
        }
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_shapes(shapes, 1)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match *self {
            Self::InGivenRange(dtype) => remaining_dtypes(dtypes, 0, dtype),
            Self::Quantize(dtype, _) => {
                let holds_levels = matches!(dtypes.input(0), Some(DType::I8 | DType::U8));
                remaining_dtypes(dtypes, holds_levels.into(), dtype)
            }
            Self::Asymmetric(_) => remaining_dtypes(dtypes, 0, DType::U8),
            Self::Requantize(dtype, _) => dtypes.set_input(0, DType::I32).and(remaining_dtypes(dtypes, 1, dtype)),
            Self::Dequantize => byte_input(dtypes, 0).and(remaining_dtypes(dtypes, 1, DType::F32)),
        }
    }
}

impl Operator for Conversion {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Conversion {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let (data, given) = (inputs[0], || Quantized::among(inputs, 0, 1));
        Ok(match *self {
            Self::InGivenRange(dtype) => {
                given().range.covered_by(graph, dtype).quantize(graph, data, dtype, whole_steps_of(dtype)).outputs()
            }
            Self::Quantize(dtype, ends) if graph.dtype(data) == DType::F32 => {
                let range = Range::of(graph, ends, data).covered_by(graph, dtype);
                range.quantize(graph, data, dtype, steps_of(dtype)).outputs()
            }
            Self::Quantize(dtype, ends) => {
                let steps = steps_of(graph.dtype(data));
                let own = [if graph.dtype(data) == DType::U8 { 0.0 } else { -steps }, steps];
                let range = Range::known(graph, ends.unwrap_or(own));
                Quantized { data, range }.convert(graph, range, dtype).outputs()
            }
            Self::Asymmetric(ends) => quantize_asymmetrically(graph, data, ends)?,
            Self::Requantize(dtype, ends) => requantize(graph, given(), dtype, ends).outputs(),
            Self::Dequantize => given().real(graph).alone(),
        })
    }
}

fn quantize_asymmetrically(graph: &mut Graph, data: Value, ends: Ends) -> Result<Values> {
    let range = Range::of(graph, ends, data);
    // Data that is all one number has no width, but any scale other than 0 keeps that number.
    let width = |[low, high]: [f32; 2]| if low == high { high.abs() } else { high - low };
    let scale = scalar(graph, range.0, move |ends| ratio(255.0, width(ends)));
    let shift = scalar(graph, [range.0[1], scale], |[high, scale]| 255.0 - high * scale);
    let (real, one) =
        (graph.expression([data, scale, shift], |[x, scale, shift]| x * scale + shift)?, constant(graph, 1.0));
    Ok([scaled(graph, real, one, DType::U8), scale, shift].into_iter().collect())
}

fn requantize(graph: &mut Graph, wide: Quantized, dtype: DType, ends: Ends) -> Quantized {
    let (step, seen) = (wide.step(graph), Range::of(graph, ends, wide.data));
    let extent = match ends {
        Some(_) => seen.extent(graph),
        None => scalar(graph, [seen.0[0], seen.0[1], step], |[low, high, step]| extent([low, high]) * step),
    };
    let range =
        if dtype == DType::U8 { Range([constant(graph, 0.0), extent]) } else { Range::around_zero(graph, extent) };
    let factor = scalar(graph, [step, extent], move |[step, extent]| step * ratio(whole_steps_of(dtype), extent));
    Quantized { data: scaled(graph, wide.data, factor, dtype), range }
}

pub fn operators() -> Vec<OpDef> {
    const RANGED: &[&str] = &["data", "min_range", "max_range"];
    vec![
        OpDef::new(
            "_contrib_quantize",
            "Rounds floats in a given range to bytes, and outputs the range that those cover.",
            RANGED,
            |params: FromRange| Conversion::InGivenRange(params.out_type.0),
        ),
        OpDef::from_attrs(
            "_contrib_quantize_v2",
            "Rounds floats to bytes, and outputs the range that those cover. Bytes are taken as already rounded.",
            &["data"],
            Calibrated::fields,
            |attrs| Calibrated::build(attrs, Conversion::Quantize),
        ),
        OpDef::new(
            "_contrib_quantize_asym",
            "Rounds data times scale plus shift to uint8, so that the range fills the type.",
            &["data"],
            |params: Asymmetric| Conversion::Asymmetric(calibration(params.min_calib_range, params.max_calib_range)),
        ),
        OpDef::from_attrs(
            "_contrib_requantize",
            "Rounds 32-bit levels to bytes, and outputs the range that those cover.",
            RANGED,
            Calibrated::fields,
            |attrs| Calibrated::build(attrs, Conversion::Requantize),
        ),
        OpDef::new("_contrib_dequantize", "Gives the floats that bytes in a range stand for.", RANGED, |_: ToReal| {
            Conversion::Dequantize
        }),
    ]
}
