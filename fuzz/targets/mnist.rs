//! A byte with the length of the file of labels, that file, and then the file of images.
#![no_main]

use mxide_fuzz::{file, iterate};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [len, both @ ..] = input else { return };
    let Some((labels, images)) = both.split_at_checked(usize::from(*len)) else { return };
    let paths = [file("labels", labels), file("images", images)];
    let [label, image] = paths.each_ref().map(|path| path.to_str().unwrap());
    iterate("MNISTIter", &[("label", label), ("image", image), ("batch_size", "2"), ("silent", "1")]);
});
