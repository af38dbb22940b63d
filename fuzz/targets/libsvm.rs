//! A byte that chooses the settings, and then LibSVM text.
#![no_main]

use mxide_fuzz::{file, iterate};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, text @ ..] = input else { return };
    let (path, part) = (file("libsvm", text), choice % 2);
    let path = path.to_str().unwrap();
    let labels =
        if choice & 4 == 0 { [("label_shape", "1"); 2] } else { [("label_shape", "9"), ("label_libsvm", path)] };
    let (index, count) = (part.to_string(), (part + 1 + choice / 2 % 2).to_string());
    let settings = [
        ("data_libsvm", path),
        ("data_shape", "9"),
        ("batch_size", "3"),
        ("part_index", &index),
        ("num_parts", &count),
    ];
    iterate("LibSVMIter", &[&settings[..], &labels].concat());
});
