use std::env::var;
use std::io::Write;
use std::process::{Command, Stdio};

fn main() {
    println!("cargo:rerun-if-env-changed=RUSTC_BOOTSTRAP");
    println!("cargo:rustc-check-cfg=cfg(has_alloc_error_hook)");
    if has_alloc_error_hook() == Some(true) {
        println!("cargo:rustc-cfg=has_alloc_error_hook");
    } else {
        println!("cargo:warning=without set_alloc_error_hook, a lack of working memory can abort the process");
    }
}

/// The function is unstable, so a compiler may refuse it or have changed it.
fn has_alloc_error_hook() -> Option<bool> {
    let source = "#![feature(alloc_error_hook)] pub fn f() { std::alloc::set_alloc_error_hook(|it| _ = it.size()) }";
    let mut compiler = Command::new(var("RUSTC").ok()?)
        .args(["--crate-name=mxide_capi_core", "--crate-type=lib", "--emit=metadata"])
        .args(["--out-dir", &var("OUT_DIR").ok()?, "-"])
        .stdin(Stdio::piped())
        .spawn()
        .ok()?;
    let written = compiler.stdin.take().map(|mut input| input.write_all(source.as_bytes()));
    Some(compiler.wait().ok()?.success() && written?.is_ok())
}
