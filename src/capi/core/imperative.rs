//! Calling an operator on arrays.

use std::cell::RefCell;

use mxide_graph::Op;
use mxide_tensor::names;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::arrays::storage_type;
use crate::boundary::prelude::*;
use crate::registry::def_of;

/// Parsed operators that each thread remembers. When there are more, it starts again.
const MOST_PARSED: usize = 512;

/// A call's parameters in one string, by which its operator is remembered: each key and then its value, and a null byte
/// after every one.
#[derive(Default)]
pub struct Parameters(SmallVec<[u8; 256]>);

impl Parameters {
    /// # Safety
    /// As for [`attrs`], and the `info` of a `_Native` or an `_NDArray` operator is the address of its callbacks.
    pub unsafe fn read(keys: *const *const c_char, values: *const *const c_char, count: c_int) -> Result<Self> {
        let mut parameters = Self::default();
        // SAFETY: the caller's.
        unsafe {
            for (&key, &value) in items(keys, count)?.iter().zip(items(values, count)?) {
                parameters.push(bytes(key)?, bytes(value)?);
            }
        }
        Ok(parameters)
    }

    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) {
        for text in [key, value] {
            self.0.extend_from_slice(text);
            self.0.push(0);
        }
    }

    fn to_attrs(&self) -> Attrs {
        let mut texts = self.0.split(|&byte| byte == 0).map(|text| names::from_bytes(text).into_owned());
        std::iter::from_fn(|| texts.next().zip(texts.next())).collect()
    }
}

pub(crate) fn parse(creator: AtomicSymbolCreator, input_count: usize, parameters: &Parameters) -> Result<Op> {
    thread_local!(static PARSED: RefCell<FxHashMap<Box<[u8]>, Op>> = RefCell::default());
    let mut call = SmallVec::<[u8; 256]>::new();
    call.extend_from_slice([creator.addr(), input_count].map(usize::to_ne_bytes).as_flattened());
    call.extend_from_slice(&parameters.0);
    if let Ok(Some(op)) = PARSED.try_with(|parsed| parsed.borrow().get(&*call).cloned()) {
        return Ok(op);
    }
    let def = def_of(creator)?;
    let mut attrs = parameters.to_attrs();
    // SAFETY: only a caller's parameters hold an `info`, and `Parameters::read` was promised that it is an address.
    unsafe { crate::foreign::read_callbacks(def, &attrs) }?;
    if !def.count_key().is_empty() {
        attrs.entry(def.count_key().into()).or_insert_with(|| input_count.to_string());
    }
    let op = Op::parse(def, attrs)?;
    if !op.is_opaque() {
        let _ = PARSED.try_with(|parsed| {
            let mut parsed = parsed.borrow_mut();
            if parsed.len() == MOST_PARSED {
                parsed.clear();
            }
            parsed.insert(call[..].into(), op.clone())
        });
    }
    Ok(op)
}

/// The parameters through which a call takes its output arrays, or else returns new ones.
pub struct OutputsOut<'a> {
    given: Result<&'a [NDArrayHandle]>,
    new: Option<ListOut<'a, c_int, NDArrayHandle>>,
    storage_types: ItemsOut<'a, c_int>,
}

impl OutputsOut<'_> {
    /// # Safety
    /// As for [`Out::new`], and `*handles` is null or has `*count` items.
    #[inline]
    #[track_caller]
    pub unsafe fn new(count: *mut c_int, handles: *mut *mut NDArrayHandle) -> Self {
        // SAFETY: the caller's.
        unsafe {
            let storage_types = ItemsOut::new(std::ptr::null_mut());
            if count.is_null() || handles.is_null() {
                return Self { given: Err(error!("an output pointer is null")), new: None, storage_types };
            }
            match handles.read_unaligned() {
                list if list.is_null() => {
                    Self { given: Ok(&[]), new: Some(ListOut::new(count, handles)), storage_types }
                }
                list => Self { given: items(list, count.read_unaligned()), new: None, storage_types },
            }
        }
    }

    /// # Safety
    /// As for [`Out::new`].
    #[inline]
    #[track_caller]
    pub unsafe fn with_storage_types(self, storage_types: *mut *const c_int) -> Self {
        // SAFETY: the caller's.
        Self { storage_types: unsafe { ItemsOut::new(storage_types.cast()) }, ..self }
    }

    /// Calls `invoke` with the inputs and the given outputs, and hands its results out.
    pub(crate) fn fill(
        self,
        inputs: &[NDArrayHandle],
        invoke: impl FnOnce(&[&NDArray], &[&NDArray]) -> Result<SmallVec<[NDArray; 1]>>,
    ) -> Result<()> {
        let given = lookup_all::<NDArray>(self.given?)?;
        let inputs = lookup_all::<NDArray>(inputs)?;
        ensure!(self.new.is_some() || !given.is_empty(), "a list of output arrays was given, but it is empty");
        let mut arrays = SmallVec::<[&NDArray; 6]>::new();
        inputs.iter().chain(&given).for_each(|array| arrays.push(array));
        let (inputs, given) = arrays.split_at(inputs.len());
        let outputs = invoke(inputs, given)?;
        let Some(new) = self.new else {
            self.storage_types.offer(given.iter().copied().map(storage_type));
            return Ok(());
        };
        self.storage_types.offer(outputs.iter().map(storage_type));
        new.set(outputs.into_iter().map(register))
    }
}

pub fn invoke(
    creator: AtomicSymbolCreator,
    inputs: &[NDArrayHandle],
    parameters: &Parameters,
    out: OutputsOut,
) -> Result<()> {
    out.fill(inputs, |inputs, given| {
        mxide_runtime::invoke(&parse(creator, inputs.len(), parameters)?, Mode::current(), inputs, given)
    })
}
