//! Sessions, by the subjects and frames that the manual gives.

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::timeout;

use super::{Tour, jobs::shell};
use crate::lab::DEADLINE;

/// A frame of a stream, which gives a megabyte of credit.
fn stream_frame(offset: u64, data: &[u8]) -> Vec<u8> {
    [b"D", &offset.to_be_bytes()[..], &(1_u64 << 20).to_be_bytes(), data].concat()
}

impl Tour {
    pub async fn sessions(&self) {
        let (member, name) = (&self.member, &self.name);
        let more = json!({"stdin": "data", "has_reader": true, "ports": ["web"]});
        let job = shell(r#"test "$(cat)" = hello && test $ACCELBUS_PORT_WEB -gt 1024"#, more);
        let id = member.call("tracker.submit", job).await["id"].take();
        member.wait(&id, "running").await;
        member.call("tracker.session.attach", json!({"id": id})).await;
        member
            .refused(
                "invalid",
                "tracker.session.open",
                json!({"id": id, "kind": "forward", "port": "other"}),
            )
            .await;

        let request = json!({"id": id, "kind": "input"});
        let session = member.call("tracker.session.open", request.clone()).await["session"].take();
        let (host, stream) =
            (session["host"].as_str().unwrap(), session["stream"].as_str().unwrap());
        let end = format!("{name}.{name}.session.{host}.{}", stream.replace('-', ""));
        let mut incoming = member.nats.subscribe(format!("_INBOX.{end}")).await.unwrap();
        let send = async |frame: Vec<u8>| {
            member.nats.publish(format!("accelbus.v1.api.{end}"), frame.into()).await.unwrap()
        };
        send(stream_frame(0, b"")).await;
        let first_data = loop {
            let frame = timeout(DEADLINE, incoming.next()).await.unwrap().unwrap().payload;
            if frame.len() > 17 {
                break frame.slice(17..);
            }
            send(stream_frame(0, b"")).await;
        };
        assert_eq!(first_data, &b"T\0\0\0\x08\0\0\0\0\0\0\0\0"[..]);
        send(stream_frame(0, b"D\0\0\0\x05helloE\0\0\0\0")).await;

        assert_eq!(member.wait(&id, "completed").await["outcome"], "succeeded");
        member.refused("conflict", "tracker.session.open", request).await;
    }
}
