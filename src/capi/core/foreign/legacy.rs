//! `_Native` and `_NDArray`: the custom operators from before `Custom`. Their `info` is the address of their callbacks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mxide_graph::params::Field;
use mxide_graph::{Attrs, OpDef, Operator};
use mxide_tensor::{Shape, Spec, lock};

use super::callbacks::{ShapeTable, handles, names};
use super::{Definition, Differentiable, Foreign, Instance, Interface, Tagged};
use crate::boundary::prelude::*;

const NATIVE: &str = "_Native";
const ARRAYS: &str = "_NDArray";

#[derive(Clone, Copy)]
enum Info {
    Native(NativeOpInfo),
    Arrays(NDArrayOpInfo),
}

// SAFETY: the pointers are contexts, which are only handed back to the callbacks.
unsafe impl Send for Info {}
// SAFETY: as for `Send`.
unsafe impl Sync for Info {}

fn info_field() -> Field {
    Field::new::<String>("info", "The address of the callbacks, in hexadecimal.", None, Some("ptr, required"))
}

/// The callbacks that calls have named, by operator and address. A symbol's JSON may name these and no others, so that
/// a file cannot make the library read or call an address.
static KNOWN: Mutex<BTreeMap<(&str, usize), Info>> = Mutex::new(BTreeMap::new());

fn address_in(attrs: &Attrs) -> Result<usize> {
    let address = attrs.get("info").and_then(|text| usize::from_str_radix(text.trim_start_matches("0x"), 16).ok());
    address.ok_or_else(|| error!("info must be an address"))
}

/// Reads the callbacks that a call's parameters name, if the operator is one of these two.
///
/// # Safety
/// For those, `info` is 0 or the address of their struct.
pub unsafe fn read_callbacks(def: &OpDef, attrs: &Attrs) -> Result<()> {
    if !matches!(def.name(), NATIVE | ARRAYS) {
        return Ok(());
    }
    let address = address_in(attrs)?;
    let pointer = std::ptr::with_exposed_provenance::<c_void>(address);
    // SAFETY: the caller's.
    let info = unsafe {
        if def.name() == NATIVE { Info::Native(item(pointer.cast())?) } else { Info::Arrays(item(pointer.cast())?) }
    };
    lock(&KNOWN).insert((def.name(), address), info);
    Ok(())
}

fn build(name: &'static str, attrs: &Attrs) -> Result<Box<dyn Operator>> {
    let info = lock(&KNOWN).get(&(name, address_in(attrs)?)).copied();
    let info =
        info.ok_or_else(|| error!("it holds an address that this process has not given, so it cannot be loaded"))?;
    Ok(Foreign::operator(info, info.signature()?))
}

pub fn defs() -> [OpDef; 2] {
    let native_fields = || vec![info_field(), Field::new("need_top_grad", "Without effect.", Some(true), None)];
    let native = OpDef::from_attrs(
        NATIVE,
        "An operator whose callbacks take float32 pointers.",
        &["data[]"],
        native_fields,
        |attrs| build(NATIVE, attrs),
    );
    let arrays = OpDef::from_attrs(
        ARRAYS,
        "An operator whose callbacks take arrays.",
        &["data[]"],
        || vec![info_field()],
        |attrs| build(ARRAYS, attrs),
    );
    [native, arrays].map(|def| def.counted_by(""))
}

fn succeeded(status: Option<bool>, what: &str) -> Result<()> {
    ensure!(status == Some(true), "its {what} callback failed or is missing");
    Ok(())
}

impl Info {
    fn signature(self) -> Result<Interface> {
        let (mut arguments, mut outputs) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: each callback gets its own context, and gives a list as the header says.
        unsafe {
            match self {
                Self::Native(info) => {
                    info.list_arguments.inspect(|list| call_back(|| list(&mut arguments, info.p_list_arguments)));
                    info.list_outputs.inspect(|list| call_back(|| list(&mut outputs, info.p_list_outputs)));
                }
                Self::Arrays(info) => {
                    succeeded(
                        info.list_arguments.map(|list| call_back(|| list(&mut arguments, info.p_list_arguments))),
                        "list_arguments",
                    )?;
                    succeeded(
                        info.list_outputs.map(|list| call_back(|| list(&mut outputs, info.p_list_outputs))),
                        "list_outputs",
                    )?;
                }
            }
            Ok(Interface { arguments: names(arguments)?, outputs: names(outputs)?, auxiliary: Vec::new() })
        }
    }

    fn run(&self, arrays: &Tagged, is_forward: bool) -> Result<()> {
        let (count, what) = (arrays.len() as c_int, if is_forward { "forward" } else { "backward" });
        let status = match *self {
            Self::Native(info) => {
                let (callback, context) =
                    if is_forward { (info.forward, info.p_forward) } else { (info.backward, info.p_backward) };
                let mut table = ShapeTable::new(arrays.iter().map(|(_, array)| Some(array.shape())))?;
                let pointers = arrays.iter().map(|(tag, array)| {
                    array.wait_to_write().and(array.expose()).map(|data| (data.cast::<f32>(), *tag as c_int))
                });
                let (mut data, mut tags): (Vec<_>, Vec<_>) = pointers.collect::<Result<_>>()?;
                let (ranks, dims) = (table.ranks.as_mut_ptr(), table.dims.as_mut_ptr().cast());
                callback
                    .map(|run| {
                        // SAFETY: each list has `count` items, and the arrays are float32.
                        call_back(|| unsafe { run(count, data.as_mut_ptr(), ranks, dims, tags.as_mut_ptr(), context) })
                    })
                    .map(|()| true)
            }
            Self::Arrays(info) => {
                let (callback, context) =
                    if is_forward { (info.forward, info.p_forward) } else { (info.backward, info.p_backward) };
                let (mut handles, mut tags) = handles(arrays);
                // SAFETY: each list has `count` items.
                callback
                    .map(|run| call_back(|| unsafe { run(count, handles.as_mut_ptr(), tags.as_mut_ptr(), context) }))
            }
        };
        succeeded(status, what)
    }
}

impl Definition for Info {
    fn infer_shapes(&self, shapes: &mut [Option<Shape>]) -> Result<()> {
        let mut table = ShapeTable::new(shapes.iter().map(Option::as_ref))?;
        let (count, ranks, dims) = (shapes.len() as c_int, table.ranks.as_mut_ptr(), table.dims.as_mut_ptr().cast());
        // SAFETY: each list has `count` items, and the callback leaves them valid.
        unsafe {
            let status = call_back(|| match *self {
                Self::Native(info) => {
                    info.infer_shape.map(|infer| infer(count, ranks, dims, info.p_infer_shape)).map(|()| true)
                }
                Self::Arrays(info) => info.infer_shape.map(|infer| infer(count, ranks, dims, info.p_infer_shape)),
            });
            succeeded(status, "infer_shape")?;
            table.read(shapes)
        }
    }

    fn infer_dtypes(&self, dtypes: &mut [Option<DType>]) -> Result<()> {
        dtypes.fill(Some(DType::F32));
        Ok(())
    }

    fn instantiate(&self, _: Device, _: &[Spec]) -> Result<Arc<dyn Instance>> {
        Ok(Arc::new(*self))
    }
}

impl Instance for Info {
    fn forward(&self, arrays: &Tagged, _: bool) -> Result<()> {
        self.run(arrays, true)
    }
}

impl Differentiable for Info {
    fn backward(&self, arrays: &Tagged, _: bool) -> Result<()> {
        self.run(arrays, false)
    }
}
