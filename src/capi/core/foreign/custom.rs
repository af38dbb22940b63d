//! The `Custom` operator, whose kinds front ends register by name.

use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex};

use mxide_graph::params::Field;
use mxide_graph::{Attrs, OpDef, Operator};
use mxide_runtime::profiler::custom_operator;
use mxide_tensor::{Format, Shape, Spec, lock};
use rustc_hash::FxHashMap;

use super::callbacks::{Callbacks, ShapeTable, WRITE, handles, names};
use super::{Definition, Differentiable, Foreign, Instance, Interface, Tag, Tagged};
use crate::boundary::prelude::*;
use crate::types::CustomOpCallbacks::*;
use crate::types::CustomOpPropCallbacks::*;

static CREATORS: LazyLock<Mutex<FxHashMap<String, CustomOpPropCreator>>> = LazyLock::new(Mutex::default);

pub fn register_creator(name: &str, creator: CustomOpPropCreator) {
    lock(&CREATORS).insert(name.into(), creator);
}

pub fn def() -> OpDef {
    let fields =
        || vec![Field::new::<String>("op_type", "The name that it was registered under.", None, Some("string"))];
    OpDef::from_attrs("Custom _npi_Custom", "An operator that is written in the front end.", &["data[]"], fields, build)
        .counted_by("")
}

fn build(attrs: &Attrs) -> Result<Box<dyn Operator>> {
    let kind = attrs.get("op_type").ok_or_else(|| error!("the required parameter op_type (string) is missing"))?;
    let creator =
        lock(&CREATORS).get(kind).copied().flatten().ok_or_else(|| error!("no operator {kind:?} is registered"))?;
    let own = attrs.iter().filter(|(key, _)| *key != "op_type" && !key.starts_with("__"));
    let given =
        Given { kind: c_string(kind), pairs: own.map(|(key, value)| [c_string(key), c_string(value)]).collect() };
    let (mut keys, mut values): (Vec<_>, Vec<_>) =
        given.pairs.iter().map(|[key, value]| (key.as_ptr(), value.as_ptr())).unzip();
    let mut list = MXCallbackList::default();
    // SAFETY: the creator was registered with this type, and fills the list as the header says.
    let callbacks = unsafe {
        let count = keys.len() as c_int;
        let status =
            call_back(|| creator(given.kind.as_ptr(), count, keys.as_mut_ptr(), values.as_mut_ptr(), &mut list));
        ensure!(status != 0 && list.num_callbacks > 0, "{kind:?} refused its parameters {attrs:?}");
        Callbacks::new(&list, kCustomOpPropDelete as usize)?
    };
    let listed = |index: CustomOpPropCallbacks| {
        let mut list = std::ptr::null_mut();
        // SAFETY: the header's type for these callbacks, and its contract for what they give.
        unsafe {
            callbacks.call(index as usize, "listing", |call: CustomOpListFunc, state| Some(call?(&mut list, state)))?;
            names(list)
        }
    };
    let (arguments, outputs) = (listed(kCustomOpPropListArguments)?, listed(kCustomOpPropListOutputs)?);
    let signature = Interface { arguments, outputs, auxiliary: listed(kCustomOpPropListAuxiliaryStates)? };
    Ok(Foreign::operator(
        Properties { callbacks: callbacks.into(), kind: kind.clone(), _given: given.into() },
        signature,
    ))
}

/// The strings that a creator was given, which it may hold on to.
struct Given {
    kind: CString,
    pairs: Vec<[CString; 2]>,
}

#[derive(Clone)]
struct Properties {
    callbacks: Arc<Callbacks>,
    kind: String,
    _given: Arc<Given>,
}

/// Has a callback complete formats, as codes with -1 for unknown.
fn through_codes(formats: &mut [Option<Format>], infer: impl FnOnce(c_int, *mut c_int) -> Result<()>) -> Result<()> {
    let mut codes: Vec<_> = formats.iter().map(|format| format.map_or(-1, |format| format as c_int)).collect();
    infer(codes.len() as c_int, codes.as_mut_ptr())?;
    for (format, code) in formats.iter_mut().zip(codes) {
        *format = (code != -1).then(|| Format::from_code(code)).transpose()?;
    }
    Ok(())
}

impl Definition for Properties {
    fn infer_shapes(&self, shapes: &mut [Option<Shape>]) -> Result<()> {
        let mut table = ShapeTable::new(shapes.iter().map(Option::as_ref))?;
        let (count, ranks, dims) = (shapes.len() as c_int, table.ranks.as_mut_ptr(), table.dims.as_mut_ptr());
        // SAFETY: the header's type for this callback, and its contract for what it gives.
        unsafe {
            let infer = |infer: CustomOpInferShapeFunc, state| Some(infer?(count, ranks, dims, state));
            self.callbacks.call(kCustomOpPropInferShape as usize, "infer_shape", infer)?;
            table.read(shapes)
        }
    }

    fn infer_dtypes(&self, dtypes: &mut [Option<DType>]) -> Result<()> {
        let mut codes: Vec<_> = dtypes.iter().map(|dtype| dtype.map_or(-1, DType::code)).collect();
        if self.callbacks.has(kCustomOpPropInferType as usize) {
            // SAFETY: the header's type for this callback.
            unsafe {
                let infer =
                    |infer: CustomOpInferTypeFunc, state| Some(infer?(codes.len() as c_int, codes.as_mut_ptr(), state));
                self.callbacks.call(kCustomOpPropInferType as usize, "infer_type", infer)?;
            }
        } else {
            codes.fill(dtypes.first().copied().flatten().unwrap_or(DType::F32).code());
        }
        for (dtype, code) in dtypes.iter_mut().zip(codes) {
            *dtype = (code != -1).then(|| DType::from_code(code)).transpose()?;
        }
        Ok(())
    }

    fn infer_formats(&self, formats: &mut [Option<Format>]) -> Result<()> {
        if !self.callbacks.has(kCustomOpPropInferStorageType as usize) {
            return Ok(());
        }
        // SAFETY: the header's type for this callback.
        through_codes(formats, |count, codes| unsafe {
            let infer = |infer: CustomOpInferStorageTypeFunc, state| Some(infer?(count, codes, state));
            self.callbacks.call(kCustomOpPropInferStorageType as usize, "infer_storage_type", infer)
        })
    }

    fn infer_backward_formats(&self, formats: &mut [Option<Format>], tags: &[Tag]) -> Result<()> {
        let index = kCustomOpPropBackwardInferStorageType as usize;
        if !self.callbacks.has(index) {
            return Ok(());
        }
        let mut tags: Vec<_> = tags.iter().map(|&tag| tag as c_int).collect();
        // SAFETY: the header's type for this callback.
        through_codes(formats, |count, codes| unsafe {
            let infer = |infer: CustomOpBackwardInferStorageTypeFunc, state| {
                Some(infer?(count, codes, tags.as_mut_ptr(), state))
            };
            self.callbacks.call(index, "infer_storage_type_backward", infer)
        })
    }

    fn instantiate(&self, device: Device, inputs: &[Spec]) -> Result<Arc<dyn Instance>> {
        let mut table = ShapeTable::new(inputs.iter().map(|input| Some(&input.shape)))?;
        let (device, codes): (_, Vec<_>) =
            (c_string(&device.to_string()), inputs.iter().map(|input| input.dtype.code()).collect());
        let mut list = MXCallbackList::default();
        // SAFETY: the header's type for this callback, and its contract for what it gives.
        unsafe {
            self.callbacks.call(
                kCustomOpPropCreateOperator as usize,
                "create_operator",
                |create: CustomOpCreateFunc, state| {
                    let (dims, ranks) = (table.dims.as_mut_ptr().cast(), table.ranks.as_ptr());
                    Some(create?(device.as_ptr(), inputs.len() as c_int, dims, ranks, codes.as_ptr(), &mut list, state))
                },
            )?;
            Ok(Arc::new(Created(Callbacks::new(&list, kCustomOpDelete as usize)?, self.clone())))
        }
    }
}

struct Created(Callbacks, Properties);

impl Created {
    fn run(&self, index: CustomOpCallbacks, what: &str, arrays: &Tagged, is_train: bool) -> Result<()> {
        let ((mut handles, mut tags), requests) = (handles(arrays), vec![WRITE; arrays.len()]);
        // SAFETY: the header's type for both callbacks.
        unsafe {
            self.0.call(index as usize, what, |run: CustomOpFBFunc, state| {
                Some(run?(
                    arrays.len() as c_int,
                    handles.as_mut_ptr(),
                    tags.as_mut_ptr(),
                    requests.as_ptr(),
                    is_train.into(),
                    state,
                ))
            })
        }
    }
}

impl Instance for Created {
    fn forward(&self, arrays: &Tagged, is_train: bool) -> Result<()> {
        custom_operator(&self.1.kind, || self.run(kCustomOpForward, "forward", arrays, is_train))
    }
}

impl Differentiable for Created {
    fn backward(&self, arrays: &Tagged, is_train: bool) -> Result<()> {
        custom_operator(&format!("_backward_{}", self.1.kind), || {
            self.run(kCustomOpBackward, "backward", arrays, is_train)
        })
    }

    fn definition(&self) -> Option<&dyn Definition> {
        Some(&self.1)
    }
}
