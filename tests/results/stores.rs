//! The file store in a backup, in another folder, and on a real S3 server.

use std::fs;

use serde_json::json;

use crate::{
    lab::{Lab, Process, Ran, free_port, http, until},
    tracker::files::{copies, is_copied, shell},
};

const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "lab"), ("AWS_SECRET_ACCESS_KEY", "s3cret-of-the-lab")];

#[tokio::test]
async fn a_backup_holds_the_store_and_says_which_results_only_hosts_have() {
    let lab = Lab::with("--keep-files 10M").await;
    let (stored, large) = (lab.produce_model("", "2M").await, lab.produce_model("", "6M").await);
    is_copied(&lab.admin().await, stored).await;

    lab.cli("backup all.tgz")
        .await
        .failed(0, "it leaves out the results of 1 job (6 MB) that only hosts have");

    let other = Lab::new();
    other.ok(&format!("restore {} --files elsewhere", lab.path("all.tgz").display())).await;
    other.up("--without agent").await;
    other.ok(&format!("download {stored} --out {}", lab.path("restored").display())).await;
    lab.assert_is_model("restored/model", stored);
    other.cli(&format!("download {large}")).await.failed(3, "gpu-1 is offline");
    assert!(!other.path("state/tracker/files").exists());
}

#[tokio::test]
async fn a_copy_that_the_store_lacked_for_a_while_counts_as_whole_again_once_it_is_back() {
    let lab = Lab::with("").await;
    let (id, admin) = (lab.produce_model("", "1M").await, lab.admin().await);
    is_copied(&admin, id).await;
    shell(&lab, "cd state/tracker/files/*; mv admin ../../moved").await;
    lab.assert_has_model(id).await;
    assert_eq!(copies(&admin, id).await, ["gpu-1"]);

    shell(&lab, "rm -r state/agents/_outputs/*; cd state/tracker/files/*; mv ../../moved admin")
        .await;

    lab.assert_has_model(id).await;
    assert_eq!(copies(&admin, id).await[0], "store");
}

#[tokio::test]
async fn a_store_other_than_the_one_with_the_files_is_refused_until_they_are_copied_there() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let id = lab.produce_model("", "1M").await;
    is_copied(&lab.admin().await, id).await;
    up.ctrl_c().await;
    fs::remove_dir_all(lab.path(&format!("state/agents/_outputs/{id}"))).unwrap();

    lab.up("--files other").await.says("lacks this deployment's files").await;

    lab.ok("run -- true").await;
    assert!(lab.cli("doctor").await.failed(1, "").stdout.contains("lacks this deployment's files"));
    shell(&lab, "mkdir -p other; cp -a state/tracker/files/. other").await;
    lab.assert_has_model(id).await;
}

/// A SeaweedFS in the lab's folder, with the bucket `lab`.
struct S3 {
    url: String,
    flags: Vec<String>,
}

impl S3 {
    async fn new(lab: &Lab) -> (Self, Process) {
        let identity = json!({"name": "lab", "actions": ["Admin", "Read", "Write", "List"],
            "credentials": [{"accessKey": KEYS[0].1, "secretKey": KEYS[1].1}]});
        lab.write("weed/s3.json", json!({"identities": [identity]}).to_string());
        let port = free_port();
        let fixed = "server -dir=weed -ip=127.0.0.1 -master.volumeSizeLimitMB=100 -volume.max=20 \
            -volume.minFreeSpace=0 -s3 -s3.config=weed/s3.json -s3.port.iceberg=0 \
            -s3.localSocket=weed/s3.sock -filer.localSocket=weed/filer.sock";
        let mut flags = Vec::from_iter(fixed.split_whitespace().map(String::from));
        flags.extend([format!("-s3.port={port}"), format!("-s3.port.grpc={}", free_port())]);
        for part in ["master", "volume", "filer"] {
            flags.extend(
                ["port", "port.grpc"].map(|kind| format!("-{part}.{kind}={}", free_port())),
            );
        }
        let s3 = Self { url: format!("http://127.0.0.1:{port}"), flags };
        let server = s3.start(lab).await;
        s3.request(lab, "PUT", "lab").await;
        (s3, server)
    }

    async fn start(&self, lab: &Lab) -> Process {
        let weed =
            std::env::var_os("ACCELBUS_TEST_WEED").expect("run this test with `scripts/dev test`");
        let mut command = lab.program(weed);
        command.args(&self.flags);
        let server = Process::spawn(command, &lab.path(""));
        until("SeaweedFS answers", async || http().get(&self.url).send().await.is_ok()).await;
        server
    }

    async fn request(&self, lab: &Lab, method: &str, path: &str) -> String {
        let mut curl = lab.program("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--request",
            method,
        ]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args([
            "--user",
            &format!("{}:{}", KEYS[0].1, KEYS[1].1),
            &format!("{}/{path}", self.url),
        ]);
        Ran::of(curl).await.succeeded()
    }

    async fn objects(&self, lab: &Lab) -> usize {
        self.request(lab, "GET", "lab?list-type=2").await.matches("<Key>files/").count()
    }
}

#[tokio::test]
async fn uploads_and_results_go_to_seaweedfs_and_wait_while_it_is_away() {
    let lab = Lab::new();
    let (s3, server) = S3::new(&lab).await;
    let mut up = lab.command("up --name gpu-1 --files s3://lab/files");
    up.envs(KEYS).env("AWS_ENDPOINT_URL", &s3.url);
    let up = lab.launch(up).await;
    let admin = lab.admin().await;
    lab.write("project/input", "from the upload\n");

    let ran = lab.ok("run --upload --cwd project --clean-env -- sh -c 'cat input; env'").await;
    assert!(ran.starts_with("from the upload\n") && !ran.contains(KEYS[1].1), "{ran}");
    let first = lab.produce_model("", "10M").await;
    is_copied(&admin, first).await;

    server.kill().await;
    let second = lab.produce_model("", "1M").await;
    lab.assert_has_model(second).await;
    let _server = s3.start(&lab).await;
    is_copied(&admin, second).await;

    shell(&lab, "rm -r state/agents/_outputs/*").await;
    lab.assert_has_model(first).await;
    lab.assert_has_model(second).await;
    assert!(!lab.path("state/tracker/files").exists());
    lab.cli("backup records.tgz").await.failed(0, "in s3://lab/files; back that bucket up too");

    let before = s3.objects(&lab).await;
    lab.ok(&format!("clean {first}")).await;
    until("its blocks are deleted", async || s3.objects(&lab).await + 4 <= before).await;
    assert!(!up.ctrl_c().await.stderr.contains(KEYS[1].1));
}
