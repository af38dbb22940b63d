//! A library's passes, which turn one symbol's JSON into another's and may make arrays for new variables.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use mxide_graph::Symbol;
use mxide_rewrite::Draft;
use mxide_rewrite::backend::{Parameters, Request, Step, Steps};
use mxide_runtime::Array;
use mxide_tensor::{DType, Device, Error, Result, Spec};

use super::abi::{Address, Text};
use super::columns::{LentArrays, call_with_parameters, with_pairs};
use super::library::{Library, name};
use crate::boundary::{c_string, items, shape_of, text};

struct Pass {
    library: &'static Library,
    function: Address,
    name: &'static str,
}

pub fn read_all(library: &'static Library) -> Result<Vec<(&'static str, Steps)>> {
    let pass = |index| {
        let (mut function, mut own_name) = (0, null());
        // SAFETY: the library's contract.
        let name = unsafe {
            (library.exports.pass)(index, &mut function, &mut own_name);
            name(own_name)?
        };
        mxide_tensor::ensure!(function != 0, "its pass {name} has no body");
        Ok((name, vec![Arc::new(Pass { library, function, name }) as Arc<dyn Step>]))
    };
    // SAFETY: the library's contract.
    (0..unsafe { (library.exports.pass_count)() }).map(pass).collect()
}

/// Where new arrays go, and the first request for one that could not be met.
struct Maker<'a> {
    made: &'a mut Parameters,
    lent: Vec<LentArrays>,
    outcome: Result<()>,
}

unsafe extern "C" fn make_array(
    maker: *mut c_void,
    dims: *const i64,
    rank: c_int,
    device: Text,
    device_id: c_int,
    dtype: c_int,
    name: Text,
    is_argument: c_int,
    data: *mut *mut c_void,
) {
    // SAFETY: the library's contract, by which it passes back what it was given with this function.
    let (Maker { made, lent, outcome }, dims, device, name) =
        unsafe { (&mut *maker.cast::<Maker>(), items(dims, rank), text(device), text(name)) };
    let mut address = null_mut();
    let result = Error::catch(|| {
        let spec = Spec::new(shape_of(dims?)?, DType::from_code(dtype)?);
        let array = Array::new(spec, format!("{}({device_id})", device?).parse::<Device>()?)?;
        let pair = (name?.to_owned(), array);
        let memory = LentArrays::new(std::slice::from_ref(&pair))?;
        address = memory.tensors.data[0];
        lent.push(memory);
        if is_argument != 0 { &mut made.arguments } else { &mut made.auxiliary }.push(pair);
        Ok(())
    });
    *outcome = outcome.clone().and(result);
    // SAFETY: the library's contract.
    unsafe { data.write(address) };
}

impl Step for Pass {
    fn apply(&self, draft: &mut Draft, request: &mut Request) -> Result<()> {
        request.annotate(draft)?;
        let (json, name) = (c_string(&draft.to_symbol()?.to_json(request.numpy)?), c_string(self.name));
        let arrays = [LentArrays::new(&request.given.arguments)?, LentArrays::new(&request.given.auxiliary)?];
        let mut maker = Maker { made: &mut request.made, lent: Vec::new(), outcome: Ok(()) };
        let mut result = null_mut();
        let outcome = with_pairs(&request.options, |keys, values, pairs| {
            // SAFETY: the library's contract.
            self.library.call("pass", |exports| unsafe {
                call_with_parameters!(
                    (exports.run_pass),
                    [self.function, json.as_ptr(), &mut result, keys, values, pairs, name.as_ptr()],
                    arrays[0], arrays[1]; [make_array, std::ptr::from_mut(&mut maker).cast()]
                )
            })
        });
        maker.outcome.and(outcome)?;
        // SAFETY: the library's contract.
        let json = unsafe { self.library.take_text(result) }?;
        arrays.into_iter().chain(maker.lent).try_for_each(LentArrays::take_back)?;
        *draft = Draft::of(&Symbol::from_json(json.as_bytes(), request.numpy)?)?;
        Ok(())
    }
}
