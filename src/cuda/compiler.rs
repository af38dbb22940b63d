//! Compiles CUDA C++ with NVRTC, keeps the results on disk, and launches them.

use std::ffi::{CStr, CString, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use mxide_tensor::{Result, bail, error};

use crate::api::cuda::{self, CUfunction, CUfunction_attribute, CUmodule};
use crate::api::nvrtc::{self, nvrtcProgram};
use crate::api::{call, fetch};
use crate::{Gpu, Session};

/// The shared memory that a kernel may use without asking.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

/// For our own kernels. A fused multiply-add would leave the rounding error of `a * b` in `a * b - c` where the CPU
/// gets 0, and the exponential of that error overflows for a masked score.
const OPTIONS: [&str; 3] = ["--std=c++17", "-default-device", "--fmad=false"];

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!("a null byte is no part of CUDA source"))
}

struct Program(nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        let _ = unsafe { call!(nvrtc::nvrtcDestroyProgram(&mut self.0)) };
    }
}

/// Machine code for the GPU, or else PTX for the newest architecture before it that this NVRTC knows.
fn target(gpu: &Gpu) -> Result<String> {
    // SAFETY: the list has the length that NVRTC gave.
    let known = unsafe {
        let mut known = vec![0; fetch(|out| call!(nvrtc::nvrtcGetNumSupportedArchs(out)))? as usize];
        call!(nvrtc::nvrtcGetSupportedArchs(known.as_mut_ptr())).map(|()| known)?
    };
    match known.into_iter().filter(|&known| known <= gpu.architecture).max() {
        Some(same) if same == gpu.architecture => Ok(format!("sm_{same}")),
        Some(older) => Ok(format!("compute_{older}")),
        None => bail!("this NVRTC no longer compiles for sm_{}; use CUDA 12's", gpu.architecture),
    }
}

/// The image, and the symbol of each export.
fn compile(source: &str, target: &str, options: &[&str], exports: &[&str]) -> Result<(Vec<u8>, Vec<CString>)> {
    let source = c_string(source)?;
    let own_target = format!("--gpu-architecture={target}");
    let has_target = options.iter().any(|option| option.contains("-arch"));
    let options = options.iter().copied().chain((!has_target).then_some(&*own_target));
    let options: Vec<_> = options.map(c_string).collect::<Result<_>>()?;
    let exports: Vec<_> = exports.iter().copied().map(c_string).collect::<Result<_>>()?;
    let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: the strings outlive the program, and each buffer has the size that NVRTC gave.
    unsafe {
        let owner = Program(fetch(|out| {
            call!(nvrtc::nvrtcCreateProgram(out, source.as_ptr(), c"source.cu".as_ptr(), 0, null(), null()))
        })?);
        let program = owner.0;
        exports.iter().try_for_each(|name| call!(nvrtc::nvrtcAddNameExpression(program, name.as_ptr())))?;
        if let Err(error) = call!(nvrtc::nvrtcCompileProgram(program, pointers.len() as i32, pointers.as_ptr())) {
            let mut log = vec![0u8; fetch(|out| call!(nvrtc::nvrtcGetProgramLogSize(program, out)))?];
            call!(nvrtc::nvrtcGetProgramLog(program, log.as_mut_ptr().cast()))?;
            bail!("{error}: {}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
        }
        let mut image = vec![0u8; fetch(|out| call!(nvrtc::nvrtcGetCUBINSize(program, out)))?];
        if image.is_empty() {
            image.resize(fetch(|out| call!(nvrtc::nvrtcGetPTXSize(program, out)))?, 0);
            call!(nvrtc::nvrtcGetPTX(program, image.as_mut_ptr().cast()))?;
        } else {
            call!(nvrtc::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()))?;
        }
        let symbol = |name: &CString| fetch(|out| call!(nvrtc::nvrtcGetLoweredName(program, name.as_ptr(), out)));
        Ok((image, exports.iter().map(|name| Ok(CStr::from_ptr(symbol(name)?).into())).collect::<Result<_>>()?))
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn cache_directory() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let usual = || Some(caches()?.join("mxide"));
    variable("MXIDE_CUDA_CACHE").or_else(usual).filter(|directory| !directory.as_os_str().is_empty())
}

/// All that an image is made from.
#[derive(Clone, Copy, Hash)]
struct Recipe<'a> {
    source: &'a str,
    options: &'a [&'a str],
    target: &'a str,
    version: [i32; 2],
}

impl Recipe<'_> {
    fn file_name(&self) -> String {
        format!("{:016x}.{}", digest(self), self.target)
    }
}

/// A file ends in a digest of the image and its recipe, since the driver trusts what it loads.
fn compile_once(source: &str, target: &str) -> Result<Vec<u8>> {
    let mut version = [0; 2];
    // SAFETY: both are writable.
    unsafe { call!(nvrtc::nvrtcVersion(&raw mut version[0], &raw mut version[1])) }?;
    let recipe = Recipe { source, options: &OPTIONS, target, version };
    let path = cache_directory().map(|directory| directory.join(recipe.file_name()));
    let seal = |image: &[u8]| digest((recipe, image)).to_le_bytes();
    let kept = path.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    if let Some((image, _)) = kept.split_last_chunk().filter(|(image, kept)| seal(image) == **kept) {
        return Ok(image.into());
    }
    let image = compile(source, target, recipe.options, &[])?.0;
    if let Some(path) = path {
        // Without a cache, it only takes longer.
        let _ = std::fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| std::fs::write(path, [&image[..], &seal(&image)].concat()));
    }
    Ok(image)
}

/// A kernel, which is valid for as long as its module.
#[derive(Clone, Copy)]
pub struct Function(CUfunction);

// SAFETY: any thread may use the handle.
unsafe impl Send for Function {}

/// A user's source, compiled for one GPU.
pub struct Module {
    gpu: &'static Gpu,
    handle: CUmodule,
    symbols: Vec<(String, CString)>,
}

// SAFETY: any thread may use the handle.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

impl Module {
    /// `exports` are the names of the kernels that are templates, or not `extern "C"`.
    pub fn new(gpu: &'static Gpu, source: &str, options: &[&str], exports: &[&str]) -> Result<Self> {
        let (image, symbols) = compile(source, &target(gpu)?, options, exports)?;
        let symbols = exports.iter().map(|&name| name.into()).zip(symbols).collect();
        Ok(Self { gpu, handle: load(gpu, &image)?, symbols })
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        let symbol = self.symbols.iter().find(|known| known.0 == name).map(|known| Ok(known.1.clone()));
        let found = find(self.gpu, self.handle, &symbol.unwrap_or_else(|| c_string(name))?);
        found.map_err(|error| error.within(format_args!("the kernel {name} must be extern \"C\" or among the exports")))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let Ok(_entered) = self.gpu.enter() else { return };
        // SAFETY: the module is ours, and its kernels have ended.
        let _ = self.gpu.wait().and_then(|()| unsafe { call!(cuda::cuModuleUnload(self.handle)) });
    }
}

fn load(gpu: &Gpu, image: &[u8]) -> Result<CUmodule> {
    let _entered = gpu.enter()?;
    // SAFETY: the image is whole, as NVRTC made it.
    unsafe { fetch(|out| call!(cuda::cuModuleLoadData(out, image.as_ptr().cast()))) }
}

fn find(gpu: &Gpu, module: CUmodule, symbol: &CStr) -> Result<Function> {
    let _entered = gpu.enter()?;
    // SAFETY: the module is loaded.
    unsafe { fetch(|out| call!(cuda::cuModuleGetFunction(out, module, symbol.as_ptr()))) }.map(Function)
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Session {
    /// The function `kernel` of one of our own sources, which `whole` completes.
    pub(crate) fn function(&self, key: String, whole: impl FnOnce(&str) -> String) -> Result<Function> {
        let kernels = &mut self.resources.borrow_mut().kernels;
        if let Some(&known) = kernels.get(&key) {
            return Ok(known);
        }
        let module = load(self.gpu, &compile_once(&whole(&key), &target(self.gpu)?)?)?;
        Ok(*kernels.entry(key).or_insert(find(self.gpu, module, c"kernel")?))
    }

    /// # Safety
    /// The function's module lives. The pointers are to its arguments, and it touches only the memory of live views.
    pub unsafe fn launch(
        &self,
        Function(function): Function,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let Launch { grid: [x, y, z], block: [i, j, k], shared_bytes } = launch;
        // SAFETY: the caller answers for the function and its arguments, and the driver checks the sizes.
        unsafe {
            if shared_bytes > USUAL_SHARED_BYTES {
                let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                call!(cuda::cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            }
            call!(cuda::cuLaunchKernel(
                function,
                x,
                y,
                z,
                i,
                j,
                k,
                shared_bytes,
                self.stream(),
                arguments.as_mut_ptr(),
                null_mut()
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_from_other_options_or_another_compiler_is_not_taken_from_the_cache() {
        let recipe = Recipe { source: "", options: &OPTIONS, target: "sm_90", version: [12, 9] };
        for other in [Recipe { options: &OPTIONS[..2], ..recipe }, Recipe { version: [12, 8], ..recipe }] {
            assert_ne!(other.file_name(), recipe.file_name());
        }
    }
}
