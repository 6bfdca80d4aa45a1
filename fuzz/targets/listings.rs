#![no_main]

libfuzzer_sys::fuzz_target!(|json: &[u8]| accelbus_files::checks::listing(json));
