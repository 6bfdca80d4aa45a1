//! Which code a job has run.

use serde_json::json;

use super::{completed, ended};
use crate::lab::Lab;

#[tokio::test]
async fn a_job_has_its_commit_and_says_if_its_code_has_changed_before_its_start() {
    let lab = Lab::with("").await;
    lab.write("repo/train.py", "import model");
    lab.write("repo/model.py", "print(1)");
    let commit = "cd repo; git init -q; git add .; git -c user.name=x -c user.email=x@x commit -qm x; git rev-parse HEAD";
    let commit = lab.sh(commit).await.succeeded();
    let (commit, train) = (commit.trim(), "--cwd repo -- python3 -B train.py");
    lab.write("repo/slurm-1.out", "an untracked log");

    assert_eq!(completed(&lab, train).await["source"], json!({"commit": commit, "dirty": false}));

    lab.submit(&format!("--array 1-2 --held {train}")).await;
    lab.submit(&format!("--upload --held {train}")).await;
    lab.ok("update 3 --held false").await;
    assert_eq!(ended(&lab, 3).await["source"]["changed"], json!(null));
    lab.write("repo/model.py", "print(2)");
    lab.ok("update 4 5 --held false").await;

    assert_eq!(
        ended(&lab, 4).await["source"],
        json!({"commit": commit, "dirty": false, "changed": true, "changed_files": ["model.py"]})
    );
    assert!(
        lab.cli("logs 4").await.stderr.contains("the code has changed since job 4 was submitted")
    );
    assert!(
        lab.ok("wait 3-4")
            .await
            .contains("1 of its jobs started after the code in their folder had changed")
    );
    assert!(
        lab.ok("show 4")
            .await
            .contains("the code changed between its submit and its start: model.py")
    );
    assert_eq!(ended(&lab, 5).await["source"], json!({"commit": commit, "dirty": false}));

    lab.ok("rerun 4 5").await;
    assert_eq!(ended(&lab, 6).await["source"], json!({"commit": commit, "dirty": true}));
    assert_eq!(ended(&lab, 7).await["source"], json!({"commit": commit, "dirty": false}));
}

#[tokio::test]
async fn a_change_is_noticed_elsewhere_in_the_repository_and_in_a_folder_full_of_data() {
    let lab = Lab::with("").await;
    let changed_by = async |folder: &str, edited: &[&str]| {
        lab.write(&format!("{folder}/notes.txt"), "");
        let id = lab.submit(&format!("--held --cwd {folder} -- cat notes.txt")).await;
        edited.iter().for_each(|path| _ = lab.write(path, format!("edited for {id}")));
        lab.ok(&format!("update {id} --held false")).await;
        ended(&lab, id).await["source"].take()
    };
    for path in ["lib/model.py", "runs/config.json", "runs/metrics.json", "ignored/train.py"] {
        lab.write(&format!("repo/{path}"), "one");
    }
    lab.write("repo/.gitignore", "ignored");
    let commit =
        "cd repo; git init -q; git add .; git -c user.name=x -c user.email=x@x commit -qm x";
    lab.sh(commit).await.succeeded();
    (0..5000).for_each(|number| _ = lab.write(&format!("plain/data/{number}.png"), ""));
    lab.write("plain/src/net/model.py", "one");

    let source = changed_by("repo/runs", &["repo/lib/model.py", "repo/runs/metrics.json"]).await;
    assert_eq!(source["changed_files"], json!(["../lib/model.py"]));
    let source = changed_by("repo/runs", &["repo/runs/config.json"]).await;
    assert_eq!(source["changed_files"], json!(["config.json"]));
    // The commit says nothing of a folder that Git ignores.
    let source = changed_by("repo/ignored", &["repo/ignored/train.py"]).await;
    assert_eq!(json!([source["commit"], source["changed_files"]]), json!([null, ["train.py"]]));
    let source = changed_by("plain", &["plain/src/net/model.py"]).await;
    assert_eq!(source["changed_files"], json!(["src/net/model.py"]));
}
