//! The tracker's operations and events. The jobs reserve no cores, so that those of others do not
//! keep them waiting, and they need only `sh` and its usual company.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Caller, Tour, each};
use crate::lab::until;

/// A gzipped tar with the file `greeting`, which says "hello", and its SHA-256.
const ARCHIVE: &str = "H4sIAAAAAAACA0svSk0tycxLZ6AhMAACMxMTMA0E6DRIFokNEjc3MTdgUDBgoAMoLS5JLAJayTAyQUZqTk4+F8MoGAWjYBSMghEGAAt9WNcACAAA";
const DIGEST: &str = "c1b893bc18217a7114ba62e6e73c569325699461f96d6cceefbf0fa924cfe74d";

/// A submit of `sh -c SCRIPT`, with `more` fields.
pub fn shell(script: &str, more: Value) -> Value {
    let mut job = json!({"command": ["sh", "-c", script], "cwd": "/", "resources": {"cpu": 0}});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

/// Uploads the archive, and gives its digest.
pub async fn upload(caller: &Caller) -> &'static str {
    let size = BASE64_STANDARD.decode(ARCHIVE).unwrap().len();
    let part = json!({"digest": DIGEST, "size": size, "offset": 0, "data": ARCHIVE});
    let uploaded = caller.call("tracker.upload", part).await;
    assert_eq!(uploaded, json!({"next_offset": size, "complete": true}));
    DIGEST
}

impl Tour {
    async fn submit(&self, script: &str, more: Value) -> Value {
        self.member.call("tracker.submit", shell(script, more)).await["id"].take()
    }

    async fn output(&self, id: &Value) -> Vec<u8> {
        let request = json!({"id": id, "stream": "stdout", "offset": 0, "timeout_ms": 60_000});
        let chunk = self.member.call("tracker.logs", request).await;
        let position = json!({"id": id, "stdout": chunk["next_offset"], "stderr": 0, "done": true});
        self.member.call("tracker.logs.acknowledge", position).await;
        BASE64_STANDARD.decode(chunk["data"].as_str().unwrap()).unwrap()
    }

    /// A job holds the card until it is cancelled, and others wait for its end.
    pub async fn a_jobs_life(&mut self, card: &Value) {
        let wanted = json!({"device_type": "FPGA", "acc_capability": self.name, "count": 1});
        let more = json!({
            "name": "holder", "env": {"WORD": "begun"}, "completion_key": "key", "priority": 100,
            "resources": {"cpu": 0, "accelerators": [wanted]}, "time_limit_ms": 600_000,
            "queue_timeout_ms": 600_000, "grace_ms": 1000, "lost_after_ms": 600_000,
        });
        let id = &self.submit("echo $WORD; exec sleep 600", more).await;
        let job = self.member.wait(id, "running").await;
        assert_eq!(job["state"], "running", "{job}");
        assert_eq!(each(&job["accelerators"], "uuid"), json!([card]));
        assert_eq!(self.output(id).await, b"begun\n");
        self.places(&job, card).await;
        self.properties(id).await;

        let next = &self.submit("true", json!({"after_any": [id]})).await;
        let explain = json!({"id": next});
        until("the mapper knows the job", async || {
            self.member.ask("mapper.explain", &explain).await["cause"] == "dependencies"
        })
        .await;
        let why = self.member.call("mapper.explain", explain).await;
        assert!(why["reasons"][0].as_str().unwrap().contains(&id.to_string()), "{why}");
        let array = &self.arrays_behind(id).await;

        let (member, live) = (&self.member, &mut self.live);
        let update = json!({"id": id, "changes": {"time_limit_ms": null, "priority": 7}});
        let job = member.call("tracker.update", update).await;
        assert_eq!(json!([job["time_limit_ms"], job["priority"]]), json!([null, 7]));
        let query =
            json!({"unfinished": true, "without_arrays": true, "sort_dir": "desc", "limit": 1});
        let page = member.call("tracker.list", query).await;
        assert_eq!((each(&page["jobs"], "id"), &page["next_marker"]), (json!([next]), next));

        let signal = json!({"id": id, "signal": "CONT", "request_id": "once"});
        assert_eq!(member.call("tracker.signal", signal).await["state"], "running");
        assert_eq!(member.call("tracker.requeue", json!({"id": next})).await["state"], "queued");
        let queued = member.call("tracker.array.queued", json!({"id": array})).await;
        assert!(queued["runs"][0][1].is_u64(), "{queued}");

        assert_eq!(member.call("tracker.cancel", json!({"id": id})).await["state"], "stopping");
        let waited = member.call("tracker.wait_many", json!({"ids": [id, next]})).await;
        assert_eq!(waited["outcomes"], json!({"cancelled": 1, "succeeded": 1}));
        for what in ["queued", "assigned", "running", "stopping"] {
            assert_eq!(live.hear(&format!("job.{what}"), id).await["data"]["state"], what);
        }
        assert_eq!(live.hear("job.updated", id).await["data"]["priority"], 7);
        assert_eq!(live.hear("job.ready", next).await["data"]["waits_for"], Value::Null);
        let mut job = member.call("tracker.get", json!({"id": id})).await;
        // The whole project receives an event, so it lacks the job's own words.
        assert_eq!(std::mem::replace(&mut job["progress"]["text"], json!("")), "epoch 1");
        assert_eq!(live.hear("job.completed", id).await["data"], job);
        assert_eq!(job["completion_key"], "key");

        let waited = member.call("tracker.array.wait", json!({"id": array})).await;
        assert_eq!(waited["array"]["outcomes"], json!({"succeeded": 1, "failed": 1}));
        assert_eq!(live.hear("array.completed", array).await["data"], waited["array"]);

        let groups =
            member.call("tracker.array.failures", json!({"id": array})).await["groups"].take();
        assert_eq!(json!([groups[0]["count"], groups[0]["diagnosis"]["code"]]), json!([1, "exit"]));
        let source = member.call("tracker.source", json!({"id": id})).await;
        assert_eq!(source["script"], Value::Null);
        let history = member.call("tracker.usage.history", json!({"id": id})).await;
        assert!(history["attempts"].is_array(), "{history}");
        assert_eq!(
            member.call("tracker.logs.order", json!({"id": id})).await["marks"][0],
            json!([0, 0])
        );
        let with = json!({"changes": {"command": ["true"]}});
        let of_array = member
            .call("tracker.array.rerun", json!({"id": array, "failed": true, "with": with}))
            .await;
        let single = member
            .call("tracker.rerun", json!({"id": next, "with": {"changes": {"after_any": null}}}))
            .await;
        let waited =
            member.call("tracker.wait_many", json!({"ids": [of_array["id"], single["id"]]})).await;
        assert_eq!(waited["outcomes"], json!({"succeeded": 2}));
        for what in ["array.queued", "array.updated", "array.ready"] {
            assert_eq!(live.hear(what, array).await["data"]["count"], 2);
        }
    }

    async fn places(&self, job: &Value, card: &Value) {
        let held = self.member.call("tracker.holder.list", json!({"accelerators": [card]})).await;
        assert_eq!(each(&held["holders"], "job"), json!([job["id"]]));
        let page = self.member.call("tracker.availability.list", json!({"limit": 1000})).await;
        let host = page["hosts"].as_array().unwrap().iter().find(|it| it["host"] == job["host"]);
        assert_eq!(host.unwrap()["online"], true);
    }

    async fn properties(&self, id: &Value) {
        let (member, value) = (&self.member, json!({"done": 1, "total": 4, "text": "epoch 1"}));
        let get = json!({"id": id, "name": "progress", "after_version": 0, "timeout_ms": 0});
        let never = member.call("tracker.property.get", get.clone()).await;
        assert_eq!(json!([never["version"], never["timed_out"]]), json!([0, true]));

        let set = json!({"id": id, "name": "progress", "value": value, "if_version": 0});
        let property = member.call("tracker.property.set", set.clone()).await;
        assert_eq!(property, json!({"name": "progress", "value": value, "version": 1}));
        member.refused("conflict", "tracker.property.set", set).await;
        assert_eq!(member.call("tracker.property.get", get).await["value"], value);
        let all = member.call("tracker.property.list", json!({"id": id})).await;
        assert_eq!(all["properties"], json!([property]));
    }

    /// Of two arrays that wait for job `id`, it cancels one and gives the other.
    async fn arrays_behind(&self, id: &Value) -> Value {
        let (member, more) = (&self.member, json!({"array": "0-1%1", "after_any": [id]}));
        let kept = self.submit("exit $ACCELBUS_ARRAY_INDEX", more).await;
        let doomed = self.submit("true", json!({"array": "3", "after": [id]})).await;
        let page = member.call("tracker.array.list", json!({"unfinished": true})).await;
        assert_eq!(each(&page["arrays"], "id"), json!([kept, doomed]));

        let update = json!({"id": kept, "changes": {"priority": 9}});
        let updated = member.call("tracker.array.update", update).await;
        assert_eq!(updated["each_job"]["priority"], 9);
        assert_eq!(member.call("tracker.array.get", json!({"id": kept})).await, updated);
        member.call("tracker.array.cancel", json!({"id": doomed})).await;
        assert_eq!(member.wait(&doomed, "completed").await["outcome"], "cancelled");
        kept
    }

    pub async fn files(&self) {
        let upload = upload(&self.member).await;
        let script = r#"cat greeting; cp greeting "$ACCELBUS_OUTPUT""#;
        let id = &self.submit(script, json!({"upload": upload, "cwd": null})).await;
        let job = self.member.wait(id, "completed").await;
        assert_eq!(job["outcome"], "succeeded", "{job}");
        assert_eq!(self.output(id).await, b"hello\n");

        let part = self.member.call("tracker.download", json!({"id": id})).await;
        let data = BASE64_STANDARD.decode(part["data"].as_str().unwrap()).unwrap();
        assert!(data.starts_with(&[0x1f, 0x8b]) && part["next_offset"] == data.len(), "{part}");

        self.member.call("tracker.upload.open", json!({})).await;
        self.member.call("tracker.download.open", json!({"id": id})).await;
        self.member.call("tracker.storage", json!({})).await;
        let listed = self.member.call("tracker.results.list", json!({"ids": [id]})).await;
        assert_eq!(listed["results"][0]["copies"][0]["bytes"], 6, "{listed}");
        let files = self.member.call("tracker.results.files", json!({"id": id})).await;
        assert_eq!([&files["count"], &files["first"][0]["bytes"]], [1, 6], "{files}");
        self.member.call("tracker.clean", json!({"id": id})).await;
        self.member.refused("not_found", "tracker.download", json!({"id": id})).await;
    }

    pub async fn retries(&mut self) {
        let id = &self.submit("[ $ACCELBUS_ATTEMPT = 2 ]", json!({"retries": 1})).await;
        let job = self.member.wait(id, "completed").await;
        assert_eq!(job["outcome"], "succeeded", "{job}");
        assert_eq!(each(&job["earlier_attempts"], "end_cause"), json!(["exit"]));
        assert_eq!(self.live.hear("job.requeued", id).await["data"]["attempt"], 2);

        let id = &self.submit("", json!({"command": ["no-such-program"]})).await;
        assert_eq!(self.member.wait(id, "completed").await["start_error"], "program_not_found");
        self.live.hear("job.completed", id).await;
    }

    /// Only if no job is held, since that would be someone else's.
    pub async fn release(&self) {
        let mut query = json!({"state": "queued", "limit": 1000});
        loop {
            let mut page = self.admin.ask("tracker.list", &query).await;
            if page["jobs"].as_array().unwrap().iter().any(|job| job["waits_for"] == "release") {
                return self.admin.seen.borrow_mut().left_out.push("tracker.release");
            }
            query["marker"] = page["next_marker"].take();
            if query["marker"].is_null() {
                break;
            }
        }
        assert_eq!(self.admin.call("tracker.release", json!({})).await, json!({"count": 0}));
    }
}
