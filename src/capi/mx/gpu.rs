//! A GPU's memory, and kernels that programs bring as CUDA source.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mxide_cuda::{Gpu, Launch, Module};
use mxide_engine::{Access, Size};
use mxide_runtime::Array;
use mxide_tensor::lock;

use crate::boundary::prelude::*;

fn gpu_at(id: c_int) -> Result<&'static Gpu> {
    Gpu::get(Device::new(Device::GPU.kind(), id)?)
}

/// Gets a GPU's free and total memory, in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation64(dev: c_int, free_mem: *mut u64, total_mem: *mut u64) -> c_int {
    // SAFETY: the header's contract.
    let (free, total) = unsafe { (Out::new(free_mem), Out::new(total_mem)) };
    guard(|| gpu_at(dev)?.memory().and_then(|bytes| free.set(bytes[0] as u64).and(total.set(bytes[1] as u64))))
}

/// As `MXGetGPUMemoryInformation64`, with at most `INT_MAX`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation(dev: c_int, free_mem: *mut c_int, total_mem: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let (free, total) = unsafe { (Out::new(free_mem), Out::new(total_mem)) };
    guard(|| {
        let bytes = gpu_at(dev)?.memory()?.map(|bytes| bytes.try_into().unwrap_or(c_int::MAX));
        free.set(bytes[0]).and(total.set(bytes[1]))
    })
}

/// It is compiled for each GPU that runs it.
struct Source {
    text: String,
    options: Vec<String>,
    exports: Vec<String>,
    modules: Mutex<BTreeMap<i32, Arc<Module>>>,
}

impl Handle for Source {
    const KIND: &str = "CUDA module";
}

impl Source {
    fn new(text: String, options: &[&str], exports: &[&str], gpu: &'static Gpu) -> Result<Self> {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect();
        let source = Self { text, options: owned(options), exports: owned(exports), modules: Mutex::default() };
        source.module(gpu).map(|_| source)
    }

    fn module(&self, gpu: &'static Gpu) -> Result<Arc<Module>> {
        let mut modules = lock(&self.modules);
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

struct Kernel {
    source: Arc<Source>,
    name: String,
    parameters: Vec<Parameter>,
}

impl Handle for Kernel {
    const KIND: &str = "CUDA kernel";
}

impl Kernel {
    /// # Safety
    /// Each argument is an array's handle, or points to a number of its parameter's type.
    unsafe fn call(&self, gpu: &'static Gpu, arguments: &[*mut c_void], launch: Launch) -> Result<()> {
        let (name, count) = (&self.name, self.parameters.len());
        ensure!(arguments.len() == count, "the kernel {name} takes {count} arguments, not {}", arguments.len());
        let (mut words, mut arrays) = (vec![[0u8; 8]; count], Vec::new());
        for (place, (parameter, &argument)) in self.parameters.iter().zip(arguments).enumerate() {
            if !parameter.is_array {
                // SAFETY: the caller's.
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
        let (access, module) = (Access::new(with(true), with(false)), self.source.module(gpu)?);
        let function = (module.function(name)?, module);
        mxide_engine::push(access, Size::Small, move || {
            let function = &function;
            gpu.session(|session| {
                for (place, array, _) in &arrays {
                    words[*place] = Array::on_gpu(array, session, false)?.address().to_ne_bytes();
                }
                let mut pointers: Vec<_> = words.iter_mut().map(|word| word.as_mut_ptr().cast()).collect();
                // SAFETY: the program answers for its kernel and for the signature that it gave.
                unsafe { session.launch(function.0, launch, &mut pointers) }
            })
        })
    }
}

/// Compiles the body of a kernel. Each name is a `float` array in it, with the constants `NAME_ndim` and `NAME_dims`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCreate(
    name: *mut c_char,
    num_input: u32,
    num_output: u32,
    input_names: *mut *mut c_char,
    output_names: *mut *mut c_char,
    inputs: *mut NDArrayHandle,
    outputs: *mut NDArrayHandle,
    kernel: *mut c_char,
    out: *mut RtcHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (out, name, body) = (Out::new(out), text(name)?, text(kernel)?);
        let names = [texts(input_names.cast(), num_input)?, texts(output_names.cast(), num_output)?].concat();
        let (mut declared, mut constants, mut parameters, mut id) = (Vec::new(), String::new(), Vec::new(), 0);
        for (name, &handle) in names.iter().zip(items(inputs, num_input)?.iter().chain(items(outputs, num_output)?)) {
            let (array, is_const) = (lookup::<NDArray>(handle)?.array()?, parameters.len() < num_input as usize);
            let dims = array.shape().iter().map(|dim| format!("{dim}, ")).collect::<String>();
            declared.push(format!("{}float *{name}", if is_const { "const " } else { "" }));
            constants += &format!("const int {name}_ndim = {}, {name}_dims[] = {{{dims}0}};\n", array.shape().len());
            parameters.push(Parameter { is_array: true, is_const, dtype: DType::F32 });
            id = array.device().id();
        }
        let text = format!("extern \"C\" __global__ void {name}({}) {{\n{constants}{body}\n}}\n", declared.join(", "));
        out.set(register(Kernel {
            source: Source::new(text, &[], &[], gpu_at(id)?)?.into(),
            name: name.into(),
            parameters,
        }))
    })
}

/// Runs a kernel from `MXRtcCreate`, on the GPU of its last array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcPush(
    handle: RtcHandle,
    num_input: u32,
    num_output: u32,
    inputs: *mut NDArrayHandle,
    outputs: *mut NDArrayHandle,
    gridDimX: u32,
    gridDimY: u32,
    gridDimZ: u32,
    blockDimX: u32,
    blockDimY: u32,
    blockDimZ: u32,
) -> c_int {
    let launch =
        Launch { grid: [gridDimX, gridDimY, gridDimZ], block: [blockDimX, blockDimY, blockDimZ], shared_bytes: 0 };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (kernel, arrays) =
            (lookup::<Kernel>(handle)?, [items(inputs, num_input)?, items(outputs, num_output)?].concat());
        ensure!(kernel.parameters.iter().all(|parameter| parameter.is_array), "the kernel takes more than arrays");
        let last = arrays.last().map(|&last| lookup::<NDArray>(last)?.array()).transpose()?;
        kernel.call(gpu_at(last.map_or(0, |last| last.device().id()))?, &arrays, launch)
    })
}

/// Frees a kernel from `MXRtcCreate`.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcFree(handle: RtcHandle) -> c_int {
    guard(|| free::<Kernel>(handle))
}

/// Compiles CUDA source. `exports` names the kernels that are templates, or not `extern "C"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleCreate(
    source: *const c_char,
    num_options: c_int,
    options: *mut *const c_char,
    num_exports: c_int,
    exports: *mut *const c_char,
    out: *mut CudaModuleHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (source, options, exports, out) =
        unsafe { (text(source), texts(options, num_options), texts(exports, num_exports), Out::new(out)) };
    guard(|| out.set(register(Source::new(source?.into(), &options?, &exports?, gpu_at(0)?)?)))
}

/// Frees a module. Its kernels stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaModuleFree(handle: CudaModuleHandle) -> c_int {
    guard(|| free::<Source>(handle))
}

/// Finds a kernel in a module, and gives its signature.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCreate(
    handle: CudaModuleHandle,
    name: *const c_char,
    num_args: c_int,
    is_ndarray: *mut c_int,
    is_const: *mut c_int,
    arg_types: *mut c_int,
    out: *mut CudaKernelHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (name, out, columns) =
        unsafe { (text(name), Out::new(out), [is_ndarray, is_const, arg_types].map(|it| items(it, num_args))) };
    guard(|| {
        let (source, name, [is_array, is_const, codes]) = (lookup::<Source>(handle)?, name?, columns);
        source.module(gpu_at(0)?)?.function(name)?;
        let parameter = |((&is_array, &is_const), &code)| {
            Ok(Parameter { is_array: is_array != 0, is_const: is_const != 0, dtype: DType::from_code(code)? })
        };
        let parameters = is_array?.iter().zip(is_const?).zip(codes?).map(parameter).collect::<Result<_>>()?;
        out.set(register(Kernel { source, name: name.into(), parameters }))
    })
}

/// Frees a module's kernel.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelFree(handle: CudaKernelHandle) -> c_int {
    guard(|| free::<Kernel>(handle))
}

/// Runs a module's kernel. Each argument is an array's handle, or points to a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCall(
    handle: CudaKernelHandle,
    dev_id: c_int,
    args: *mut *mut c_void,
    grid_dim_x: u32,
    grid_dim_y: u32,
    grid_dim_z: u32,
    block_dim_x: u32,
    block_dim_y: u32,
    block_dim_z: u32,
    shared_mem: u32,
) -> c_int {
    let (grid, block) = ([grid_dim_x, grid_dim_y, grid_dim_z], [block_dim_x, block_dim_y, block_dim_z]);
    guard(|| {
        let kernel = lookup::<Kernel>(handle)?;
        // SAFETY: the header's contract.
        unsafe {
            kernel.call(
                gpu_at(dev_id)?,
                items(args, kernel.parameters.len())?,
                Launch { grid, block, shared_bytes: shared_mem },
            )
        }
    })
}
