//! NATS does not check a reply subject, so a member can have the server answer on any subject. Nothing
//! that arrives that way may be acted on.

use serde_json::json;

use super::{each, jobs, on_each_server};
use crate::lab::{jetstream::Worker, until};

#[tokio::test]
async fn answers_that_a_member_aims_at_services_and_at_another_projects_stream_do_no_harm() {
    on_each_server(async |lab| {
        lab.up("").await;
        let (admin, ann) = (lab.admin().await, lab.member("vision", "ann").await);
        let (bob, _) = (lab.member("speech", "bob").await, lab.member("speech", "eve").await);
        lab.ok("subscription create own --creds ann.creds").await;
        lab.ok("subscription create theirs --type job.completed --creds bob.creds").await;
        lab.ok("run --creds bob.creds --name bobs -- true").await;
        let running = lab.submit("--creds ann.creds -- sleep 1000").await;
        // An admin's `release`, whose body is empty, would let this job go.
        let held = lab.submit("--creds eve.creds --gpu 1 -- true").await;
        lab.ok("user revoke eve --project speech").await;
        lab.ok("user add eve --project speech --out eve.creds").await;
        let delivery = Worker::bind(&ann.nats, "vision", "own").await.next().await;
        let mut refusals = admin.listen("*.request.*.refused").await;

        let askers = [
            (delivery.message.reply.as_ref().unwrap().to_string(), "-NAK"),
            (delivery.message.reply.as_ref().unwrap().to_string(), "+WPI"),
            (
                "$JS.API.CONSUMER.MSG.NEXT.ACCELBUS_vision.own".into(),
                r#"{"batch": 50, "no_wait": true}"#,
            ),
            ("$JS.API.CONSUMER.INFO.ACCELBUS_vision.own".into(), ""),
            ("$JS.API.CONSUMER.INFO.ACCELBUS_vision.absent".into(), ""),
            ("$JS.API.STREAM.INFO.ACCELBUS_vision".into(), ""),
            ("$SRV.PING".into(), ""),
        ];
        for target in [
            "accelbus.v1.api.admin.admin.tracker.release",
            "accelbus.v1.api.speech.bob.tracker.submit",
            "accelbus.v1.api.speech.bob.queue.submit",
            "accelbus.v1.internal.tracker.queued",
            "accelbus.v1.internal.tracker.leader",
            "accelbus.v1.host.gpu-1.order",
            "$JS.API.STREAM.PURGE.ACCELBUS_speech",
            "$JS.API.CONSUMER.DELETE.ACCELBUS_speech.theirs",
            "$JS.API.STREAM.DELETE.ACCELBUS_speech",
        ] {
            for (subject, body) in &askers {
                ann.nats
                    .publish_with_reply(subject.clone(), target, body.as_bytes().to_vec().into())
                    .await
                    .unwrap();
            }
        }
        ann.nats.request("$JS.API.STREAM.INFO.ACCELBUS_vision", "".into()).await.unwrap();

        // The confirmation of an acknowledgement is just an empty message, so it is refused as one. JetStream
        // sends it from a thread of its own, so it may come at any point.
        let mut next_refusal_is_of_last = async || loop {
            let refusal = refusals.next().await;
            if !refusal["data"]["error"]["message"].as_str().unwrap().contains("message is empty") {
                assert_eq!(refusal["data"]["request_id"], "last", "{refusal}");
                break;
            }
            assert_eq!(refusal.get("authid"), None);
        };
        // Each of these comes after the echoes in its line, so its refusal would come after theirs.
        bob.enqueue("last", "[]").await.unwrap();
        next_refusal_is_of_last().await;
        bob.nats
            .publish(bob.subject("tracker.submit"), r#"{"request_id": "last"}"#.into())
            .await
            .unwrap();
        next_refusal_is_of_last().await;
        assert_eq!(admin.call("tracker.get", json!({"id": held})).await["waits_for"], "release");
        assert_eq!(each(&jobs(&admin, 0).await, "/user"), json!(["bob", "ann", "eve"]));
        assert_eq!(admin.wait(running, "running").await["state"], "running");
        until("the other project's event is back", async || {
            lab.json("subscription list --creds bob.creds").await[0]["lag"] == 1
        })
        .await;
        assert_eq!(
            Worker::bind(&bob.nats, "speech", "theirs").await.take().await["data"]["name"],
            "bobs"
        );
    })
    .await;
}
