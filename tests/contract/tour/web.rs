//! Links and webhooks, and what else the dashboard asks for.

use serde_json::json;

use super::{Tour, each};

impl Tour {
    pub async fn web(&self) {
        let (admin, member, name) = (&self.admin, &self.member, &self.name);
        let link = member.call("web.link", json!({"request_id": name})).await;
        assert_eq!(member.call("web.link", json!({"request_id": name})).await, link);
        assert_ne!(member.call("web.link", json!({})).await["url"], link["url"]);

        // Nothing can listen on port 0, so wherever `web` runs, it reaches no server.
        let new = json!({"name": name, "project": name, "url": "http://127.0.0.1:0/path", "format": "slack",
            "types": ["job.completed", "accelbus.user.updated"], "request_id": name});
        let created = admin.call("web.webhook.create", new.clone()).await;
        assert_eq!(admin.call("web.webhook.create", new).await["secret"], created["secret"]);
        let listed = member.call("web.webhook.list", json!({})).await;
        assert_eq!(each(&listed["webhooks"], "origin"), json!(["http://127.0.0.1:0"]));
        assert_eq!(admin.call("web.webhook.test", json!({"name": name})).await["delivered"], false);
        let moved = json!({"name": name, "url": "https://127.0.0.1:0", "skip": true});
        assert_eq!(admin.call("web.webhook.update", moved).await["origin"], "https://127.0.0.1:0");
        assert_eq!(admin.call("web.webhook.delete", json!({"name": name})).await["delivered"], 0);

        assert!(member.call("mapper.load", json!({"limit": 1})).await["hosts"].is_array());
        let nowhere = json!({"command": ["true"], "resources": {"labels": {name: "nowhere"}}});
        let id = member.call("tracker.submit", nowhere).await["id"].take();
        crate::lab::until("the mapper knows the job", async || {
            member.ask("mapper.queue", &json!({})).await["count"] == 1
        })
        .await;
        let queue = member.call("mapper.queue", json!({})).await;
        assert_eq!(
            [each(&queue["entries"], "id"), each(&queue["entries"], "cause")],
            [json!([id]), json!(["never_fits"])]
        );
        assert_eq!(
            each(&member.call("tracker.list", json!({"ids": [id]})).await["jobs"], "id"),
            json!([id])
        );
        member.call("tracker.cancel", json!({"id": id})).await;
    }
}
