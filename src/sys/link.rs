//! The build script of both C libraries: what their link needs on each system.

fn main() {
    println!("cargo:rerun-if-changed=../../sys/link.rs");
    println!("cargo:rustc-check-cfg=cfg(has_dmlc_classes)");
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => {
            println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libmxnet.so");
            // Threads and fork handlers outlive a dlclose, so their code must too.
            println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
            // These follow the C++ ABI of Linux, in their names and in how a thrown type is recognised.
            println!("cargo:rustc-cfg=has_dmlc_classes");
        }
        Ok("macos") => {
            println!("cargo:rustc-cdylib-link-arg=-install_name");
            println!("cargo:rustc-cdylib-link-arg=@rpath/libmxnet.dylib");
        }
        _ => {}
    }
}
