//! Uploads and outputs.

use std::{fs, os::unix::fs::PermissionsExt};

use accelbus_protocol::digest::Digest;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::lab::{Client, Lab, Process, Ran, UNTIL_GO, until};

pub async fn shell(lab: &Lab, script: &str) -> String {
    let mut shell = lab.program("sh");
    shell.args(["-ec", script]);
    Ran::of(shell).await.succeeded()
}

/// Where the job's results are, the best copy first. The file store is `store`.
pub async fn copies(client: &Client, id: u64) -> Vec<String> {
    let page = client.persist("tracker.results.list", json!({"ids": [id]})).await;
    let all = page["results"][0]["copies"].as_array().into_iter().flatten();
    let whole = all.filter(|copy| copy["whole"] == true);
    whole.map(|copy| copy["host"].as_str().unwrap_or("store").into()).collect()
}

/// Waits until the file store has a whole copy of the job's results.
pub async fn is_copied(client: &Client, id: u64) {
    until("the results are copied", async || copies(client, id).await.contains(&"store".into()))
        .await
}

#[tokio::test]
async fn a_folder_is_sent_once_and_each_job_starts_in_a_copy_of_its_own_on_any_host() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2 --simulate-gpus T4:2").await;
    lab.write("project/.gitignore", "*.pt\n");
    lab.write("project/weights.pt", "");
    lab.write(
        "project/src/run.sh",
        "ls -A . src | xargs; cksum < big; echo mine >> note; cat note",
    );
    shell(&lab, "head -c 1500000 /dev/urandom > project/big").await;
    let submit = "submit --cwd project --upload --gpu 1 --array 1-3 -- sh src/run.sh";

    lab.cli(submit).await.failed(0, "uploaded 1.");
    assert_eq!(
        lab.cli(submit).await.stderr,
        "the upload leaves out what Git ignores: weights.pt\n"
    );

    lab.ok("wait 2-7").await;
    let expected = format!(
        ".: .gitignore big src src: run.sh\n{}mine\n",
        shell(&lab, "cksum < project/big").await
    );
    for id in 2..8 {
        assert_eq!(lab.ok(&format!("logs {id}")).await, expected);
    }
    let left = "cd state/agents; ls gpu-2/uploads | wc -l; find _outputs/7* -type f";
    assert_eq!(shell(&lab, left).await, "1\n_outputs/7.work/note\n");
    assert!(!lab.path("project/note").exists());
}

#[tokio::test]
async fn an_upload_leaves_out_the_deployment_and_one_that_is_too_large_names_its_largest_file() {
    let lab = Lab::with("").await;
    lab.write(".gitignore", "*.stdout\n*.stderr\n");
    assert_eq!(lab.ok("run --upload -- ls -A").await, ".gitignore\n");

    fs::File::create(lab.path("model.ckpt")).unwrap().set_len(5 << 30).unwrap();

    lab.cli("submit --upload -- true").await.failed(1, "The largest file is model.ckpt (5 GB)");
}

#[tokio::test]
async fn an_upload_is_checked_belongs_to_its_project_and_cannot_write_outside_its_folder() {
    let lab = Lab::with("").await;
    let (admin, other) = (lab.admin().await, lab.member("other", "eve").await);
    shell(&lab, "echo x > x; tar -czPf bad.tgz --transform 's,^,../../../../../escaped-,' x").await;
    let archive = fs::read(lab.path("bad.tgz")).unwrap();
    let digest = Digest::of(&archive);
    let part = |offset: usize, data: &[u8]| json!({"digest": digest, "size": archive.len(), "offset": offset, "data": BASE64_STANDARD.encode(data)});
    let job = json!({"command": ["true"], "upload": digest});

    let forged = vec![0; archive.len()];
    assert_eq!(admin.refusal("tracker.upload", part(0, &forged)).await["field"], "digest");
    for (offset, end, next) in [(20, 30, 0), (0, 20, 20), (0, 20, 20)] {
        let answer = admin.call("tracker.upload", part(offset, &archive[offset..end])).await;
        assert_eq!(answer, json!({"next_offset": next, "complete": false}));
    }
    assert_eq!(admin.refusal("tracker.submit", &job).await["field"], "upload");
    assert_eq!(admin.call("tracker.upload", part(20, &archive[20..])).await["complete"], true);
    assert_eq!(other.call("tracker.upload", part(0, &[])).await["complete"], false);
    assert_eq!(other.refusal("tracker.submit", &job).await["code"], "not_found");

    let job = admin.wait(admin.submit(job).await, "completed").await;
    assert_eq!(job["start_error"], "bad_upload");
    assert!(job["message"].as_str().unwrap().contains("would lie outside its folder"));
    assert!(!lab.path("escaped-x").exists());
}

#[tokio::test]
async fn an_output_can_be_fetched_while_its_job_runs_and_after_its_host_is_gone() {
    let lab = Lab::with("--without agent").await;
    let agent = lab.start("agent").await;
    let make = "cd $ACCELBUS_OUTPUT; mkdir deep; head -c 2000000 /dev/urandom > deep/model; ln -s /etc/passwd link";
    lab.submit(&format!("-- sh -ec '{make}; cp deep/model $OLDPWD/model.new; cd -; mv model.new model; {UNTIL_GO}; echo 1 > $ACCELBUS_OUTPUT/score'")).await;
    lab.sees("model").await;

    assert_eq!(lab.ok("download 2 --out early").await, "early: 2 files\n");
    lab.write("go", "");
    lab.ok("wait 2").await;
    lab.ok("run -- true").await;
    is_copied(&lab.admin().await, 2).await;
    agent.ctrl_c().await;

    assert_eq!(lab.ok("download 2").await, "job-2: 3 files\n");
    assert_eq!(
        shell(&lab, "cmp model early/deep/model; cmp model job-2/deep/model; readlink job-2/link")
            .await,
        "/etc/passwd\n"
    );
    lab.cli("download 2 --out early").await.failed(1, "early is not empty");
    lab.ok("download 2 --out early --force").await;
    lab.cli("download 2-3 --out both").await.failed(1, "1 job left no results (3)");
    assert_eq!(shell(&lab, "cat early/score both/job-2/score; ls both").await, "1\n1\njob-2\n");
}

#[tokio::test]
async fn an_output_too_large_to_copy_comes_from_its_host() {
    let lab = Lab::with("--without agent --keep-files 1M").await;
    let agent = lab.start("agent --name gpu-1").await;
    lab.ok("run -- sh -c 'head -c 3000000 /dev/urandom | tee model > $ACCELBUS_OUTPUT/model'")
        .await;

    lab.ok("download last").await;

    shell(&lab, "cmp model job-2/model").await;
    agent.ctrl_c().await;
    lab.cli("download 2 --force").await.failed(3, "gpu-1 is offline");
}

#[tokio::test]
async fn an_agent_touches_a_jobs_files_only_with_that_jobs_rights_as_root() {
    crate::lab::assert_root();
    let lab = Lab::with("--without agent").await;
    fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let mut agent = lab.command("agent --outputs outputs");
    agent.env("ACCELBUS_RUN_AS", "nobody");
    Process::spawn(agent, &lab.path("")).says("ready").await;
    lab.write("secret", "root's");
    fs::set_permissions(lab.path("secret"), fs::Permissions::from_mode(0o600)).unwrap();
    lab.write("project/data", "");
    let speak = r#"import os, socket
keeper = socket.socket(socket.AF_UNIX); keeper.connect(os.environ["ACCELBUS_SOCKET"])
keeper.sendall(b'{"operation": "tracker.property.list"}\n'); print(keeper.recv(99).decode(), end="")"#;
    lab.write("project/speak.py", speak);
    let secret = lab.path("secret").display().to_string();
    lab.write(
        "job.sh",
        format!(
            "stat -c %U . data $0; /usr/bin/python3 speak.py; ln -s {secret} $ACCELBUS_OUTPUT/link"
        ),
    );

    lab.ok("submit --cwd project --upload --memory 200M job.sh").await;

    lab.ok("wait 2").await;
    assert_eq!(lab.ok("logs 2").await, "nobody\nnobody\nnobody\n{\"properties\":[]}\n");
    lab.ok("download 2").await;
    assert!(lab.path("job-2/link").is_symlink());
    let admin = lab.admin().await;
    let id = admin.submit(json!({"command": ["echo"], "cwd": "/", "stdout_file": secret})).await;
    assert_eq!(admin.wait(id, "completed").await["start_error"], "bad_file");
    assert_eq!(lab.lines("secret"), ["root's"]);
}
