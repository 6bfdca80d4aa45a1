#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    accelbus_diagnosis::checks::logs(bytes);
    accelbus_diagnosis::checks::progress(bytes);
});
