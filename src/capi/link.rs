//! The build script of both libraries.

fn main() {
    println!("cargo:rerun-if-changed=../link.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libmxnet.so");
        // Threads and fork handlers outlive a dlclose, so their code must too.
        println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
