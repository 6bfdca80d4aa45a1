//! The checker can fail: it passes a true story, and catches each way of doctoring it.

use std::{collections::BTreeSet, fs, time::Duration};

use serde_json::json;

use super::{
    check::{
        Breach::{self, *},
        check,
    },
    evidence::{Asked, Completion, Copy, Evidence, Excuse, Line, Restored},
    kind::Kind,
};
use crate::lab::{Lab, Process, Ran, until};

const RECORD: &str = "2 1 start a/0 1000 10 9
3 1 start a/1 400 11 8
4 1 start a/1 400 12 7
2 1 end 0
3 1 end 0
4 1 end 0
5 1 start a/0 1000 13 9
5 1 end 3
5 2 start a/0 1000 14 9
5 2 end 0
6 1 start a/1 1000 15 9";

fn story() -> Evidence {
    let (mut evidence, seconds) = (Evidence::default(), Duration::from_secs);
    let attempt =
        |number, cause| json!({"attempt": number, "host": "a", "end_cause": cause, "message": ""});
    let jobs =
        [(Kind::Quick, 0), (Kind::Part, 1), (Kind::Part, 1), (Kind::Retried, 0), (Kind::Slow, 1)];
    for (id, (kind, card)) in (2..).zip(jobs) {
        let mut job = attempt(if id == 5 { 2 } else { 1 }, if id == 6 { "lost" } else { "exit" });
        (job["id"], job["accelerators"]) = (json!(id), json!([{"host": "a", "index": card}]));
        (job["outcome"], job["exit_code"]) =
            if id == 6 { (json!("lost"), json!(null)) } else { (json!("succeeded"), json!(0)) };
        job["earlier_attempts"] = json!((id == 5).then(|| attempt(1, "exit")).as_slice());
        let event = json!({"id": format!("event {id}"), "source": "first", "data": job});
        evidence.completions.push(serde_json::from_value(event).unwrap());
        evidence.asked.insert(id, Asked { kind, at: seconds(id)..=seconds(id), restored: None });
        evidence.completed_at.insert(id, seconds(id + 2));
    }
    let completions = evidence.completions.clone();
    evidence.copies.push(Copy { reader: "another", is_reliable: true, completions });
    let during = seconds(7)..=seconds(9);
    evidence.excuses.push(Excuse { end_cause: "lost", host: "a".into(), job: None, during });
    evidence.downloads.insert(5, Ok(()));
    evidence.record = RECORD.lines().map(Line::parse).collect();
    evidence
}

fn breaches(evidence: &Evidence) -> Vec<Breach> {
    let all: BTreeSet<_> = check(evidence).into_iter().map(|(breach, _)| breach).collect();
    all.into_iter().collect()
}

fn write(evidence: &mut Evidence, place: usize, line: &str) {
    evidence.record.insert(place, Line::parse(line))
}

/// In every copy.
fn retell(evidence: &mut Evidence, change: fn(&mut Completion)) {
    change(&mut evidence.completions[0]);
    change(&mut evidence.copies[0].completions[0]);
}

fn complete_anew(evidence: &mut Evidence) {
    let again =
        Completion { id: "new".into(), source: "other".into(), ..evidence.completions[0].clone() };
    evidence.completions.insert(0, again);
}

#[test]
fn the_checker_passes_a_true_story_and_catches_each_doctored_one() {
    type Doctor = fn(&mut Evidence);
    let cases: [(&[Breach], Doctor); 26] = [
        (&[], |_| {}),
        (&[NeverCompleted], |it| _ = it.asked.insert(7, it.asked[&2].clone())),
        (&[NeverCompleted], |it| _ = it.copies[0].completions.pop()),
        (&[NeverAsked], |it| _ = it.asked.remove(&2)),
        (&[TwoCompletions], |it| {
            it.copies[0]
                .completions
                .push(Completion { id: "new".into(), ..it.completions[0].clone() })
        }),
        (&[TwoCompletions], |it| retell(it, |event| event.id = "event 3".into())),
        (&[TwoCompletions], complete_anew),
        (&[], |it| {
            complete_anew(it);
            it.asked.get_mut(&2).unwrap().restored = Some(Restored::Rewound)
        }),
        (&[RanTwice], |it| write(it, 6, "2 1 start a/0 1000 20 9")),
        (&[RanTwice, Untrue], |it| write(it, 6, "2 2 start a/0 1000 20 9")),
        (&[RanTwice], |it| it.record[7] = Line::parse("5 1 end 0")),
        (&[CardShared], |it| it.record.swap(3, 6)),
        (&[CardShared], |it| it.record[2] = Line::parse("4 1 start a/1 601 12 7")),
        (&[Untrue], |it| it.record.retain(|line| line.job != 2)),
        (&[Untrue], |it| it.record[3] = Line::parse("2 1 end 1")),
        (&[Untrue], |it| retell(it, |event| event.job.accelerators[0].index = 3)),
        (&[Untrue], |it| retell(it, |event| event.job.last.host = Some("b".into()))),
        (&[Disturbed], |it| it.excuses[0].host = "b".into()),
        (&[Disturbed], |it| it.excuses[0].job = Some(2)),
        (&[Disturbed], |it| it.excuses[0].during = Duration::ZERO..=Duration::from_secs(5)),
        (&[Disturbed], |it| it.asked.get_mut(&6).unwrap().kind = Kind::Leased),
        (&[Left], |it| _ = it.outlived.insert(2)),
        (&[Left], |it| it.leftovers.push("a process".into())),
        (&[ResultLost], |it| write(it, 9, "5 2 missed")),
        (&[ResultLost], |it| it.downloads.clear()),
        (&[ResultLost], |it| _ = it.downloads.insert(5, Err("it differs".into()))),
    ];
    for (number, (expected, doctor)) in cases.into_iter().enumerate() {
        let mut evidence = story();
        doctor(&mut evidence);
        assert_eq!(breaches(&evidence), expected, "case {number}");
    }
}

#[tokio::test]
async fn a_job_notices_what_an_earlier_run_left_on_its_card() {
    let lab = Lab::on_sqlite();
    lab.write("job.sh", include_str!("job.sh"));
    fs::create_dir_all(lab.path("locks/a")).unwrap();
    let job = |id: &str, attempt: &str, kind, cards: &str| {
        let mut job = lab.program("sh");
        job.args(["job.sh", kind, "1000"]).env("ACCELBUS_ACCELERATORS_JSON", r#"[{"host":"a"}]"#);
        job.envs([
            ("ACCELBUS_JOB_ID", id),
            ("ACCELBUS_ATTEMPT", attempt),
            ("CUDA_VISIBLE_DEVICES", cards),
        ]);
        job
    };
    Process::spawn(job("2", "1", "Family", "0"), &lab.path("")).ended().await.succeeded();
    until("its child runs", async || !lab.processes_named("sleep").is_empty()).await;

    Ran::of(job("3", "1", "Quick", "1,GPU-a-0")).await.succeeded();
    Ran::of(job("2", "2", "Quick", "1")).await.succeeded();

    let record = lab.lines("record").iter().map(|line| Line::parse(line)).collect();
    let mut found = check(&Evidence { record, ..Default::default() });
    found.retain(|(breach, _)| *breach != NeverAsked);
    let expected = [
        (CardShared, "attempt 1 of job 3 met a/0"),
        (RanTwice, "attempt 2 of job 2 ran beside another"),
    ];
    assert_eq!(found, expected.map(|(breach, detail)| (breach, detail.to_owned())));
}
