//! What C++ objects and exceptions need of the host's C++ runtime, which is found on first use and never linked.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use mxide_sys::library::{self, Library};

use crate::prelude::{Result, guard, last_error};

/// The runtime that the whole process sees, or else the one that a plug-in such as R's package has loaded for itself.
static RUNTIME: LazyLock<Library> = LazyLock::new(|| {
    let process = library::this_process();
    // SAFETY: the address is not used, and a C++ runtime is safe to load.
    unsafe {
        if process.get::<*const c_void>(c"__cxa_throw").is_ok() {
            return process;
        }
        library::open("libstdc++.so.6").unwrap_or(process)
    }
});

/// # Safety
/// `T` is the symbol's type.
unsafe fn symbol<T: Copy>(name: &CStr) -> T {
    match RUNTIME.get::<T>(name) {
        Ok(symbol) => *symbol,
        Err(error) => {
            // Without a runtime there is no way to throw.
            eprintln!("mxide: dmlc's classes need a shared C++ runtime: {error}");
            std::process::abort()
        }
    }
}

/// A class's `std::type_info`. Runtimes compare these by name, so ours stand for the host's.
#[repr(C)]
pub struct TypeInfo {
    vtable: *const *const c_void,
    name: *const c_char,
    base: *const TypeInfo,
}

// SAFETY: it is constant, as is all that it points to.
unsafe impl Sync for TypeInfo {}

impl TypeInfo {
    pub fn new(mangled_name: &'static CStr, base: Option<&'static Self>) -> &'static Self {
        let kind = match base {
            Some(_) => c"_ZTVN10__cxxabiv120__si_class_type_infoE",
            None => c"_ZTVN10__cxxabiv117__class_type_infoE",
        };
        // SAFETY: it is a vtable, and an object points past the two words that one starts with.
        let vtable = unsafe { symbol::<*const *const c_void>(kind).add(2) };
        let base = base.map_or(std::ptr::null(), std::ptr::from_ref);
        Box::leak(Box::new(Self { vtable, name: mangled_name.as_ptr(), base }))
    }
}

/// The vtable of a class with single inheritance, in the Itanium ABI.
#[repr(C)]
pub struct Vtable<M> {
    offset_to_top: isize,
    type_info: &'static TypeInfo,
    methods: M,
}

impl<M> Vtable<M> {
    pub fn new(type_info: &'static TypeInfo, methods: M) -> Self {
        Self { offset_to_top: 0, type_info, methods }
    }

    /// Makes an object, which the host deletes through the vtable.
    pub fn instantiate<S>(&'static self, state: S) -> *mut Object<M, S> {
        Box::into_raw(Box::new(Object { methods: &self.methods, state }))
    }
}

#[repr(C)]
pub struct Object<M: 'static, S> {
    pub methods: &'static M,
    pub state: S,
}

/// The two entries of a virtual destructor.
#[repr(C)]
pub struct Destructor<T> {
    destroy: unsafe extern "C" fn(*mut T),
    delete: unsafe extern "C" fn(*mut T),
}

impl<T> Destructor<T> {
    pub fn new() -> Self {
        unsafe extern "C" fn destroy<T>(object: *mut T) {
            object.drop_in_place();
        }
        unsafe extern "C" fn delete<T>(object: *mut T) {
            drop(Box::from_raw(object));
        }
        Self { destroy, delete }
    }
}

/// Runs a method's body, and throws its failure as a `dmlc::Error`.
pub fn throwing<T>(body: impl FnOnce() -> Result<T>) -> T {
    let mut result = None;
    guard(|| body().map(|value| result = Some(value)));
    // SAFETY: the message is a string.
    result.unwrap_or_else(|| unsafe { throw(last_error()) })
}

/// A `dmlc::Error` adds nothing to a `std::runtime_error`.
unsafe fn throw(message: *const c_char) -> ! {
    /// Every runtime's is a vtable's address and a string's.
    const ERROR_SIZE: usize = 2 * size_of::<usize>();
    static ERROR: LazyLock<&TypeInfo> = LazyLock::new(|| {
        // SAFETY: it is a `std::type_info`, of which only the address is used.
        TypeInfo::new(c"N4dmlc5ErrorE", Some(unsafe { &*symbol::<*const TypeInfo>(c"_ZTISt13runtime_error") }))
    });
    let allocate: unsafe extern "C" fn(usize) -> *mut c_void = symbol(c"__cxa_allocate_exception");
    let construct: unsafe extern "C-unwind" fn(*mut c_void, *const c_char) = symbol(c"_ZNSt13runtime_errorC1EPKc");
    let destroy: *const c_void = symbol(c"_ZNSt13runtime_errorD1Ev");
    let raise: unsafe extern "C-unwind" fn(*mut c_void, &TypeInfo, *const c_void) -> ! = symbol(c"__cxa_throw");
    let error = allocate(ERROR_SIZE);
    construct(error, message);
    raise(error, *ERROR, destroy)
}
