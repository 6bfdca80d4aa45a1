//! The samples are rows as a release wrote them. They are never edited: a new form gets new samples.

use serde_json::{Value, json, value::RawValue};

use super::*;

#[derive(Deserialize)]
struct Row {
    request_key: String,
    record: Box<RawValue>,
    detail: Option<Box<RawValue>>,
}

fn rows(file: &str) -> Vec<Row> {
    let path = format!("{}/../../tests/data/released/jobs/{file}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read(row: &Row) -> JobRecord {
    let detail = row.detail.as_ref().map_or("", |detail| detail.get());
    read_job(row.record.get(), detail, &row.request_key).unwrap()
}

#[test]
fn a_job_of_release_0_1_is_shown_as_that_release_showed_it() {
    let rows = rows("0.1.0.jsonl");
    assert!(rows.len() > 10);
    for row in rows {
        let mut then: Value = serde_json::from_str(row.record.get()).unwrap();
        if then["needs"] == "abilities" {
            then.as_object_mut().unwrap().remove("needs");
        }

        let job = read(&row);

        // These two are worked out from what that release has stored.
        let mut view = job.view();
        let has_failed = view.outcome.is_some() && then["outcome"] != "succeeded";
        assert_eq!(view.diagnosis.take().is_some(), has_failed);
        assert_eq!(view.source.take().is_some(), job.spec.attachments.script.is_some());
        assert_eq!(json!(view), then);
        assert_eq!(read_job(&write_job(&job).unwrap(), "", "").unwrap(), job);
    }
}

#[test]
fn todays_form_reads_as_the_job_that_it_was_written_from() {
    let (released, today) = (rows("0.1.0.jsonl"), rows("next.jsonl"));
    assert_eq!(released.len(), today.len());
    for (released, today) in released.iter().zip(&today) {
        assert_eq!(read(today), read(released));
    }
}
