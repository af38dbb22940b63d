use mxide_tensor::{Result, Scalar, bail, error};

use super::Param;

macro_rules! integers {
    ($($type:ty: $text:literal, $quote:literal;)+) => {$(
        impl Param for $type {
            const NONE_TEXT: &str = concat!($quote, "None", $quote);

            fn type_text() -> String {
                $text.into()
            }

            fn default_text(&self) -> String {
                format!("{0}{self}{0}", $quote)
            }

            fn parse(text: &str) -> Result<Self> {
                // Python 2 wrote long integers with an L.
                text.trim_end_matches('L').parse().map_err(|_| error!("{text:?} is not a valid {}", $text))
            }
        }
    )+};
}

integers! {
    i32: "int", "'";
    i64: "long", "";
    u32: "int (non-negative)", "";
    u64: "long (non-negative)", "";
}

macro_rules! reals {
    ($($type:ty: $text:literal, $digits:literal, |$value:ident| $as_f64:expr;)+) => {$(
        impl Param for $type {
            fn type_text() -> String {
                $text.into()
            }

            fn default_text(&self) -> String {
                let $value = *self;
                general($as_f64, $digits)
            }

            fn parse(text: &str) -> Result<Self> {
                // Python passes a bool on where a number is expected.
                let number = match text {
                    "True" => "1",
                    "False" => "0",
                    // C's suffix, which must not take the end of "inf".
                    _ => text.strip_suffix(['f', 'F']).filter(|rest| !rest.ends_with(['n', 'N'])).unwrap_or(text),
                };
                number.parse().map_err(|_| error!("{text:?} is not a number"))
            }
        }
    )+};
}

reals! {
    f32: "float", 9, |value| value.into();
    f64: "double", 17, |value| value;
    Scalar: "double", 17, |value| value.get();
}

/// C's `%.{digits}g`.
fn general(value: f64, digits: usize) -> String {
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(left, right)| (left, right.parse::<i32>()))
    else {
        return scientific;
    };
    if (-4..digits as i32).contains(&exponent) {
        trim(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trim(mantissa))
    }
}

impl Param for bool {
    fn type_text() -> String {
        "boolean".into()
    }

    fn default_text(&self) -> String {
        u8::from(*self).to_string()
    }

    fn parse(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => bail!("{text:?} is not a boolean"),
        }
    }
}
