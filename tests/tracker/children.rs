//! Jobs that submit jobs.

use serde_json::json;

use crate::lab::{Image, Lab, UNTIL_GO, engine};

#[tokio::test]
async fn a_job_submits_and_follows_jobs_of_its_owner_and_reaches_no_others() {
    let lab = Lab::with("--cpus 4").await;
    let (ann, admin) = (lab.member("vision", "ann").await, lab.admin().await);
    let strangers = admin.submit(json!({"command": ["true"], "held": true})).await;
    let siblings = ann.submit(json!({"command": ["true"], "held": true})).await;
    let script = format!(
        r#"a=$ACCELBUS_BIN
        child=$($a submit -- sh -c '$ACCELBUS_BIN submit --held -- true')
        $a wait $child >/dev/null
        $a cancel $($a logs $child) >/dev/null
        $a jobs --all --json | grep -o '"user":"[a-z]*"' | uniq -c | tr -s ' '
        $a cancel {strangers} || echo refused
        $a cancel {siblings} || echo refused
        $a jobs --user admin || echo refused"#
    );

    let id = ann.submit(json!({"command": ["sh", "-ec", script], "cwd": lab.path("")})).await;

    assert_eq!(ann.wait(id, "completed").await["outcome"], "succeeded");
    assert_eq!(admin.log(id, "stdout").await, b" 4 \"user\":\"ann\"\nrefused\nrefused\nrefused\n");
    let grandchild = ann.call("tracker.get", json!({"id": id + 2})).await;
    assert_eq!(
        json!([grandchild["user"], grandchild["parent"], grandchild["outcome"]]),
        json!(["ann", id + 1, "cancelled"])
    );
}

#[tokio::test]
async fn the_job_of_a_revoked_user_cannot_submit() {
    let lab = Lab::with("").await;
    let (ann, admin) = (lab.member("vision", "ann").await, lab.admin().await);
    let script = format!("{UNTIL_GO}; $ACCELBUS_BIN submit -- true");
    let id = ann.submit(json!({"command": ["sh", "-c", script], "cwd": lab.path("")})).await;
    let queued = ann.submit(json!({"command": ["true"], "resources": {"gpu": 8}})).await;
    admin.wait(id, "running").await;

    lab.ok("user revoke ann --project vision").await;
    admin.waits_because(queued, "release").await;
    lab.write("go", "");

    assert_eq!(admin.wait(id, "completed").await["outcome"], "failed");
    assert!(String::from_utf8(admin.log(id, "stderr").await).unwrap().contains("has been revoked"));
}

#[tokio::test]
async fn a_child_of_an_uploaded_job_gets_a_copy_of_its_own_and_is_told_so() {
    let lab = Lab::with("").await;
    lab.write("project/code", "uploaded\n");
    let script = "$ACCELBUS_BIN submit --after $ACCELBUS_JOB_ID -- cat code; mkdir sub; cd sub; ! $ACCELBUS_BIN submit -- true";

    let parent = lab.cli(&format!("run --upload --cwd project -- sh -ec '{script}'")).await;

    assert!(
        parent.stderr.contains("a new copy of the upload of job 2")
            && parent.stderr.contains("Submit from there"),
        "{}",
        parent.stderr
    );
    assert_eq!(parent.succeeded(), "3\n");
    lab.ok("wait 3").await;
    assert_eq!(lab.ok("logs 3").await, "uploaded\n");
}

#[tokio::test]
async fn children_of_containers_get_the_same_image_and_mounts() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    let data = lab.write("data/word", "mounted\n").with_file_name("");
    lab.up(&format!("--container-engine {} --allow-mount {}", engine(), data.display())).await;
    lab.write("parent.sbatch", "#!/bin/sh\n#SBATCH -N 1\nsbatch --parsable --wrap 'cat /in/word'");
    let flags = format!("--image {} --mount {}:/in:ro", image.0, data.display());

    let parent = lab.submit(&format!("{flags} parent.sbatch")).await;

    lab.ok(&format!("wait {parent}")).await;
    let admin = lab.admin().await;
    let child = admin.wait(parent + 1, "completed").await;
    assert_eq!(
        json!([child["image"], child["outcome"]]),
        json!([image.0, "succeeded"]),
        "{child:#}"
    );
    assert_eq!(admin.log(parent + 1, "stdout").await, b"mounted\n");
    let other = "/accelbus/accelbus submit --image other -- true";
    lab.cli(&format!("run {flags} -- {other}")).await.failed(1, "get its image and its mounts");
    for file in ["/tmp/outside", "../outside", "%x --name ../outside"] {
        let submit = format!("/accelbus/accelbus submit --stdout-file {file} -- true");
        lab.cli(&format!("run {flags} -- {submit}")).await.failed(1, "must be a relative path");
    }
    let link = "sh -c 'cd $ACCELBUS_OUTPUT; ln -sf ../outside out; exit 1'";
    lab.cli(&format!("run {flags} --retries 1 --stdout-file out -- {link}"))
        .await
        .failed(126, "through a link");
}

#[tokio::test]
async fn a_child_loses_only_those_entries_of_a_variable_that_are_in_its_parents_scratch_folder() {
    let lab = Lab::with("").await;
    let script = "export LIST=$ACCELBUS_SCRATCH/x:/real TMPDIR=$ACCELBUS_SCRATCH URL=http://a:1
        $ACCELBUS_BIN submit -- sh -c 'echo $LIST ${TMPDIR-unset} $URL'";
    lab.write("parent.sh", script);

    lab.ok("run -- sh parent.sh").await;

    lab.ok("wait 3").await;
    assert_eq!(lab.ok("logs 3").await, "/real unset http://a:1\n");
}
