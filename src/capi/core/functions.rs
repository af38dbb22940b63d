//! The interface from before operators, as a view of the operators that took its functions' names.

use std::sync::LazyLock;

use mxide_graph::{Op, Registry};

use crate::boundary::prelude::*;
use crate::registry::{self, Description};

/// Arrays come before scalars in a binding's arguments, and the output may be an empty array.
const ARRAYS_FIRST_AND_MAY_ALLOCATE: c_int = 5;

pub struct Function {
    name: &'static str,
    pub inputs: u32,
    /// The parameters that the scalars are.
    pub scalars: &'static [&'static str],
    pub type_mask: c_int,
}

static FUNCTIONS: [Function; 4] = [
    Function {
        name: "_imdecode",
        inputs: 1,
        scalars: &["index", "x0", "y0", "x1", "y1", "c", "size"],
        type_mask: ARRAYS_FIRST_AND_MAY_ALLOCATE,
    },
    Function { name: "_set_value", inputs: 0, scalars: &["src"], type_mask: 0 },
    Function { name: "_onehot_encode", inputs: 2, scalars: &[], type_mask: ARRAYS_FIRST_AND_MAY_ALLOCATE },
    Function { name: "fill_element_0index", inputs: 3, scalars: &[], type_mask: ARRAYS_FIRST_AND_MAY_ALLOCATE },
];

pub fn handles() -> Forever<FunctionHandle> {
    static LIST: LazyLock<Forever<FunctionHandle>> =
        LazyLock::new(|| Forever::new(FUNCTIONS.iter().map(Function::handle)));
    *LIST
}

/// Null if there is none.
pub fn find(name: &str) -> FunctionHandle {
    FUNCTIONS.iter().find(|function| function.name == name).map(Function::handle).unwrap_or_default()
}

impl Function {
    pub fn of(handle: FunctionHandle) -> Result<&'static Self> {
        let found = FUNCTIONS.iter().find(|function| function.handle() == handle);
        found.ok_or_else(|| error!("{handle:?} is not a function handle"))
    }

    fn handle(&self) -> FunctionHandle {
        std::ptr::from_ref(self).cast()
    }

    pub fn describe(&self) -> Result<Description> {
        registry::describe(registry::find(self.name)?)
    }

    /// Reads a call's scalars and named parameters.
    ///
    /// # Safety
    /// There are as many scalars as the function takes, and the rest is as for [`attrs`].
    pub unsafe fn read_parameters(
        &self,
        scalars: *const f32,
        keys: *const *const c_char,
        values: *const *const c_char,
        count: c_int,
    ) -> Result<Attrs> {
        // SAFETY: the caller's.
        let (scalars, mut attrs) = unsafe {
            let scalars = items(scalars, self.scalars.len())?;
            match (self.name, scalars, items(values, count)?) {
                // Its one parameter is not text, but as many bytes as the last scalar says.
                ("_imdecode", &[.., size], &[file]) => {
                    let literal = format!("b'{}'", items(file.cast::<u8>(), size as i64)?.escape_ascii());
                    (scalars, Attrs::from([("str_img".into(), literal)]))
                }
                _ => (scalars, attrs(keys, values, count)?),
            }
        };
        attrs.extend(self.scalars.iter().zip(scalars).map(|(&name, value)| (name.into(), value.to_string())));
        Ok(attrs)
    }

    pub fn invoke(&self, inputs: &[NDArrayHandle], mut attrs: Attrs, output: NDArrayHandle) -> Result<()> {
        let mut inputs = lookup_all::<NDArray>(inputs)?;
        if self.name == "_imdecode" && inputs[0].try_array().is_none() {
            inputs.clear();
            attrs.insert("no_mean".into(), "1".into());
        }
        let op = Op::parse(Registry::global().find(self.name)?, attrs)?;
        let mode = Mode { is_recording: false, ..Mode::current() };
        let inputs: Vec<_> = inputs.iter().map(|input| &**input).collect();
        mxide_runtime::invoke(&op, mode, &inputs, &[&*lookup(output)?]).map(drop)
    }
}
