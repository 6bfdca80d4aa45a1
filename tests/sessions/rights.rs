//! Who gets into a job, what is recorded of it, and how many sessions there may be.

use accelbus_protocol::limits::SESSIONS_PER_USER;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use crate::lab::{Lab, is_alive, until};

#[tokio::test]
async fn only_the_owner_and_admins_get_in_each_session_is_audited_and_a_revocation_ends_it() {
    let lab = Lab::with("").await;
    let (_ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    lab.ok("project update vision --share-jobs true").await;
    lab.ok("--creds ann.creds submit --port web -- sleep 1000").await;
    // The server works out from each of these what to listen to under the agents' prefix.
    let mut overheard = Vec::new();
    for pattern in ["session.>", "session.*.*", "*.*.*", "*.gpu-1.>"] {
        overheard.push(bob.nats.subscribe(format!("_INBOX.vision.bob.{pattern}")).await.unwrap());
    }

    let refusal = "Only its owner and admins may enter it";
    lab.cli("--creds bob.creds exec 2 -- touch intruded").await.failed(125, refusal);
    for line in ["attach 2 -- touch intruded", "forward 2 web", "ssh-proxy job-2"] {
        lab.cli(&format!("--creds bob.creds {line}")).await.failed(1, refusal);
    }
    let input = json!({"id": 2, "kind": "input"});
    assert_eq!(bob.refusal("tracker.session.open", input).await["code"], "forbidden");
    assert!(!lab.path("intruded").exists());
    assert_eq!(lab.ok("exec 2 -- echo secret").await, "secret\n");
    let ways_in = ["accelbus exec 2", "accelbus forward 2 web", "ssh job-2"];
    for (user, is_shown) in [("ann", true), ("bob", false)] {
        let page =
            lab.visitor(&format!("--creds {user}.creds")).await.sees("/jobs/2", "Job 2").await;
        assert_eq!(ways_in.map(|line| page.contains(line)), [is_shown; 3], "{user}");
    }

    let mut sessions = Vec::new();
    for way in ["exec", "attach"] {
        let process = lab.spawn(&format!(
            "--creds ann.creds {way} 2 -- sh -c 'echo $$ > {way}; exec sleep 1000'"
        ));
        sessions.push((process, lab.pid_in(way).await));
    }
    let mut forward = lab.spawn("--creds ann.creds forward 2 web");
    forward.says("leads to").await;
    lab.ok("user revoke ann --project vision").await;

    forward.ended().await.failed(1, "revoked");
    for ((process, pid), status) in sessions.into_iter().zip([125, 1]) {
        process.ended().await.failed(status, "revoked");
        until("its command has ended", async || !is_alive(pid)).await;
    }
    let trail = lab.json("audit --action job.entered").await;
    let entry = |it: &Value| json!([it["authid"], it["id"], it["changes"]["session"]["new"]]);
    let expected = [
        ("admin.admin", "exec"),
        ("vision.ann", "exec"),
        ("vision.ann", "attach"),
        ("vision.ann", "forward"),
    ];
    assert_eq!(
        Vec::from_iter(trail.as_array().unwrap().iter().map(entry)),
        expected.map(|(who, how)| json!([who, "2", how]))
    );
    assert!(!trail.to_string().contains("secret"));
    // Its answer comes after all that the server has sent to Bob before.
    bob.call("tracker.get", json!({"id": 2})).await;
    assert!(overheard.iter_mut().all(|subscriber| subscriber.next().now_or_never().is_none()));
}

#[tokio::test]
async fn one_users_sessions_are_bounded_and_leave_room_for_others() {
    let lab = Lab::with("").await;
    let ann = lab.member("vision", "ann").await;
    lab.ok("--creds ann.creds hold").await;
    let request = json!({"id": 2, "kind": "ssh"});
    let ports = vec!["0:80"; SESSIONS_PER_USER].join(" ");
    let forwards = lab.spawn(&format!("--creds ann.creds forward 2 {ports}"));
    until("all listen", async || forwards.printed()[0].lines().count() == SESSIONS_PER_USER).await;

    let refusal = ann.refusal("tracker.session.open", &request).await;

    assert!(
        refusal["code"] == "busy" && refusal["message"].to_string().contains("32 for each user"),
        "{refusal}"
    );
    lab.ok("exec 2 -- true").await;
    forwards.kill().await;
    ann.persist("tracker.session.open", request).await;
}
