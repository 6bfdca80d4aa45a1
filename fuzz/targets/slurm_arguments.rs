#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| accelbus_slurm::checks::arguments(text));
