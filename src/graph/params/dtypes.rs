use mxide_tensor::{DType, Result};

use super::{Param, choice_text, not_a_choice};

/// The sets of element types that `dtype` parameters list.
pub mod types {
    use mxide_tensor::DType::{self, *};

    pub const fn of(dtypes: &[DType]) -> u32 {
        match dtypes {
            [] => 0,
            [first, rest @ ..] => 1 << first.code() | of(rest),
        }
    }

    pub const FLOATS: u32 = of(&[F16, F32, F64]);
    pub const NUMBERS: u32 = FLOATS | of(&[BF16, I8, U8, I32, I64]);
    pub const ALL: u32 = NUMBERS | of(&[Bool]);
}

fn names(set: u32) -> Vec<&'static str> {
    DType::ALL.iter().filter(|dtype| set >> dtype.code() & 1 == 1).map(|dtype| dtype.name()).collect()
}

/// One of a set of [`types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeIn<const SET: u32>(pub DType);

impl<const SET: u32> Param for TypeIn<SET> {
    const NONE_TEXT: &str = "'None'";

    fn type_text() -> String {
        choice_text(&names(SET), false)
    }

    fn optional_text() -> String {
        choice_text(&names(SET), true)
    }

    fn default_text(&self) -> String {
        format!("'{}'", self.0)
    }

    fn parse(text: &str) -> Result<Self> {
        let found = DType::ALL.into_iter().find(|dtype| dtype.name() == text && SET >> dtype.code() & 1 == 1);
        found.map_or_else(|| not_a_choice(text), |dtype| Ok(Self(dtype)))
    }
}

/// As `Option<TypeIn<SET>>`, for the operators whose type text lists `'None'` among the choices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TypeOrNone<const SET: u32>(pub Option<DType>);

impl<const SET: u32> Param for TypeOrNone<SET> {
    fn type_text() -> String {
        choice_text(&[names(SET), vec!["None"]].concat(), false)
    }

    fn default_text(&self) -> String {
        self.0.map(TypeIn::<SET>).default_text()
    }

    fn parse(text: &str) -> Result<Self> {
        Ok(Self(Option::<TypeIn<SET>>::parse(text)?.map(|dtype| dtype.0)))
    }
}
