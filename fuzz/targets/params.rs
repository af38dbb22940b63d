//! A `.params`, `.npy` or `.npz` file. Whatever is loaded from it must survive being saved again.
#![no_main]

use mxide_runtime::Array;
use mxide_runtime::params_file::{Semantics, array_from_bytes, from_bytes, write_array};

/// A few bytes can be a sparse array of any number of empty rows, which would take long to write.
const MOST_ROWS: usize = 1 << 16;

fn saved(array: Option<&Array>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_array(&mut bytes, array, true).unwrap();
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok((arrays, _)) = from_bytes(input, Semantics::Either) else { return };
    for array in arrays.iter().flatten().filter(|array| array.shape().first() <= Some(&MOST_ROWS)) {
        let bytes = saved(Some(array));
        assert_eq!(saved(array_from_bytes(&bytes, Semantics::Either).unwrap().as_ref()), bytes);
    }
});
