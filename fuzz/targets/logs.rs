#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    accelbus_diagnosis::checks::logs(bytes);
    // A job's progress is its own text too. Its numbers must be fit for JSON.
    let text = Some(String::from_utf8_lossy(bytes).into());
    let steps = accelbus_protocol::job::Steps { done: 0, total: 1, text };
    assert!(steps.numbers().iter().all(|(name, value)| value.is_finite() && !name.is_empty()));
});
