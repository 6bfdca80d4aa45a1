use super::*;

fn shapes(lab: &Lab) -> usize {
    let all = lab.tracker.jobs.values().map(|kept| std::ptr::from_ref(kept.shape()));
    all.collect::<BTreeSet<_>>().len()
}

#[test]
fn the_jobs_of_two_scripts_share_two_records_and_each_reads_as_it_was_stored() {
    let mut lab = Lab::new();
    for number in 0..40 {
        lab.now += Duration::from_secs(1);
        let own = format!("run-{number}");
        lab.submit(json!({
            "name": own,
            "cwd": format!("/runs/{own}"),
            "request_id": own,
            "completion_key": own,
            "env": {"RUN": own},
            "resources": {"gpu_count": 1 + number % 2},
        }));
    }
    assert_eq!((lab.stored.len(), shapes(&lab)), (40, 2));
    for (id, stored) in &lab.stored {
        assert_eq!(&*lab.tracker.jobs[id], stored);
    }
}

#[test]
fn a_change_to_a_queued_job_leaves_those_like_it_as_they_were() {
    let mut lab = Lab::new();
    for name in ["a", "b", "c"] {
        lab.submit(json!({"name": name, "resources": {"gpu": "1"}}));
    }
    let [a, b, c] = [2, 3, 4].map(|id| attempt(id, 1).job);
    lab.tracker.amend(a, |record| record.detail.keep_cwd ^= true);
    assert_eq!(lab.assign(attempt(3, 1), &[0]), ["3 assigned", "start 3.1"]);

    let seen = |id| {
        let JobRecord { job, detail, .. } = &*lab.tracker.jobs[&id];
        (job.name.as_deref(), job.state, detail.keep_cwd != lab.stored[&c].detail.keep_cwd)
    };
    assert_eq!(seen(a), (Some("a"), State::Queued, true));
    assert_eq!(seen(b), (Some("b"), State::Assigned, false));
    assert_eq!(seen(c), (Some("c"), State::Queued, false));
}
