//! An agent knows which host it is, and which deployment its files belong to.

use std::fs;

use serde_json::json;

use crate::lab::{ACCELBUS, Lab, Ran, UNTIL_GO, until};

const RESUME: &str =
    "sh -c 'cat $ACCELBUS_OUTPUT/checkpoint || echo fresh; echo $0 >$ACCELBUS_OUTPUT/checkpoint'";

async fn host_names(lab: &Lab) -> Vec<String> {
    let hosts = lab.json("hosts").await;
    hosts.as_array().unwrap().iter().map(|host| host["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_machine_with_a_new_host_name_is_the_same_host_and_gives_no_card_twice() {
    let lab = Lab::new();
    let up = |name: &str, flags: &str| {
        lab.elsewhere(
            &format!("hostname {name}"),
            &format!("up --run-as self --simulate-gpus T4:1 {flags}"),
        )
    };
    let first = lab.launch(up("before", "")).await;
    let admin = lab.admin().await;
    let holder = admin.submit(json!({"command": ["sh", "-c", UNTIL_GO], "cwd": lab.path(""), "resources": {"gpu": 1}})).await;
    admin.wait(holder, "running").await;
    first.ctrl_c().await;

    Ran::of(up("after", "--name other")).await.failed(1, "1 running job as the host before");
    let second = lab.launch(up("after", "")).await;

    let admin = lab.admin().await;
    let next = admin.shell("1", "true").await;
    assert_eq!(host_names(&lab).await, ["before"]);
    assert_eq!(admin.call("tracker.get", json!({"id": next})).await["state"], "queued");
    lab.write("go", "");
    assert_eq!(admin.outcomes(&[holder, next]).await, json!({"succeeded": 2}));

    second.ctrl_c().await;
    lab.launch(up("after", "--name other")).await.says("`accelbus host remove before`").await;
}

#[tokio::test]
async fn a_job_of_a_new_deployment_finds_nothing_of_the_old_one_with_its_id() {
    let (old, new) = (Lab::with("--without agent").await, Lab::with("--without agent").await);
    let join = async |lab: &Lab| {
        lab.ok("host add gpu-2 --out gpu-2.creds").await;
        let mut agent = old.command(&format!("agent join {}", lab.path("gpu-2.creds").display()));
        agent.env("ACCELBUS_HOME", old.path("host"));
        old.launch(agent).await
    };
    let agent = join(&old).await;
    old.ok(&format!("run -- {RESUME} secret")).await;
    old.ok("run -- echo secret").await;
    let left_running = old.submit(&format!("-- sh -c '{UNTIL_GO}'")).await;
    old.admin().await.wait(left_running, "running").await;
    agent.ctrl_c().await;

    let agent = join(&new).await;

    assert_eq!(new.ok(&format!("run -- {RESUME} mine")).await, "fresh\n");
    assert_eq!(new.ok("run -- true").await, "");
    new.ok("download 2").await;
    assert_eq!(new.lines("job-2/checkpoint"), ["mine"]);

    // Nothing of the old deployment was lost, and it is all there again when the host returns.
    agent.ctrl_c().await;
    join(&old).await;
    assert_eq!(old.lines("host/agents/_outputs/2/checkpoint"), ["secret"]);
    assert_eq!(old.ok("logs 3").await, "secret\n");
}

#[tokio::test]
async fn a_tracker_that_has_lost_its_records_counts_as_a_new_deployment_under_a_running_agent() {
    let lab = Lab::on_sqlite();
    lab.up("--without tracker,agent").await;
    let tracker = lab.start("serve tracker").await;
    lab.start("agent").await;
    lab.ok(&format!("run -- {RESUME} secret")).await;

    tracker.ctrl_c().await;
    for entry in fs::read_dir(lab.path("state/tracker")).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("tracker.db") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    lab.start("serve tracker").await;

    assert_eq!(lab.ok(&format!("run -- {RESUME} mine")).await, "fresh\n");
}

#[tokio::test]
async fn two_machines_with_one_home_each_stay_the_host_that_they_joined_as() {
    let lab = Lab::with("--without agent").await;
    let on = |machine: &str, line: &str| {
        let mut agent = lab.elsewhere(&format!("hostname {machine}"), line);
        agent.env("ACCELBUS_HOME", lab.path("nfs-home")).env("ACCELBUS_RUN_AS", "self");
        agent
    };
    let pairs = [("first", "gpu-1"), ("second", "gpu-2")];
    for (machine, host) in pairs {
        lab.ok(&format!("host add {host} --out {host}.creds")).await;
        lab.launch(on(machine, &format!("agent join {host}.creds"))).await.ctrl_c().await;
    }

    for (machine, host) in pairs {
        lab.launch(on(machine, "agent")).await.says(&format!("{host} has")).await;
    }

    Ran::of(on("third", "agent")).await.failed(1, "shared by the machines first and second");
    until("both hosts are ready", async || lab.ok("hosts").await.matches("ready").count() == 2)
        .await;
}

#[tokio::test]
async fn a_renamed_machine_cannot_join_as_another_host_while_its_jobs_run() {
    let lab = Lab::with("--without agent").await;
    for host in ["gpu-1", "gpu-2"] {
        lab.ok(&format!("host add {host} --out {host}.creds")).await;
    }
    let first_life = format!(
        "hostname before; {ACCELBUS} agent join gpu-1.creds & until [ -e rename ]; do sleep 0.02; done
         kill $!; wait $!; hostname after"
    );
    let mut agent = lab.elsewhere(&first_life, "agent join gpu-2.creds");
    agent.env("ACCELBUS_HOME", lab.path("host")).env("ACCELBUS_RUN_AS", "self");
    let agent = lab.launch(agent).await;
    let admin = lab.admin().await;
    admin.wait(admin.shell("0", "sleep 1000").await, "running").await;

    lab.write("rename", "");

    agent.ended().await.failed(1, "1 running job as the host gpu-1");
}

#[tokio::test]
async fn sqlite_is_refused_on_a_network_file_system() {
    let lab = Lab::on_sqlite();
    let mount = "mkdir -p state; mount -t tmpfs server:/export/home state";

    for line in ["up", "restore backup"] {
        let ran = Ran::of(lab.elsewhere(mount, line)).await;
        ran.failed(1, "is on a network file system (server:/export/home")
            .failed(1, "ACCELBUS_HOME");
    }
}
