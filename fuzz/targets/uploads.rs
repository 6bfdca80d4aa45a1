#![no_main]

libfuzzer_sys::fuzz_target!(|content: &[u8]| accelbus_files::checks::file_content(content));
