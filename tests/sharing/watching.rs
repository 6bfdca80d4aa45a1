//! What happens on the cards, as a scripted `nvidia-smi` tells it.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::{UNTIL_ENDED, end, row, until_its_row_has};
use crate::lab::{Lab, eventually};

const SCRIPT: &str = r#"#!/bin/sh
cd "$(dirname "$0")/.."
[ "$1" = topo ] && exec cat topo
echo "<nvidia_smi_log>$(cat card.?)</nvidia_smi_log>""#;

pub struct Smi<'a>(&'a Lab);

impl<'a> Smi<'a> {
    /// The agent's flags that go with it.
    pub const FLAGS: &'static str = "--sysfs sys --discover-every 100ms";

    /// With idle T4 cards.
    pub fn install(lab: &'a Lab, cards: u32) -> Self {
        fs::set_permissions(lab.write("bin/nvidia-smi", SCRIPT), fs::Permissions::from_mode(0o755))
            .unwrap();
        lab.write("sys/empty", "");
        (0..cards).for_each(|card| Self(lab).show(card, 0, &[]));
        Self(lab)
    }

    /// Each process is its pid, its type, its program and its MiB.
    pub fn show(&self, card: u32, load: u32, processes: &[(i32, &str, &str, u32)]) {
        let process = |(pid, kind, name, mib): &_| {
            format!(
                "<process_info><pid>{pid}</pid><type>{kind}</type><process_name>{name}</process_name>\
                 <used_memory>{mib} MiB</used_memory></process_info>"
            )
        };
        let processes: String = processes.iter().map(process).collect();
        let element = format!(
            "<gpu id=\"0000:0{card}:00.0\"><product_name>Tesla T4</product_name><uuid>GPU-{card}</uuid>\
             <fb_memory_usage><total>15360 MiB</total></fb_memory_usage>\
             <utilization><gpu_util>{load} %</gpu_util></utilization><processes>{processes}</processes></gpu>"
        );
        self.0.write(&format!("card.{card}"), element);
    }
}

#[tokio::test]
async fn an_outsider_keeps_jobs_off_its_card_until_it_ends_and_a_display_server_does_not() {
    let lab = Lab::new();
    let (smi, outsider) = (Smi::install(&lab, 2), std::process::id() as i32);
    smi.show(0, 90, &[(outsider, "C", "/opt/env/bin/python", 4000)]);
    smi.show(1, 0, &[(outsider, "G", "firefox", 9), (outsider, "C+G", "/usr/lib/xorg/Xorg", 9)]);
    lab.up(Smi::FLAGS).await;
    let admin = lab.admin().await;

    let [first, second] = [admin.shell("1", UNTIL_ENDED).await, admin.shell("1", "true").await];

    assert_eq!(admin.wait(first, "running").await["accelerators"][0]["index"], 1);
    let account = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    let whose = format!("{account}'s python (pid {outsider})");
    assert!(admin.waits_because(second, "outside_use").await.contains(&whose));
    assert!(
        row(&lab, "", 0)
            .await
            .ends_with(&format!("outside - {account} - shared in use by {whose}"))
    );
    smi.show(0, 0, &[]);
    assert_eq!(admin.wait(second, "completed").await["accelerators"][0]["index"], 0);
}

#[tokio::test]
async fn a_jobs_own_process_is_no_outsider_and_the_memory_that_it_takes_goes_to_no_other_job() {
    let lab = Lab::new();
    let smi = Smi::install(&lab, 1);
    lab.up(Smi::FLAGS).await;
    let admin = lab.admin().await;
    // With no environment, it is known only by its descent.
    let greedy = admin.shell("0.25", "env -i sleep 1000 & echo $! > pid; wait").await;
    let pid = lab.pid_in("pid").await;

    smi.show(0, 50, &[(pid, "C", "python", 9000)]);

    until_its_row_has(&lab, 0, "0.4 free; over its share").await;
    assert_eq!(lab.json(&format!("show {greedy}")).await["overrun_mib"], 9000);
    let events = lab.ok("events --type job.overrun --no-follow").await;
    assert!(
        events.ends_with("its share is 3840 MB, so it now holds 0.6 of the card\n"),
        "{events}"
    );
    let small = admin.shell("0.25", UNTIL_ENDED).await;
    admin.wait(small, "running").await;
    let large = admin.shell("0.5", "true").await;
    admin.waits_because(large, "busy").await;

    lab.ok(&format!("cancel {greedy}")).await;
    smi.show(0, 0, &[]);
    assert_eq!(admin.wait(large, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn an_idle_hold_is_flagged_and_is_stopped_only_once_its_project_says_so() {
    let lab = Lab::new();
    let smi = Smi::install(&lab, 2);
    lab.up(Smi::FLAGS).await;
    let admin = lab.admin().await;
    let busy = admin.shell("1", &format!("echo $$ > pid; {UNTIL_ENDED}")).await;
    smi.show(0, 80, &[(lab.pid_in("pid").await, "C", "python", 100)]);
    let hold: u64 = lab.ok("hold --gpu 1").await.trim().parse().unwrap();
    lab.ok("project update admin --idle-after 2s").await;

    let flagged =
        eventually("a job is idle", async || admin.feed("tracker", &["job.idle"]).await.pop())
            .await;

    assert_eq!(json!([flagged["data"]["id"], flagged["data"]["state"]]), json!([hold, "running"]));
    assert!(row(&lab, "", 1).await.ends_with("idle"));
    lab.ok("project update admin --stop-idle").await;
    assert_eq!(admin.wait(hold, "completed").await["end_cause"], "idle");
    end(&lab, busy);
    assert_eq!(admin.wait(busy, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn a_hold_is_not_idle_while_someone_is_connected_to_it_and_a_job_is() {
    let lab = Lab::new();
    Smi::install(&lab, 3);
    lab.up(Smi::FLAGS).await;
    let mut sessions = Vec::new();
    for (job, way) in [("hold", "exec"), ("hold", "attach"), ("submit", "exec")] {
        lab.ok(&format!("{job} --gpu 1 {}", if job == "hold" { "" } else { "-- sleep 1000" }))
            .await;
        let mut session = lab.spawn(&format!("{way} last -- sh -c 'echo inside; exec sleep 1000'"));
        session.says("inside").await;
        sessions.push(session);
    }

    lab.ok("project update admin --idle-after 1s --stop-idle").await;

    // The holds are older, so they would have been stopped by the same report.
    let admin = lab.admin().await;
    assert_eq!(admin.wait(4, "completed").await["end_cause"], "idle");
    for (id, session) in [2, 3].into_iter().zip(sessions) {
        assert_eq!(lab.json(&format!("show {id}")).await["state"], "running");
        session.kill().await;
    }
    for id in [2, 3] {
        assert_eq!(admin.wait(id, "completed").await["end_cause"], "idle");
    }
}

#[tokio::test]
async fn a_pair_of_cards_is_linked_or_else_on_one_numa_node() {
    let lab = Lab::new();
    Smi::install(&lab, 6);
    lab.write("topo", "GPU1\tSYS\tX\tSYS\tSYS\tNV4\tSYS\nGPU4\tSYS\tNV4\tSYS\tSYS\tX\tSYS\n");
    for (card, node) in [0, 0, 1, 0, 1, 1].iter().enumerate() {
        for (name, value) in [
            ("class", "0x030200"),
            ("vendor", "0x10de"),
            ("device", "0x1eb8"),
            ("numa_node", &node.to_string()),
        ] {
            lab.write(&format!("sys/bus/pci/devices/0000:0{card}:00.0/{name}"), value);
        }
    }
    lab.up(Smi::FLAGS).await;
    let admin = lab.admin().await;

    for expected in [[1, 4], [0, 3], [2, 5]] {
        let job = admin.wait(admin.shell("2", UNTIL_ENDED).await, "running").await;
        assert_eq!(
            json!([job["accelerators"][0]["index"], job["accelerators"][1]["index"]]),
            json!(expected)
        );
    }
}
