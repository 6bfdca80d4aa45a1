//! What `download` gives, and where it puts that.

use std::fs;

use accelbus_bus::user::Client;
use accelbus_protocol::job::JobId;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    accounts::open_lab,
    lab::{Lab, Process},
    tracker::files::{is_copied, shell},
};

#[tokio::test]
async fn a_download_lists_and_fetches_chosen_paths_and_names_an_arrays_folders_by_index() {
    let lab = Lab::with("").await;
    let id = lab.produce("", "mkdir deep; echo 0.9 > score; touch a.pt deep/b.pt deep/log 7").await;

    let listed = lab.json(&format!("download {id} --list")).await[0]["files"].take();
    let paths: Vec<_> = listed.as_array().unwrap().iter().map(|file| &file["path"]).collect();
    assert_eq!(paths, ["7", "a.pt", "deep/b.pt", "deep/log", "score"]);
    for (chosen, expected) in [
        ("score", "score"),
        ("deep/", "deep/b.pt deep/log"),
        ("'*.pt' --path 7", "7 a.pt deep/b.pt"),
    ] {
        lab.ok(&format!("download {id} {chosen} --out chosen")).await;
        assert_eq!(lab.files_in("chosen").await, expected);
        fs::remove_dir_all(lab.path("chosen")).unwrap();
    }
    lab.cli(&format!("download {id} scroe")).await.failed(1, "scroe");
    lab.cli(&format!("download {id} b.pt")).await.failed(1, "did you mean `deep/b.pt`?");

    let array = lab
        .submit("--array 10-11 -- sh -c 'touch $ACCELBUS_OUTPUT/of-$ACCELBUS_ARRAY_INDEX'")
        .await;
    let jobs = format!("{array}-{}", array + 1);
    lab.ok(&format!("wait {jobs}")).await;
    lab.ok(&format!("download {jobs}")).await;
    assert_eq!(lab.files_in(&format!("array-{array}")).await, "10/of-10 11/of-11");
}

#[tokio::test]
async fn a_job_with_unreadable_results_fails_and_names_them_and_all_else_is_fetched_as_root() {
    let lab = open_lab();
    lab.up("--without agent").await;
    let mut agent = lab.command("agent --outputs outputs");
    agent.env("ACCELBUS_RUN_AS", "nobody");
    Process::spawn(agent, &lab.path("")).says("ready").await;
    let script = "cd $ACCELBUS_OUTPUT; mkdir locked; echo 1 | tee locked/a before sealed zebra; chmod 0 locked sealed";
    let id = lab.submit(&format!("--cwd / -- sh -ec '{script}'")).await;
    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!(job["end_cause"], "results_lost");
    assert!(
        ["`locked`", "`sealed`"].iter().all(|name| job["message"].as_str().unwrap().contains(name)),
        "{job:#}"
    );

    let ran = lab.cli(&format!("download {id} --out result")).await;

    ran.failed(1, "missing locked").failed(1, "missing sealed");
    assert_eq!(lab.files_in("result").await, "before zebra");
}

#[tokio::test]
async fn a_damaged_block_in_the_store_is_fetched_from_the_host_or_is_named() {
    let lab = Lab::with("").await;
    let id = lab.produce_model("", "3M").await;
    is_copied(&lab.admin().await, id).await;
    let damage = "for block in $(find state/tracker/files -type f -size +1000k); do
        printf damaged | dd of=$block bs=1 seek=999 conv=notrunc status=none; done";
    shell(&lab, damage).await;

    lab.assert_has_model(id).await;

    fs::remove_dir_all(lab.path(&format!("state/agents/_outputs/{id}"))).unwrap();
    lab.cli(&format!("download {id} --out result")).await.failed(1, "missing model");
    assert!(!lab.path("result/model").exists());
}

#[tokio::test]
async fn a_plain_nats_client_gets_results_of_any_size_as_a_gzipped_tar() {
    let lab = Lab::with("--keep-files 0").await;
    let (id, admin) = (lab.produce_model("", "5M").await, lab.admin().await);

    let (mut archive, mut request) = (Vec::new(), json!({"id": id}));
    loop {
        let mut part = admin.call("tracker.download", request.clone()).await;
        archive.extend(BASE64_STANDARD.decode(part["data"].as_str().unwrap()).unwrap());
        if part["ended"] == true {
            break;
        }
        (request["offset"], request["transfer"]) =
            (part["next_offset"].take(), part["transfer"].take());
    }

    lab.write("result.tgz", archive);
    shell(&lab, "tar -xzf result.tgz").await;
    lab.assert_is_model("model", id);
}

#[tokio::test]
async fn the_rust_client_uploads_a_folder_and_downloads() {
    let lab = Lab::with("").await;
    lab.write("project/input", "from the upload\n");
    let client = Client::connect(&lab.path("state/admin.creds"), Some(&lab.url())).await.unwrap();
    let admin = lab.admin().await;

    let upload = client.upload(lab.path("project")).await.unwrap();
    let id = admin.submit(json!({"command": ["cp", "input", "copy"], "upload": upload})).await;
    admin.wait(id, "completed").await;
    let fetched = client.download(JobId::try_from(id).unwrap(), lab.path("result")).await.unwrap();

    assert_eq!(fetched.files, 1);
    assert_eq!(lab.lines("result/_workdir/copy"), ["from the upload"]);
}
