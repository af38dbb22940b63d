//! Binding a symbol to arrays that the library allocates.

use mxide_graph::Topology;
use mxide_runtime::{Binding, Request, SimpleBind};
use mxide_tensor::{Format, Shape};
use rustc_hash::FxHashMap;

use crate::boundary::prelude::*;

/// Which arguments get gradients: `null`, `write` or `add`.
pub enum Requests<'a> {
    ForAll(&'a str),
    InOrder(Vec<&'a str>),
    ByName(Vec<(&'a str, &'a str)>),
}

impl Requests<'_> {
    /// # Safety
    /// As for [`texts`]. Without names, a count of 0 stands for one request.
    pub unsafe fn read(count: u32, names: *const *const c_char, kinds: *const *const c_char) -> Result<Self> {
        // SAFETY: the caller's.
        Ok(unsafe {
            match count {
                _ if kinds.is_null() => Self::ForAll("null"),
                _ if !names.is_null() => {
                    Self::ByName(texts(names, count)?.into_iter().zip(texts(kinds, count)?).collect())
                }
                0 => Self::ForAll(text(item(kinds)?)?),
                _ => Self::InOrder(texts(kinds, count)?),
            }
        })
    }

    fn by_name(self, symbol: &Symbol) -> Result<FxHashMap<String, Request>> {
        let topology = Topology::new(symbol)?;
        let names: Vec<_> = topology.variables_of(InputKind::Argument).map(|argument| &*argument.name).collect();
        let pairs = match self {
            Self::ForAll(kind) => names.into_iter().map(|name| (name, kind)).collect(),
            Self::InOrder(kinds) => {
                let (given, needed) = (kinds.len(), names.len());
                ensure!(given == needed, "grad_req has {given} entries for {needed} arguments");
                names.into_iter().zip(kinds).collect()
            }
            Self::ByName(pairs) => pairs,
        };
        let mut requests = FxHashMap::default();
        for (name, kind) in pairs {
            requests.extend(Request::from_name(kind)?.map(|request| (name.into(), request)));
        }
        Ok(requests)
    }
}

/// Arrays that executors reuse by name: those so far, and where the updated list goes.
pub struct Buffers<'a> {
    given: FxHashMap<String, Array>,
    len: *mut c_int,
    names: Out<'a, *mut *const c_char>,
    handles: Out<'a, *mut NDArrayHandle>,
    site: Site,
}

impl Buffers<'_> {
    /// `None` if the caller shares none, as it says with a negative length.
    ///
    /// # Safety
    /// As for [`texts`], [`items`] and [`Out::new`].
    #[track_caller]
    pub unsafe fn read(
        len: *mut c_int,
        names: *const *const c_char,
        handles: *const NDArrayHandle,
        new_names: *mut *mut *const c_char,
        new_handles: *mut *mut NDArrayHandle,
    ) -> Result<Option<Self>> {
        // SAFETY: the caller's.
        unsafe {
            let Ok(count @ 0..) = item(len) else { return Ok(None) };
            let names = texts(names, count)?.into_iter().map(String::from);
            let given = names.zip(arrays(items(handles, count)?)?).collect();
            Ok(Some(Self {
                given,
                len,
                names: Out::new(new_names),
                handles: Out::new(new_handles),
                site: Site::here(),
            }))
        }
    }

    fn set(self, updated: FxHashMap<String, Array>) -> Result<()> {
        let (names, handles): (Vec<_>, Vec<_>) =
            updated.into_iter().map(|(name, array)| (name, register_array(array))).unzip();
        self.site.keep(|arena| self.names.set(arena.texts(&names)).and(self.handles.set(arena.items(&handles))))?;
        // The length is an input too, so a failure has left it alone.
        // SAFETY: `read` was promised that it is writable.
        unsafe { Out::new(self.len) }.set_len(names.len())
    }
}

/// Where a new executor and new handles for its arrays go.
pub struct ExecutorOut<'a> {
    /// The numbers of arguments and of auxiliary states.
    lens: [Out<'a, u32>; 2],
    /// The arguments, their gradients and the auxiliary states.
    lists: [Out<'a, *mut NDArrayHandle>; 3],
    executor: HandleOut<'a>,
    site: Site,
}

impl ExecutorOut<'_> {
    /// # Safety
    /// As for [`Out::new`].
    #[track_caller]
    pub unsafe fn new(
        argument_count: *mut u32,
        arguments: *mut *mut NDArrayHandle,
        gradients: *mut *mut NDArrayHandle,
        auxiliary_count: *mut u32,
        auxiliary: *mut *mut NDArrayHandle,
        executor: *mut ExecutorHandle,
    ) -> Self {
        // SAFETY: the caller's.
        unsafe {
            Self {
                lens: [argument_count, auxiliary_count].map(|len| Out::new(len)),
                lists: [arguments, gradients, auxiliary].map(|list| Out::new(list)),
                executor: HandleOut::new(executor),
                site: Site::here(),
            }
        }
    }

    pub fn set(self, executor: Executor) -> Result<()> {
        let bindings = |kind| executor.bindings(kind).map(|(_, binding)| binding.clone());
        let value = |binding: Binding| register_array(binding.value);
        let gradient = |binding: Binding| binding.gradient.map(|(array, _)| register_array(array)).unwrap_or_default();
        let arguments: Vec<_> = bindings(InputKind::Argument).map(value).collect();
        let gradients: Vec<_> = bindings(InputKind::Argument).map(gradient).collect();
        let auxiliary: Vec<_> = bindings(InputKind::Auxiliary).map(value).collect();
        let addresses = self.site.keep(|arena| [&arguments, &gradients, &auxiliary].map(|list| arena.items(list)));
        self.lists.into_iter().zip(addresses).try_for_each(|(out, address)| out.set(address))?;
        self.lens.into_iter().zip([arguments.len(), auxiliary.len()]).try_for_each(|(out, len)| out.set_len(len))?;
        self.executor.set(register(executor))
    }
}

/// The arguments of `MXExecutorSimpleBind`.
pub struct Given<'a> {
    pub device: Device,
    pub groups: Named<'a, Device>,
    pub requests: Requests<'a>,
    pub shapes: Named<'a, Shape>,
    pub dtypes: Named<'a, DType>,
    pub formats: Named<'a, Format>,
    /// The executor that lends the arrays of the `parameters`, or null.
    pub lender: ExecutorHandle,
    pub parameters: Vec<&'a str>,
    pub buffers: Option<Buffers<'a>>,
}

impl Given<'_> {
    pub fn bind(mut self, handle: SymbolHandle) -> Result<Executor> {
        let symbol = symbol(handle)?;
        let lender = lookup_optional::<Executor>(self.lender)?;
        let mut bind = SimpleBind {
            shapes: self.shapes,
            dtypes: self.dtypes,
            formats: self.formats,
            requests: self.requests.by_name(&symbol)?,
            groups: self.groups,
            parameters: self.parameters.into_iter().collect(),
            lender: lender.as_deref(),
            buffers: self.buffers.as_mut().map(|buffers| std::mem::take(&mut buffers.given)),
        };
        let executor = bind.bind(&symbol, self.device)?;
        if let Some((out, updated)) = self.buffers.zip(bind.buffers) {
            out.set(updated)?;
        }
        Ok(executor)
    }
}
