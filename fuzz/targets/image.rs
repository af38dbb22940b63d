//! An image file, for the decoders and for what is done with their samples.
#![no_main]

use mxide_ops_image::decode::{Turn, decode, size};

/// A few bytes of JPEG can be a blank image that takes seconds to decode.
const MOST_PIXELS: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok([height, width]) = size(input, Turn::Always) else { return };
    if height * width <= MOST_PIXELS
        && let Ok(image) = decode(input, [1, 3, 4][input.len() % 3], Turn::Always)
    {
        assert_eq!(image.size, [height, width]);
    }
});
