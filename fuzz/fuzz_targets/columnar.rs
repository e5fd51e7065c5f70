#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| moulin_fuzz::columnar(input));
