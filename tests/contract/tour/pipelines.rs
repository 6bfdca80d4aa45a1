//! What goes through JetStream, and the audit trails.

use serde_json::json;

use super::{Tour, each, jobs::shell};
use crate::{
    contract::published::PUBLISHED,
    lab::jetstream::{Worker, publish},
};

impl Tour {
    pub async fn pipelines(&self) {
        let (member, name) = (&self.member, &self.name);
        let new = json!({"name": name, "types": ["job.completed", "request.refused"], "ack_wait_ms": 60_000});
        let created = member.call("tracker.subscription.create", new).await;
        assert_eq!(created["stream"], format!("ACCELBUS_{name}"));
        let worker = Worker::bind(&member.nats, name, name).await;
        assert_eq!(
            PUBLISHED
                .address("subscription")
                .replace("{project}", name)
                .replace("{subscription}", name),
            format!("$JS.API.CONSUMER.MSG.NEXT.{}.{name}", created["stream"].as_str().unwrap())
        );

        let job = shell("true", json!({"tags": {"stage": "train"}}));
        PUBLISHED.check_request("queue.submit", &job);
        let parent = "00-1234567890abcdef1234567890abcdef-fedcba0987654321-01";
        for (id, body, outcome) in
            [("wrong", json!({"command": []}), "request.refused"), ("right", job, "job.completed")]
        {
            let headers = [("Nats-Msg-Id", id), ("traceparent", parent)];
            publish(&member.nats, member.subject("queue.submit"), &headers, body).await.unwrap();
            let event = worker.take().await;
            PUBLISHED.check_event(&event);
            assert_eq!(
                json!([event["type"], event["data"]["request_id"], event["traceparent"]]),
                json!([format!("accelbus.{outcome}"), id, parent])
            );
        }
        let tagged = member.call("tracker.list", json!({"tags": {"stage": "train"}})).await;
        assert_eq!(each(&tagged["jobs"], "request_id"), json!(["right"]));
        let listed = member.call("tracker.subscription.list", json!({})).await;
        assert_eq!(each(&listed["subscriptions"], "name"), json!([name]));
        member.call("tracker.subscription.delete", json!({"name": name})).await;
        assert!(member.call("inventory.user.renew", json!({})).await["jwt"].is_string());
    }

    pub async fn audit(&self) {
        let (member, name) = (&self.member, &self.name);
        for (service, action) in [
            ("tracker", "subscription.deleted"),
            ("inventory", "project.created"),
            ("web", "webhook.created"),
        ] {
            let page = member
                .call(&format!("{service}.audit"), json!({"project": name, "actions": [action]}))
                .await;
            assert_eq!(each(&page["entries"], "id"), json!([name]), "{action}");
        }
        assert_eq!(
            member.call("renter.audit", json!({"project": name})).await["entries"],
            json!([])
        );
    }
}
