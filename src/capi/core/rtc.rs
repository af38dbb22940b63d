//! Kernels that programs bring as CUDA source.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use mxide_cuda::Launch;
use mxide_cuda::{Gpu, Module};
use mxide_engine::{Access, Size};
use parking_lot::Mutex;

use crate::boundary::prelude::*;

pub fn gpu_at(id: c_int) -> Result<&'static Gpu> {
    Gpu::get(Device::new(Device::GPU.kind(), id)?)
}

/// It is compiled for each GPU that runs it.
pub struct Source {
    text: String,
    options: Vec<String>,
    exports: Vec<String>,
    /// CUDA does not survive a fork, so no child takes this lock.
    modules: Mutex<BTreeMap<i32, Arc<Module>>>,
}

impl Handle for Source {
    const KIND: &str = "CUDA module";
}

impl Source {
    pub fn new(text: String, options: &[&str], exports: &[&str], gpu: &'static Gpu) -> Result<Self> {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect();
        let source = Self { text, options: owned(options), exports: owned(exports), modules: Mutex::default() };
        source.module(gpu).map(|_| source)
    }

    fn module(&self, gpu: &'static Gpu) -> Result<Arc<Module>> {
        let mut modules = self.modules.lock();
        if let Some(module) = modules.get(&gpu.device.id()) {
            return Ok(module.clone());
        }
        let [options, exports] =
            [&self.options, &self.exports].map(|all| all.iter().map(|it| &**it).collect::<Vec<_>>());
        let module = Module::new(gpu, &self.text, &options, &exports)?;
        Ok(modules.entry(gpu.device.id()).or_insert(module.into()).clone())
    }
}

#[derive(Clone, Copy)]
struct Parameter {
    is_array: bool,
    is_const: bool,
    dtype: DType,
}

pub struct Kernel {
    source: Arc<Source>,
    name: String,
    parameters: Vec<Parameter>,
}

impl Handle for Kernel {
    const KIND: &str = "CUDA kernel";
}

impl Kernel {
    /// The three lists describe the parameters.
    pub fn find(
        source: Arc<Source>,
        name: &str,
        is_array: &[c_int],
        is_const: &[c_int],
        codes: &[c_int],
    ) -> Result<Self> {
        source.module(gpu_at(0)?)?.function(name)?;
        let parameter = |((&is_array, &is_const), &code)| {
            Ok(Parameter { is_array: is_array != 0, is_const: is_const != 0, dtype: DType::from_code(code)? })
        };
        let parameters = is_array.iter().zip(is_const).zip(codes).map(parameter).collect::<Result<_>>()?;
        Ok(Self { source, name: name.into(), parameters })
    }

    /// Wraps a body in a kernel that takes the named `float` arrays, of which the first `input_count` are constant.
    pub fn from_body(name: &str, body: &str, names: &[&str], arrays: &[Array], input_count: usize) -> Result<Self> {
        let mut declarations = Vec::new();
        let mut constants = String::new();
        let mut parameters = Vec::new();
        for (place, (name, array)) in names.iter().zip(arrays).enumerate() {
            let is_const = place < input_count;
            let dims: String = array.shape().iter().map(|dim| format!("{dim}, ")).collect();
            declarations.push(format!("{}float *{name}", if is_const { "const " } else { "" }));
            constants += &format!("const int {name}_ndim = {}, {name}_dims[] = {{{dims}0}};\n", array.shape().len());
            parameters.push(Parameter { is_array: true, is_const, dtype: DType::F32 });
        }
        let text =
            format!("extern \"C\" __global__ void {name}({}) {{\n{constants}{body}\n}}\n", declarations.join(", "));
        let source = Source::new(text, &[], &[], gpu_of_last(arrays)?)?;
        Ok(Self { source: source.into(), name: name.into(), parameters })
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.len()
    }

    pub fn call_with_arrays(&self, handles: &[NDArrayHandle], launch: Launch) -> Result<()> {
        ensure!(self.parameters.iter().all(|parameter| parameter.is_array), "the kernel takes more than arrays");
        // SAFETY: every argument is taken for a handle, and so is checked.
        unsafe { self.call(gpu_of_last(&arrays(handles)?)?, handles, launch) }
    }

    /// # Safety
    /// Each argument is an array's handle, or points to a number of its parameter's type.
    pub unsafe fn call(&self, gpu: &'static Gpu, arguments: &[*mut c_void], launch: Launch) -> Result<()> {
        let name = &self.name;
        let count = self.parameters.len();
        ensure!(arguments.len() == count, "the kernel {name} takes {count} arguments, not {}", arguments.len());
        let mut words = vec![[0u8; 8]; count];
        let mut arrays = Vec::new();
        for (place, (parameter, &argument)) in self.parameters.iter().zip(arguments).enumerate() {
            if !parameter.is_array {
                // SAFETY: the parameter is no array, so the caller vouches for a number of its type.
                let bytes = unsafe { items(argument.cast::<u8>(), parameter.dtype.size()) }?;
                words[place][..bytes.len()].copy_from_slice(bytes);
                continue;
            }
            let array = lookup::<NDArray>(argument)?.array()?;
            let (dtype, device) = (array.spec().dtype, array.device());
            let fits = array.is_on_gpu() && (dtype, device) == (parameter.dtype, gpu.device);
            ensure!(
                fits,
                "argument {place} of {name} must be dense {} on {}, but is {dtype} on {device}",
                parameter.dtype,
                gpu.device
            );
            arrays.push((place, array, parameter.is_const));
        }
        let with = |is_const| arrays.iter().filter(move |array| array.2 == is_const).map(|array| array.1.var());
        let access = Access::new(with(true), with(false));
        let module = self.source.module(gpu)?;
        let function = module.function(name)?;
        mxide_engine::push(access, Size::Small, move || {
            // The function is valid only while its module lives.
            let _module = module;
            gpu.session(|session| {
                for (place, array, is_const) in &arrays {
                    let memory = if *is_const { array.on_gpu(session) } else { array.on_gpu_to_write(session, false) };
                    words[*place] = memory?.address().to_ne_bytes();
                }
                let mut pointers: Vec<_> = words.iter_mut().map(|word| word.as_mut_ptr().cast()).collect();
                // SAFETY: the module and the arrays live in this closure. The program answers for its kernel, and for
                // the signature that it gave.
                unsafe { session.launch(function, launch, &mut pointers) }
            })
        })
    }
}

fn gpu_of_last(arrays: &[Array]) -> Result<&'static Gpu> {
    gpu_at(arrays.last().map_or(0, |last| last.device().id()))
}
