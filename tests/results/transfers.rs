//! Only what has changed travels, and a transfer that breaks off goes on where it stopped.

use serde_json::json;

use crate::{
    lab::{Lab, Process, Relay},
    tracker::files::shell,
};

const MIB: u64 = 1 << 20;

fn spawn_through(lab: &Lab, wire: &Relay, line: &str) -> Process {
    let mut command = lab.command(line);
    command.env("NATS_URL", &wire.url);
    Process::spawn(command, &lab.path(""))
}

#[tokio::test]
async fn a_second_upload_sends_only_what_changed_and_another_user_must_send_it_all() {
    let lab = Lab::with("").await;
    let ann = lab.member("admin", "ann").await;
    shell(&lab, "mkdir project; head -c 20M /dev/urandom > project/data; echo 1 > project/code")
        .await;
    let wire = Relay::to(lab.port).await;
    let upload = async |flags: &str| {
        let before = wire.carried();
        let digest = spawn_through(&lab, &wire, &format!("upload project {flags}"))
            .ended()
            .await
            .succeeded();
        (digest.trim().to_owned(), (wire.carried() - before) / MIB)
    };
    let (first, sent) = upload("").await;
    assert_eq!(sent, 20);

    lab.write("project/code", "2\n");
    let (second, sent) = upload("").await;

    assert!(sent == 0 && second != first, "{sent} MiB");
    assert_eq!(
        ann.refusal("tracker.submit", json!({"command": ["true"], "upload": second})).await["code"],
        "not_found"
    );
    assert_eq!(upload("--creds ann.creds").await.1, 20);
}

#[tokio::test]
async fn an_upload_and_a_download_each_outlast_a_crash_of_the_broker() {
    let lab = Lab::new();
    let (mut up, wire) = (lab.up("--keep-files 0").await, Relay::to(lab.port).await);
    let id = lab.produce_model("", "100M").await;

    for line in [format!("download {id} --out result"), "upload result".into()] {
        let before = wire.carried();
        wire.cut_after(70 * MIB);
        let transfer = spawn_through(&lab, &wire, &line);
        wire.is_cut().await;
        up.kill().await;
        wire.set_cut(false);
        up = lab.up("").await;

        transfer.ended().await.succeeded();
        let moved = (wire.carried() - before) / MIB;
        assert!((100..140).contains(&moved), "`{line}` moved {moved} MiB");
    }
    lab.assert_is_model("result/model", id);
}

#[tokio::test]
async fn a_download_that_was_killed_leaves_no_part_of_a_file_under_its_name_and_is_resumed() {
    let lab = Lab::with("").await;
    let (id, wire) = (lab.produce_model("", "100M").await, Relay::to(lab.port).await);
    let line = format!("download {id} --out result");
    wire.cut_after(70 * MIB);
    let first = spawn_through(&lab, &wire, &line);
    wire.is_cut().await;

    first.kill().await;
    wire.set_cut(false);
    assert!(!lab.path("result/model").exists());
    spawn_through(&lab, &wire, &line).ended().await.succeeded();

    assert!(wire.carried() < 140 * MIB, "{} bytes", wire.carried());
    assert_eq!(lab.files_in("result").await, "model");
    lab.assert_is_model("result/model", id);
}
