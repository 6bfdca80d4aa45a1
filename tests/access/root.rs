//! An agent that is root reads and writes nothing on a user's behalf. The jobs run as `nobody`, and all
//! that they aim at is in `vault`, or in another folder of the lab that only root may change.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::lab::{Client, Lab, Process, Ran, assert_root};

/// It answers as Docker does, and runs nothing.
const ENGINE: &str = r#"#!/bin/sh
case $1 in info) echo '{"ServerVersion": "1"}';; run) echo "$@";; esac"#;

struct Host {
    lab: Lab,
    ann: Client,
}

impl Host {
    async fn start(flags: &str) -> Self {
        assert_root();
        let lab = Lab::with("--without agent,renter,web").await;
        fs::set_permissions(lab.write("bin/docker", ENGINE), fs::Permissions::from_mode(0o755))
            .unwrap();
        lab.ok("user add ann --project vision --account nobody --out ann.creds").await;
        let ann = Client::connect(&lab.url(), &lab.path("ann.creds"), "vision", "ann").await;
        let host = Self { lab, ann };
        host.shell(
            "chmod 755 .; mkdir -p vault/open data/sets home; chown nobody home; chmod 700 vault
            echo hidden | tee vault/secret > vault/open/secret; chmod 600 vault/secret; chmod 777 vault/open
            printf '#!/bin/sh\\necho hidden' > vault/program; chmod 755 vault/program
            ln -s ../vault/open home/door; ln -s ../vault/secret home/link; ln -s ../vault/new home/dangling
            chown -h nobody home/*",
        )
        .await;
        let mut agent = host.lab.command(&format!("agent --outputs outputs {flags}"));
        agent.env("ACCELBUS_RUN_AS", "submitter");
        Process::spawn(agent, &host.lab.path("")).says("ready").await;
        host
    }

    async fn shell(&self, script: &str) -> String {
        let mut shell = self.lab.program("sh");
        shell.args(["-ec", script]);
        Ran::of(shell).await.succeeded()
    }

    /// The names, owners, modes and contents of what is root's.
    async fn roots_files(&self) -> String {
        self.shell("find vault data -printf '%p %u %m\\n' -type f -exec cat {} ';' | sort").await
    }

    /// The job, once it is complete. In `fields`, `LAB` is the lab's folder.
    async fn run(&self, mut fields: Value) -> Value {
        fields.as_object_mut().unwrap().entry("command").or_insert(json!(["cat", "secret"]));
        let job = fields.to_string().replace("LAB/", self.lab.path("").to_str().unwrap());
        let id = self.ann.submit(serde_json::from_str(&job).unwrap()).await;
        self.ann.wait(id, "completed").await
    }

    async fn refuses(&self, jobs: impl IntoIterator<Item = (Value, &'static str)>) {
        let before = self.roots_files().await;
        for (fields, start_error) in jobs {
            let job = self.run(fields.clone()).await;
            assert_eq!(job["start_error"], start_error, "{fields}: {}", job["message"]);
        }
        assert_eq!(self.roots_files().await, before);
    }

    /// Of the archive that `tar ARGUMENTS` makes.
    async fn upload(&self, arguments: &str) -> Value {
        let script = format!(
            "tar -czPf up.tgz {arguments}; sha256sum up.tgz | cut -c-64; base64 -w0 up.tgz"
        );
        let said = self.shell(&script).await;
        let (digest, data) = said.split_once('\n').unwrap();
        let size = fs::metadata(self.lab.path("up.tgz")).unwrap().len();
        let part = json!({"digest": digest, "size": size, "offset": 0, "data": data});
        self.ann.call("tracker.upload", part).await;
        json!(digest)
    }
}

#[tokio::test]
async fn no_folder_program_output_path_or_upload_reaches_roots_files_as_root() {
    let host = Host::start("").await;
    let vault = host.lab.path("vault").display().to_string();
    host.shell(&format!(
        "mkdir up; cd up; echo planted > file; ln file twin; ln -s {vault}/open door; ln -s {vault}/secret link"
    ))
    .await;
    let through_a_link = host.upload("-C up door file --transform s,^file,door/new,").await;
    let absolute = host.upload(&format!("-C up file --transform s,^file,{vault}/new,")).await;
    let upwards = host.upload("-C up file --transform s,^file,../../vault/new,").await;
    let hard_link =
        host.upload(&format!("-C up file twin --transform s,^file,{vault}/secret,RS")).await;
    let with_a_link = host.upload("-C up link").await;

    host.refuses([
        (json!({"cwd": "LAB/vault"}), "bad_folder"),
        (json!({"cwd": "LAB/vault/open"}), "bad_folder"),
        (json!({"cwd": "LAB/home/door"}), "bad_folder"),
        (json!({"cwd": "LAB/home", "command": ["../vault/program"]}), "program_not_found"),
        (
            json!({"cwd": "/", "command": ["program"], "env": {"PATH": "LAB/vault"}}),
            "program_not_found",
        ),
        (json!({"cwd": "/", "stdout_file": "LAB/vault/secret"}), "bad_file"),
        (json!({"cwd": "/", "stdout_file": "LAB/data/new/folder/log"}), "bad_file"),
        (json!({"cwd": "LAB/home", "stdout_file": "link"}), "bad_file"),
        (json!({"cwd": "LAB/home", "stderr_file": "link", "append_to_files": true}), "bad_file"),
        (json!({"cwd": "LAB/home", "stderr_file": "dangling"}), "bad_file"),
        (json!({"cwd": "LAB/home", "stdout_file": "door/%j.log"}), "bad_file"),
        (json!({"upload": with_a_link, "stdout_file": "LAB/vault/secret"}), "bad_file"),
        (json!({"upload": through_a_link}), "bad_upload"),
        (json!({"upload": absolute}), "bad_upload"),
        (json!({"upload": upwards}), "bad_upload"),
        (json!({"upload": hard_link}), "bad_upload"),
    ])
    .await;

    let before = host.roots_files().await;
    let job = host.run(json!({"upload": with_a_link, "command": ["cat", "link"]})).await;
    let said = host.ann.log(job["id"].as_u64().unwrap(), "stderr").await;
    assert_eq!(String::from_utf8(said).unwrap(), "cat: link: Permission denied\n");
    // Its copy of the upload is deleted by root, with the link in it.
    assert_eq!(host.roots_files().await, before);
}

#[tokio::test]
async fn an_output_folder_gives_away_nothing_of_roots_as_root() {
    let host = Host::start("").await;
    let links = "cd $ACCELBUS_OUTPUT; ln -s LAB/vault/secret link; ln -s LAB/vault/open door; echo own > own";
    host.run(json!({"cwd": "/", "command": ["sh", "-ec", links]})).await;
    host.lab.ok("download 2 --creds ann.creds").await;
    let downloaded = host.shell("cd job-2; find . -mindepth 1 -printf '%P %y\\n' | sort").await;
    assert_eq!(downloaded, "door l\nlink l\nown f\n");

    // As on a machine that lets anyone make a hard link to any file.
    let script = "touch $ACCELBUS_OUTPUT/begun; exec sleep 1000";
    let id = host.ann.submit(json!({"cwd": "/", "command": ["sh", "-c", script]})).await;
    host.ann.wait(id, "running").await;
    host.lab.sees("outputs/3/begun").await;
    host.shell("ln vault/secret outputs/3/hard").await;
    let refusal = host.ann.refusal("tracker.download", json!({"id": id})).await;
    assert!(refusal["message"].as_str().unwrap().contains("Permission denied"), "{refusal}");

    // The outputs may lie among other files, and a user can choose a job's id by submitting an array.
    host.shell("cp -a vault outputs/4").await;
    let job = host
        .run(json!({"cwd": "/", "command": ["sh", "-c", "cat $ACCELBUS_OUTPUT/open/secret"]}))
        .await;
    assert!(job["message"].as_str().unwrap().contains("is another account's"), "{job}");
    assert_eq!(host.shell("stat -c '%U %a' outputs/4").await, "root 700\n");
}

#[tokio::test]
async fn no_mount_reaches_roots_files_or_has_the_engine_make_any_as_root() {
    let flags =
        "--container-engine docker --allow-mount data --allow-mount home --allow-mount vault";
    let host = Host::start(flags).await;
    let mounting =
        |mounts: &[&str], cwd: Option<&str>| json!({"image": "any", "mounts": mounts, "cwd": cwd});
    host.shell("mkdir -p home/own data/sticky/own; chmod 1777 data/sticky; chown nobody home/own data/sticky/own
 touch data/file; ln -s /tmp home/away")
        .await;

    host.refuses(
        [
            mounting(&["LAB/state:/in"], None),
            mounting(&["LAB/data/../state:/in"], None),
            mounting(&["LAB/vault/open:/in"], None),
            mounting(&["LAB/home/door:/in"], None),
            // It could be swapped for a link between the check and the start.
            mounting(&["LAB/home/own:/in"], None),
            mounting(&["LAB/data/sticky/own:/in"], None),
            mounting(&["LAB/data:/in"], Some("/in/new")),
            mounting(&["LAB/data:/in"], Some("/tmp/../in/sets/new")),
            mounting(&["LAB/home:/own", "LAB/data:/tmp"], Some("/own/away")),
            mounting(&["LAB/home:/own:ro", "LAB/data:/tmp"], Some("/own/away/new")),
            mounting(&["LAB/data:/in", "LAB/home:/in/new"], None),
            mounting(&["LAB/data/file:/in/new", "LAB/data:/in"], None),
        ]
        .map(|job| (job, "bad_mount")),
    )
    .await;

    let mounts = ["LAB/home:/own", "LAB/data:/own/data", "LAB/data/file:/own/file"];
    for cwd in ["/own/new", "/own/data/sets"] {
        let job = host.run(mounting(&mounts, Some(cwd))).await;
        assert_eq!(job["outcome"], "succeeded", "{job}");
    }
    let made = host.shell("cd home; stat -c '%n %U %F' new data file").await;
    assert_eq!(
        made,
        "new nobody directory\ndata nobody directory\nfile nobody regular empty file\n"
    );
}
