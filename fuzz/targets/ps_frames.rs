//! All that a peer sends on one connection of ps-lite's protocol.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = mxide_kvstore::read_stream(input);
});
