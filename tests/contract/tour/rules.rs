//! What holds for all operations, and the reliable feeds.

use serde_json::{Value, json};

use super::{Tour, jobs::shell};
use crate::contract::published::PUBLISHED;

impl Tour {
    pub async fn refusals(&mut self) {
        let member = &self.member;
        // No request here is carried out: at the latest, its unknown field has it refused.
        let unknown = json!({"no_such_field": 1});
        for operation in &PUBLISHED.operations() {
            assert!(PUBLISHED.as_published(&PUBLISHED.request(operation), &unknown).is_err());
            let error = self.admin.ask(operation, &unknown).await["error"].take();
            assert_eq!(json!([error["code"], error["field"]]), json!(["invalid", "no_such_field"]));
            let is_for_admins = PUBLISHED.operation(operation)["x-admins-only"] == true;
            let code = member.ask(operation, &unknown).await["error"]["code"].take();
            assert_eq!(code, if is_for_admins { "forbidden" } else { "invalid" }, "{operation}");
        }

        let negative = shell("true", json!({"resources": {"cpu": -1}}));
        let error = member.refused("invalid", "tracker.submit", negative).await;
        assert_eq!(error["field"], "resources.cpu");
        let long = shell("true", json!({"name": "n".repeat(300)}));
        assert_eq!(member.refused("too_large", "tracker.submit", long).await["field"], "name");
        member.refused("forbidden", "inventory.host.add", json!({"name": self.name})).await;
        member.refused("not_found", "inventory.project.get", json!({"name": "admin"})).await;
        let foreign = json!({"after": format!("{}.1", "0".repeat(32)), "timeout_ms": 0});
        member.refused("cursor_expired", "tracker.events", foreign).await;

        let empty = json!({"command": [], "request_id": "r", "completion_key": "k"}).to_string();
        member.nats.publish(member.subject("tracker.submit"), empty.into()).await.unwrap();
        let data = self.live.hear("request.refused", &json!(self.name)).await["data"].take();
        assert_eq!(
            json!([data["operation"], data["completion_key"], data["error"]["field"]]),
            json!(["tracker.submit", "k", "command"])
        );
    }

    pub async fn nulls_and_repeats(&mut self) {
        let (member, job) = (&self.member, shell("true", json!({"request_id": "once"})));
        let mut padded = job.clone();
        for field in PUBLISHED.fields("tracker.submit") {
            padded.as_object_mut().unwrap().entry(field).or_insert(Value::Null);
        }
        padded["env"] = json!({"UNSET": null});
        padded["resources"]["hosts"] = Value::Null;

        let first = member.call("tracker.submit", padded).await;

        assert_eq!(member.call("tracker.submit", job).await, first);
        let other = shell("false", json!({"request_id": "once"}));
        member.refused("conflict", "tracker.submit", other).await;
        let done = self.live.hear("job.completed", &first["id"]).await;
        assert_eq!(done["data"]["outcome"], "succeeded");
    }

    /// It has each event that was heard live, if the AsyncAPI file says that it keeps that type.
    pub async fn feed(&self, feed: &str, after: &Value) {
        let mut missing = self.member.seen.borrow().events.clone();
        missing.retain(|it| PUBLISHED.operation(it["type"].as_str().unwrap())["x-feed"] == feed);
        // Only the refusal of a durable submit is stored.
        missing.retain(|it| {
            it["type"] != "accelbus.request.refused" || it["data"]["operation"] == "queue.submit"
        });
        let last_type = &missing.last().unwrap()["type"];
        let request = json!({"after": after, "types": [last_type], "limit": 1});
        assert_eq!(self.member.call(feed, request).await["events"][0]["type"], *last_type);

        let mut request = json!({"after": after, "timeout_ms": 10_000});
        while !missing.is_empty() {
            let mut page = self.member.ask(feed, &request).await;
            assert_eq!(page["timed_out"], false, "{feed} lacks {missing:?}");
            missing.retain(|event| !page["events"].as_array().unwrap().contains(event));
            request["after"] = page["next"].take();
        }
    }
}
