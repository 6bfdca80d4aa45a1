//! A later attempt finds what the earlier ones left, on whichever host it runs.

use serde_json::json;

use crate::{
    lab::{Image, Lab, SHORT_HOST_TIMEOUT, engine, until},
    tracker::files::{copies, shell},
};

/// Each attempt adds its number to two checkpoints, prints them, and fails when the lab says so.
const STEPS: &str = r#"
echo $ACCELBUS_ATTEMPT >> $ACCELBUS_OUTPUT/steps
mkdir -p checkpoints; echo $ACCELBUS_ATTEMPT >> checkpoints/steps
echo $(cat $ACCELBUS_OUTPUT/steps) / $(cat checkpoints/steps) ${ACCELBUS_MISSING_RESULTS:+told}
touch $1/began-$ACCELBUS_ATTEMPT
until [ -e $1/end-$ACCELBUS_ATTEMPT ]; do sleep 0.02; done
exit $(cat $1/end-$ACCELBUS_ATTEMPT)"#;

/// Gives the job's id, once its first attempt runs on `gpu-1`.
async fn start_steps(lab: &Lab) -> u64 {
    lab.write("project/steps.sh", STEPS);
    lab.open_only("gpu-1").await;
    let folder = lab.path("");
    let id = lab
        .submit(&format!("--upload --cwd project --retries 5 -- sh steps.sh {}", folder.display()))
        .await;
    lab.sees("began-1").await;
    id
}

/// Has an attempt fail, and waits for the next one to begin on `host`.
async fn fail_over(lab: &Lab, attempt: u32, host: &str) {
    lab.open_only(host).await;
    lab.write(&format!("end-{attempt}"), "1");
    lab.sees(&format!("began-{}", attempt + 1)).await;
}

#[tokio::test]
async fn results_follow_a_job_to_another_host_and_back_without_a_copy_in_the_store() {
    let lab = Lab::with("--keep-files 0").await;
    lab.start("agent --name gpu-2 --outputs second").await;
    let id = start_steps(&lab).await;

    fail_over(&lab, 1, "gpu-2").await;
    fail_over(&lab, 2, "gpu-1").await;
    lab.write("end-3", "0");

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(lab.ok(&format!("logs {id}")).await, "1 / 1\n1 2 / 1 2\n1 2 3 / 1 2 3\n");
    assert_eq!(copies(&lab.admin().await, id).await, ["gpu-1", "gpu-2"]);
    lab.ok(&format!("download {id} --out last")).await;
    assert_eq!(lab.files_in("last").await, "_workdir/checkpoints/steps steps");
    assert_eq!(lab.lines("last/_workdir/checkpoints/steps"), ["1", "2", "3"]);
    lab.ok(&format!("download {id} --attempt 2 --out earlier")).await;
    assert_eq!(lab.lines("earlier/steps"), ["1", "2"]);
    lab.cli(&format!("download {id} --attempt 4")).await.failed(1, "from 1 to 3");
}

#[tokio::test]
async fn a_job_waits_for_the_host_that_has_its_results_and_is_told_if_that_stays_away() {
    let lab = Lab::with(&format!("--without agent --keep-files 0 {SHORT_HOST_TIMEOUT}")).await;
    let first = lab.start("agent --name gpu-1").await;
    lab.start("agent --name gpu-2 --outputs second").await;
    let (id, admin) = (start_steps(&lab).await, lab.admin().await);
    lab.open_only("none").await;
    lab.write("end-1", "1");
    until("it is queued again", async || lab.json(&format!("show {id}")).await["attempt"] == 2)
        .await;
    first.kill().await;

    lab.open_only("gpu-2").await;

    until("`why` names the copy", async || {
        lab.ok(&format!("why {id}")).await.contains("waits for a copy of its results from gpu-1")
    })
    .await;
    lab.write("end-2", "0");
    lab.ok(&format!("wait {id}")).await;
    lab.start("agent --name gpu-1").await;
    let logs = lab.cli(&format!("logs {id}")).await;
    let logs = logs.failed(0, "it starts without the files of its earlier attempts");
    assert_eq!(logs.stdout, "1 / 1\n2 / 2 told\n");
    assert_eq!(admin.feed("tracker", &["results.left_behind"]).await.len(), 1);

    lab.cli(&format!("download {id}")).await.failed(0, "--attempt 1");
    lab.ok(&format!("download {id} --attempt 1 --out first")).await;
    assert_eq!(lab.lines("first/steps"), ["1"]);
}

#[tokio::test]
async fn hosts_that_share_their_outputs_go_on_in_the_same_folder() {
    let lab = Lab::with("--outputs shared --keep-files 0").await;
    lab.start("agent --name gpu-2 --outputs shared").await;
    let id = start_steps(&lab).await;

    fail_over(&lab, 1, "gpu-2").await;
    fail_over(&lab, 2, "gpu-1").await;
    lab.write("end-3", "0");

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(lab.ok(&format!("logs {id}")).await, "1 / 1\n1 2 / 1 2\n1 2 3 / 1 2 3\n");
    assert_eq!(copies(&lab.admin().await, id).await, ["gpu-1"]);
}

#[tokio::test]
async fn a_shared_folder_that_the_job_has_left_gets_the_newer_results_from_elsewhere() {
    let lab = Lab::with("--outputs shared --keep-files 0").await;
    lab.start("agent --name gpu-2 --outputs second").await;
    lab.start("agent --name gpu-3 --outputs shared").await;
    let id = start_steps(&lab).await;

    fail_over(&lab, 1, "gpu-2").await;
    fail_over(&lab, 2, "gpu-3").await;
    lab.write("end-3", "0");

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(lab.ok(&format!("logs {id}")).await, "1 / 1\n1 2 / 1 2\n1 2 3 / 1 2 3\n");
    assert_eq!(copies(&lab.admin().await, id).await, ["gpu-3", "gpu-2"]);
}

#[tokio::test]
async fn by_default_a_jobs_folders_have_the_same_paths_on_every_host() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2").await;
    lab.open_only("gpu-1").await;
    lab.write(
        "project/job.sh",
        format!(
            "echo $PWD $ACCELBUS_OUTPUT; {}; [ $ACCELBUS_ATTEMPT = 2 ]",
            lab.until_there_is("go")
        ),
    );
    let id = lab.submit("--upload --cwd project --retries 1 -- sh job.sh").await;
    lab.admin().await.wait(id, "running").await;

    lab.open_only("gpu-2").await;
    lab.write("go", "");

    assert_eq!(lab.admin().await.wait(id, "completed").await["host"], "gpu-2");
    let logs = lab.ok(&format!("logs {id}")).await;
    let [first, second] = logs.lines().collect::<Vec<_>>()[..] else { panic!("{logs}") };
    assert_eq!(first, second);
}

#[tokio::test]
async fn a_job_that_deletes_or_replaces_its_output_folder_keeps_its_results() {
    let lab = Lab::with("").await;
    lab.write("project/input", "");
    let submit = "--upload --cwd project --retries 1 -- sh -ec";
    let running = lab
        .submit(&format!(
            "{submit} 'rm -r $ACCELBUS_OUTPUT; touch model {}; sleep 1000'",
            lab.path("began").display()
        ))
        .await;
    lab.sees("began").await;
    lab.ok(&format!("download {running} --out early")).await;
    assert_eq!(lab.files_in("early").await, "_workdir/model");
    lab.ok(&format!("cancel {running}")).await;

    let replace = "[ ! -e saved/model ] || exit 0; mkdir saved; touch saved/model; rmdir $ACCELBUS_OUTPUT; ln -s $PWD/saved $ACCELBUS_OUTPUT; exit 1";
    lab.ok(&format!("run {submit} '{replace}'")).await;

    lab.ok("download last --out late").await;
    assert!(lab.path("late/output/model").exists());
}

#[tokio::test]
async fn a_folder_that_a_job_made_read_only_does_not_hinder_its_next_attempt_as_root() {
    let lab = crate::accounts::open_lab();
    lab.up("--without agent").await;
    let mut agent = lab.command("agent --outputs outputs");
    agent.env("ACCELBUS_RUN_AS", "nobody");
    lab.launch(agent).await;
    lab.write("project/data/deleted", "");
    lab.write("project/data/unchanged", "");
    let script = "[ $ACCELBUS_ATTEMPT = 1 ] || exec ls data; rm data/deleted; touch data/new; chmod a-w data; exit 1";

    let listed =
        lab.ok(&format!("run --upload --cwd project --retries 1 -- sh -c '{script}'")).await;

    assert_eq!(listed, "deleted\nnew\nunchanged\n");
    lab.ok("download last --out result").await;
    assert_eq!(lab.files_in("result").await, "_workdir/data/new");
}

#[tokio::test]
async fn a_job_prefers_the_host_that_has_its_results() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2").await;
    let id = start_steps(&lab).await;
    fail_over(&lab, 1, "gpu-2").await;

    lab.ok("host uncordon gpu-1").await;
    lab.write("end-2", "1");

    lab.sees("began-3").await;
    assert_eq!(lab.json(&format!("show {id}")).await["host"], "gpu-2");
}

#[tokio::test]
async fn what_a_job_makes_or_changes_in_its_upload_is_a_result_but_no_cache_is() {
    let lab = Lab::with("").await;
    lab.write("project/.accelbusignore", "data/\n");
    for name in ["unchanged", "changed"] {
        lab.write(&format!("project/{name}"), "as uploaded\n");
    }
    lab.write(
        "project/job.sh",
        "mkdir checkpoints __pycache__ target .venv data
         echo more >> changed; echo weights > checkpoints/last.pt; echo kept > data/linked
         touch __pycache__/a.pyc target/CACHEDIR.TAG .venv/pyvenv.cfg data/unpacked
         ln -s $PWD/checkpoints $ACCELBUS_OUTPUT/checkpoints; ln -s $PWD/data/linked $ACCELBUS_OUTPUT",
    );

    let ran = lab.cli("run --upload --cwd project -- sh -e job.sh").await;

    let said = ran.failed(0, "these were not kept").stderr;
    assert!(said.contains("`.venv`") && said.contains("`target`"), "{said}");
    lab.ok("download 2").await;
    assert_eq!(shell(&lab, "stat -c %a job-2/_workdir").await, "755\n");
    assert_eq!(
        lab.files_in("job-2").await,
        "_workdir/changed _workdir/checkpoints/last.pt _workdir/data/linked checkpoints linked"
    );
    assert_eq!(
        shell(&lab, "mv job-2 moved; cat moved/checkpoints/last.pt moved/linked").await,
        "weights\nkept\n"
    );
    lab.ok("download 2 linked changed --out chosen").await;
    assert_eq!(lab.files_in("chosen").await, "_workdir/changed _workdir/data/linked linked");
    lab.ok("download 2 --source").await;
    shell(&lab, "diff -r project job-2-source").await;
}

#[tokio::test]
async fn the_results_in_an_uploaded_folder_follow_a_job_from_one_host_to_another_in_containers() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    let flags = format!("--container-engine {} --allow-mount signals", engine());
    lab.write("signals/none", "");
    lab.up(&flags).await;
    lab.start(&format!("agent --name gpu-2 --outputs second {flags}")).await;
    lab.open_only("gpu-1").await;
    lab.write(
        "project/job.sh",
        "echo $ACCELBUS_ATTEMPT >> steps; [ $ACCELBUS_ATTEMPT = 1 ] || exit 0
         until [ -e /signals/fail ]; do sleep 0.05; done; exit 1",
    );
    let mount = format!("--mount {}:/signals", lab.path("signals").display());
    let id = lab
        .submit(&format!(
            "--image {} {mount} --upload --cwd project --retries 1 -- sh job.sh",
            image.0
        ))
        .await;
    lab.admin().await.wait(id, "running").await;

    lab.open_only("gpu-2").await;
    lab.write("signals/fail", "");

    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!(json!([job["outcome"], job["host"]]), json!(["succeeded", "gpu-2"]));
    lab.ok(&format!("download {id} --out result")).await;
    assert_eq!(lab.lines("result/_workdir/steps"), ["1", "2"]);
}
