//! A byte that chooses the settings, and then CSV text.
#![no_main]

use mxide_fuzz::{file, iterate};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, text @ ..] = input else { return };
    let (path, width) = (file("csv", text), (choice % 4 + 1).to_string());
    let dtype = ["float32", "int64", "uint8", "float16"][usize::from(choice / 4 % 4)];
    let path = path.to_str().unwrap();
    iterate("CSVIter", &[("data_csv", path), ("data_shape", &width), ("batch_size", "3"), ("dtype", dtype)]);
});
