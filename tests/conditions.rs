//! A job runs under the conditions of its submitter: in the same folder, with the same umask and limits,
//! and with nothing of the agent's.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::lab::{ACCELBUS, Image, Lab, Ran, engine, until};

/// A laptop has files of its own at the hosts' shared path.
const LAPTOP: &str =
    "hostname laptop; mount --bind laptop home; cd home/project; export TOKEN=secret";
/// A login node is no host, but has the hosts' own folder.
const LOGIN_NODE: &str = "hostname login; cd home/project; export TOKEN=secret";

async fn lab_with_a_shared_home() -> Lab {
    let lab = Lab::new();
    lab.write("home/project/train.sh", "echo on the cluster $TOKEN");
    lab.write("laptop/project/train.sh", "echo on the laptop $TOKEN");
    lab.up("--shared-path home --cpus 2").await;
    lab
}

#[tokio::test]
async fn a_laptop_under_the_shared_path_neither_runs_the_clusters_copy_nor_sends_its_variables() {
    let lab = lab_with_a_shared_home().await;
    let from = async |machine, line| Ran::of(lab.elsewhere(machine, line)).await;

    for line in [
        "run -- sh train.sh",
        "run --cwd . -- sh train.sh",
        "run --host gpu-1 -- sh -c '. ./train.sh'",
    ] {
        let refused = from(LAPTOP, line).await.failed(125, "train.sh").failed(125, "--upload");
        assert_eq!(refused.stdout, "");
    }
    for (file, command) in [("Makefile", "make"), ("fit.py", "python3 -m fit")] {
        lab.write(&format!("laptop/project/{file}"), "");
        let line = format!("run -- {command}");
        Ran::of(lab.elsewhere(LAPTOP, &line)).await.failed(125, "--upload");
    }
    lab.write("laptop/project/job.sbatch", "#SBATCH -N 1\ncd $SLURM_SUBMIT_DIR; make");
    from(LAPTOP, "submit job.sbatch").await.failed(1, "--upload");
    let ran = from(LAPTOP, "run -- sh -c 'echo $PWD $TOKEN'").await;
    let ran = ran.failed(0, "its folder is not the one that the hosts have").failed(0, "--upload");
    assert_eq!(ran.stdout, format!("{}\n", fs::canonicalize(lab.path("")).unwrap().display()));
    assert_eq!(from(LAPTOP, "run --cwd $PWD -- sh train.sh").await.succeeded(), "on the cluster\n");
    assert_eq!(from(LAPTOP, "run --upload -- sh train.sh").await.succeeded(), "on the laptop\n");

    let ran = from(LOGIN_NODE, "run -- sh train.sh").await;
    assert_eq!((&*ran.stdout, &*ran.stderr), ("on the cluster secret\n", ""));
}

#[tokio::test]
async fn a_host_that_has_only_a_copy_of_the_shared_folder_does_not_run_it() {
    let lab = lab_with_a_shared_home().await;
    let agent = lab
        .elsewhere("hostname other; mount --bind laptop home", "agent --name gpu-2 --run-as self");
    lab.launch(agent).await;

    let mut run = lab.command("run --host gpu-2 -- sh train.sh");
    run.current_dir(lab.path("home/project"));

    let ran = Ran::of(run).await.failed(126, "is not the one that the job was submitted from");
    assert_eq!(ran.stdout, "");

    lab.ok(&format!(
        "submit --array 1-8 --cwd {} -- sh -c 'sleep 0.2; . ./train.sh'",
        lab.path("home/project").display()
    ))
    .await;
    lab.ok("wait 3-10").await;
    let jobs = lab.json("jobs --array 3").await;
    assert!(jobs.as_array().unwrap().iter().all(|job| job["host"] == "gpu-1"), "{jobs:#}");
    assert!(jobs.as_array().unwrap().iter().any(|job| job["attempt"] == 2), "{jobs:#}");
}

#[tokio::test]
async fn a_job_from_a_laptops_home_does_not_start_in_the_clusters_home_of_that_path() {
    let lab = Lab::new();
    lab.write("home/stale", "");
    lab.write("laptop/fresh", "");
    let mut up = lab.command("up --name gpu-1 --shared-path home");
    up.env("HOME", lab.path("home"));
    lab.launch(up).await;

    let laptop = "hostname laptop; mount --bind laptop home; cd home";

    assert_eq!(Ran::of(lab.elsewhere(laptop, "run -- ls")).await.succeeded(), "");
}

/// Runs `accelbus LINE` in a Bash that has done `prelude`.
fn after(lab: &Lab, prelude: &str, line: &str) -> tokio::process::Command {
    let mut shell = lab.program("bash");
    shell.args(["-ec", &format!("{prelude}\nexec {ACCELBUS} {line}")]);
    shell
}

#[tokio::test]
async fn a_job_has_its_submitters_umask_and_limits_and_no_descriptor_of_the_agent() {
    let lab = Lab::new();
    let agent = "umask 000; ulimit -Sn 300; ulimit -Hn 900; ulimit -l 64; ulimit -Ss 4096; exec 7</etc/passwd";
    lab.launch(after(&lab, agent, "up --name gpu-1")).await;
    let show = "bash -c 'umask; ulimit -Sn; ulimit -Ss; ulimit -Sl; ls /proc/$$/fd; touch made'";

    let line = format!("run -- {show}");
    let strict = after(&lab, "umask 077; ulimit -Sn 500; ulimit -Ss 16384; ulimit -Sl 8", &line);
    assert_eq!(Ran::of(strict).await.succeeded(), "0077\n500\n16384\n64\n0\n1\n2\n");
    assert_eq!(fs::metadata(lab.path("made")).unwrap().permissions().mode() & 0o777, 0o600);

    let above_the_hard_limit = after(&lab, "ulimit -Sn 1000", "run -- sh -c 'ulimit -Sn'");
    assert_eq!(Ran::of(above_the_hard_limit).await.succeeded(), "900\n");

    let unlimited = after(&lab, "ulimit -Ss unlimited", "run -- sh -c 'ulimit -Ss'");
    assert_eq!(Ran::of(unlimited).await.succeeded(), "unlimited\n");

    let laptop = "hostname laptop; umask 027; ulimit -Sn 256";
    let ran = Ran::of(lab.elsewhere(laptop, "run -- sh -c 'umask; ulimit -Sn; ulimit -Ss'")).await;
    assert_eq!(ran.succeeded(), "0027\n900\n8192\n");

    let admin = lab.admin().await;
    assert_eq!(admin.log(admin.shell("0", "umask").await, "stdout").await, b"0022\n");
    assert_eq!(
        admin.refusal("tracker.submit", json!({"command": ["true"], "umask": 777})).await["field"],
        "umask"
    );

    lab.write("job.sbatch", "#SBATCH -o log\ntrue");
    let id = Ran::of(after(&lab, "umask 007", "submit job.sbatch")).await.succeeded();
    lab.ok(&format!("wait {id}")).await;
    assert_eq!(fs::metadata(lab.path("log")).unwrap().permissions().mode() & 0o777, 0o660);
}

#[tokio::test]
async fn no_variable_of_containers_is_on_a_command_line_and_they_get_the_limits() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    lab.up(&format!("--container-engine {}", engine())).await;
    let secret = format!("secret-{}", lab.port);
    lab.write("variables", format!("SSH_PRIVATE_KEY=\"first\n{secret}\"\n"));
    let job = format!(
        "--image {} --env-file variables -- sh -c 'echo \"$SSH_PRIVATE_KEY\"; ulimit -Sn; sleep 1000'",
        image.0
    );

    let id = Ran::of(after(&lab, "ulimit -Sn 500", &format!("submit {job}"))).await.succeeded();

    let expected = format!("first\n{secret}\n500\n");
    until("the job has printed", async || lab.ok(&format!("logs {id}")).await == expected).await;
    for process in procfs::process::all_processes().unwrap().flatten() {
        let line = process.cmdline().unwrap_or_default().join(" ");
        assert!(!line.contains(&secret), "{line}");
    }
    let steering = format!("run --image {} --env 'LD_PRELOAD=a\nb' -- ls", image.0);
    lab.cli(&steering).await.failed(126, "cannot be given the variable `LD_PRELOAD`");
}

#[tokio::test]
async fn a_job_whose_output_file_cannot_be_written_fails() {
    let lab = Lab::with("").await;
    lab.write("job.sbatch", "#SBATCH -o /dev/full\necho result");

    let job = lab.admin().await.wait(lab.submit("job.sbatch").await, "completed").await;

    assert_eq!(job["outcome"], "failed");
    assert!(job["message"].as_str().unwrap().contains("No space left"), "{job}");
}
