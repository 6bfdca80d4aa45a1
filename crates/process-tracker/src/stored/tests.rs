//! The samples are rows as a release wrote them. They are never edited: a new form gets new samples.

use serde_json::{Value, json};

use super::*;

fn rows(file: &str) -> Vec<Value> {
    let path = format!("{}/../../tests/data/released/jobs/{file}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read(row: &Value) -> JobRecord {
    let detail = row.get("detail").map(Value::to_string).unwrap_or_default();
    read_job(&row["record"].to_string(), &detail, row["request_key"].as_str().unwrap()).unwrap()
}

#[test]
fn a_job_of_release_0_1_is_shown_as_that_release_showed_it() {
    let rows = rows("0.1.0.jsonl");
    assert!(rows.len() > 10);
    for row in rows {
        let mut then = row["record"].clone();
        if then["needs"] == "abilities" {
            then.as_object_mut().unwrap().remove("needs");
        }

        let job = read(&row);

        assert_eq!(json!(job.view()), then);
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

#[test]
fn temporary_make() {
    let lines: String = rows("0.1.0.jsonl")
        .iter()
        .map(|row| {
            format!(
                "{{\"request_key\":{},\"record\":{}}}\n",
                row["request_key"],
                write_job(&read(row)).unwrap()
            )
        })
        .collect();
    std::fs::write("/work/wt-a/tests/data/released/jobs/next.jsonl", lines).unwrap();
}
