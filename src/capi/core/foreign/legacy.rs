//! `_Native` and `_NDArray`: the custom operators from before `Custom`. Their `info` is the address of their callbacks.

use std::sync::Arc;

use mxide_graph::params::Field;
use mxide_graph::{Attrs, OpDef};
use mxide_tensor::{Shape, Spec};

use super::callbacks::{ShapeTable, handles, names};
use super::{Definition, Differentiable, Foreign, Instance, Signature, Tagged};
use crate::boundary::prelude::*;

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

/// # Safety
/// The `info` attribute, if it is a number, is the address of a `T`.
unsafe fn read<T: Copy>(attrs: &Attrs) -> Result<T> {
    let address = attrs.get("info").and_then(|text| usize::from_str_radix(text.trim_start_matches("0x"), 16).ok());
    let address = address.filter(|&address| address != 0 && address % align_of::<T>() == 0);
    // SAFETY: the caller's.
    address
        .map(|address| unsafe { *std::ptr::with_exposed_provenance(address) })
        .ok_or_else(|| error!("info must be an address"))
}

pub fn defs() -> [OpDef; 2] {
    let native_fields = || vec![info_field(), Field::new("need_top_grad", "Without effect.", Some(true), None)];
    let build = |info: Info| Ok(Foreign::operator(info, info.signature()?));
    [
        OpDef::from_attrs(
            "_Native",
            "An operator whose callbacks take float32 pointers.",
            &["data[]"],
            native_fields,
            move |attrs| {
                // SAFETY: the caller of the C API vouches for the address; symbol files may not hold one.
                build(Info::Native(unsafe { read(attrs) }?))
            },
        ),
        OpDef::from_attrs(
            "_NDArray",
            "An operator whose callbacks take arrays.",
            &["data[]"],
            || vec![info_field()],
            move |attrs| {
                // SAFETY: as above.
                build(Info::Arrays(unsafe { read(attrs) }?))
            },
        ),
    ]
    .map(|def| def.counted_by(""))
}

fn succeeded(status: Option<bool>, what: &str) -> Result<()> {
    ensure!(status == Some(true), "its {what} callback failed or is missing");
    Ok(())
}

impl Info {
    fn signature(self) -> Result<Signature> {
        let (mut arguments, mut outputs) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: each callback gets its own context, and gives a list as the header says.
        unsafe {
            match self {
                Self::Native(info) => {
                    info.list_arguments.inspect(|list| list(&mut arguments, info.p_list_arguments));
                    info.list_outputs.inspect(|list| list(&mut outputs, info.p_list_outputs));
                }
                Self::Arrays(info) => {
                    succeeded(
                        info.list_arguments.map(|list| list(&mut arguments, info.p_list_arguments)),
                        "list_arguments",
                    )?;
                    succeeded(info.list_outputs.map(|list| list(&mut outputs, info.p_list_outputs)), "list_outputs")?;
                }
            }
            Ok(Signature { arguments: names(arguments)?, outputs: names(outputs)?, auxiliary: Vec::new() })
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
                // SAFETY: each list has `count` items, and the arrays are float32.
                callback
                    .map(|run| unsafe { run(count, data.as_mut_ptr(), ranks, dims, tags.as_mut_ptr(), context) })
                    .map(|()| true)
            }
            Self::Arrays(info) => {
                let (callback, context) =
                    if is_forward { (info.forward, info.p_forward) } else { (info.backward, info.p_backward) };
                let (mut handles, mut tags) = handles(arrays);
                // SAFETY: each list has `count` items.
                callback.map(|run| unsafe { run(count, handles.as_mut_ptr(), tags.as_mut_ptr(), context) })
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
            let status = match *self {
                Self::Native(info) => {
                    info.infer_shape.map(|infer| infer(count, ranks, dims, info.p_infer_shape)).map(|()| true)
                }
                Self::Arrays(info) => info.infer_shape.map(|infer| infer(count, ranks, dims, info.p_infer_shape)),
            };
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
