//! The target of `scripts/fuzz`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tanggul::fuzz::feed(input));
