#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accelbus_agent::discovery::checks::discovery(bytes));
