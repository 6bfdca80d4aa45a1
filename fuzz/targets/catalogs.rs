#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accelbus_prices::checks::catalogs(bytes));
