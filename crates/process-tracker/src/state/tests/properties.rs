//! Properties, and the progress that one of them reports.

use accelbus_protocol::limits::PROPERTIES_PER_JOB;

use super::*;

fn set(lab: &mut Lab, name: &str, value: Value, if_version: Option<u64>, key: &str) -> Vec<String> {
    let request = json!({"id": 2, "name": name, "value": value, "if_version": if_version});
    let request = serde_json::from_value(request).unwrap();
    lab.apply(PropertyWrite { caller: Caller::admin(), request, request_key: key.into() }.into())
}

#[test]
fn a_repeated_set_makes_one_version_and_of_two_that_compare_one_wins() {
    let mut lab = Lab::with_a_running_job();
    assert_eq!(set(&mut lab, "a", json!(1), Some(0), "first"), ["version 1"]);
    assert_eq!(set(&mut lab, "a", json!(1), Some(0), "first"), ["version 1"]);
    assert_eq!(set(&mut lab, "a", json!(2), Some(0), "second"), ["Conflict"]);
    assert_eq!(set(&mut lab, "a", json!(2), Some(1), "third"), ["version 2"]);
    assert_eq!(set(&mut lab, "b", json!(2), None, "fourth"), ["version 1"]);
}

#[test]
fn properties_are_bounded_in_number_and_in_size_and_replacing_one_frees_its_share() {
    for (value, most) in [(json!(0), PROPERTIES_PER_JOB), (json!("x".repeat(60_000)), 8)] {
        let mut lab = Lab::with_a_running_job();
        for name in 0..most {
            assert_eq!(set(&mut lab, &name.to_string(), value.clone(), None, "a"), ["version 1"]);
        }
        assert_eq!(set(&mut lab, "one more", value.clone(), None, "a"), ["TooLarge"]);
        assert_eq!(set(&mut lab, "0", value, None, "b"), ["version 2"]);
    }
}

#[test]
fn the_pace_is_measured_from_the_first_report_and_anew_when_the_count_starts_over() {
    let mut lab = Lab::with_a_running_job();
    let mut report = |after: u64, done: u64, total: u64| {
        lab.now += Duration::from_secs(after);
        let key = lab.now.to_string();
        set(&mut lab, "progress", json!({"done": done, "total": total}), None, &key);
        let end = lab.job(2).progress.as_ref()?.expected_end;
        Some(end.map(|end| end.duration_since(lab.now).as_secs()))
    };
    assert_eq!(report(100, 50, 100), Some(Some(100)));
    assert_eq!(report(10, 60, 100), Some(Some(40)));
    assert_eq!(report(10, 0, 5), Some(None));
    assert_eq!(report(10, 0, 5), Some(None));
    assert_eq!(report(10, 1, 5), Some(Some(80)));
    assert_eq!(report(1, 6, 5), None);
}
