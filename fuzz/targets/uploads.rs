#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| accelbus_archive::checks::file_content(content));
