//! Metrics, health routes and JSON logs.

use std::{collections::BTreeSet, fs};

use rustix::process::Signal;
use serde_json::Value;

use super::{has, pages::show_cards, receiver::Receiver};
use crate::lab::{Lab, LastSeen, answer, free_port, http, in_repository, signal, until};

pub struct Probe(pub u16);

impl Probe {
    pub fn flag(&self) -> String {
        format!("--metrics-listen 127.0.0.1:{}", self.0)
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        answer(http().get(format!("http://127.0.0.1:{}{path}", self.0))).await
    }

    pub async fn reads(&self, sample: &str) {
        let mut last = LastSeen(String::new());
        until(&format!("the metrics have {sample}"), async || {
            last.0 = self.get("/metrics").await.1;
            last.0.lines().any(|line| line == format!("accelbus_{sample}"))
        })
        .await
    }
}

#[tokio::test]
async fn each_part_says_whether_it_is_ready_and_one_job_can_be_followed_through_all_logs() {
    let (lab, receiver) = (Lab::new(), Receiver::down().start().await);
    let names = ["inventory", "tracker", "mapper", "web", "renter", "agent"];
    let up = lab.up(&format!("--without {}", names.join(","))).await;
    let mut parts = Vec::new();
    for name in names {
        let (probe, serve) = (Probe(free_port()), if name == "agent" { "" } else { "serve" });
        let process =
            lab.start(&format!("{serve} {name} --log-format json {}", probe.flag())).await;
        let state = if name == "agent" { "connected" } else { "leader" };
        assert_eq!(probe.get("/readyz").await, (200, format!("{name}: {state}\n")));
        probe.reads(&format!("connected{{part=\"{name}\"}} 1.0")).await;
        parts.push((name, probe, process));
    }
    lab.ok(&format!("webhook add ci --project admin --url {}", receiver.url("/"))).await;
    lab.ok("run -- true").await;
    parts[3].2.says("delivered").await;
    parts[1].1.reads("jobs_completed_total{project=\"admin\",outcome=\"succeeded\"} 1").await;
    let standby = Probe(free_port());
    lab.spawn(&format!("serve mapper {}", standby.flag())).says("standby").await;
    assert_eq!(standby.get("/readyz").await, (200, "mapper: standby\n".into()));
    assert!(!standby.get("/metrics").await.1.contains("accelbus_cards"));

    up.ctrl_c().await;
    let mut story = Vec::new();
    for (name, probe, process) in parts {
        until(&format!("the {name} is not ready"), async || probe.get("/readyz").await.0 == 503)
            .await;
        assert_eq!(probe.get("/healthz").await.0, 200);
        crate::lab::signal(process.pid, rustix::process::Signal::KILL);
        for line in process.ended().await.stderr.lines() {
            let line: Value = serde_json::from_str(line).expect(line);
            story.extend(
                (line["job"] == 2)
                    .then(|| format!("{name}: {}", line["message"].as_str().unwrap())),
            );
        }
    }
    story.dedup();
    has(
        &story.join("\n"),
        &[
            "tracker: job 2 queued\ntracker: job 2 assigned",
            "tracker: job 2 completed",
            "web: delivered accelbus.job.completed",
            "agent: starting",
            "agent: ended",
        ],
    );
}

#[tokio::test]
async fn a_job_that_fits_yet_waits_is_counted_and_the_rules_and_panels_name_only_metrics_that_exist()
 {
    let (lab, probe) = (Lab::new(), Probe(free_port()));
    show_cards(&lab, &[(87, 1024, None)]);
    lab.up(&format!("--without tracker,mapper,agent {}", probe.flag())).await;
    let (of_tracker, of_mapper) = (Probe(free_port()), Probe(free_port()));
    let tracker = lab.start(&format!("serve tracker {}", of_tracker.flag())).await;
    lab.start(&format!("serve mapper {}", of_mapper.flag())).await;
    lab.start("agent --name gpu-1 --discover-every 200ms").await;
    lab.ok(&format!("webhook add dead --project admin --url {}", Receiver::down().url("/"))).await;
    lab.cli("show 99").await.failed(1, "no job 99");
    lab.ok("project update admin --quota 5").await;
    crate::renting::cloud::Cloud::added(&lab, &[], "").await;
    lab.ok("run -- true").await;
    lab.ok("submit -- sleep 600").await;
    lab.ok("submit --gpu 2 -- true").await;

    // One that can never fit is no cause for this alarm.
    of_mapper.reads("queued_jobs{project=\"admin\",cause=\"never_fits\"} 1.0").await;
    for sample in [
        "fitting_jobs 0.0",
        "cards{model=\"T4\",state=\"free\"} 1.0",
        "card_busy_ratio{host=\"gpu-1\",card=\"0\"} 0.87",
    ] {
        of_mapper.reads(sample).await;
    }
    // The card is free once the booking is over, but by then no tracker takes the mapper's proposal.
    let admin = lab.admin().await;
    lab.ok("project add other").await;
    let booking = serde_json::json!({"name": "all", "project": "other", "resources": {"gpu": 1}, "ends_at": "2999-01-01T00:00:00Z"});
    admin.call("inventory.booking.create", booking).await;
    let id = admin.shell("1", "true").await;
    admin.waits_because(id, "booked").await;
    until("the webhook has failed", async || {
        probe.get("/metrics").await.1.contains("webhook_posts_total{")
    })
    .await;
    let mut metrics = of_tracker.get("/metrics").await.1;
    signal(tracker.pid, Signal::STOP);
    admin.call("inventory.booking.delete", serde_json::json!({"name": "all"})).await;
    of_mapper.reads("fitting_jobs 1.0").await;
    tracker.kill().await;
    of_mapper.reads("fitting_jobs 1.0").await;
    lab.start("serve tracker").await;
    admin.wait(id, "completed").await;
    of_mapper.reads("fitting_jobs 0.0").await;

    // Only a machine that is rented has these, as in the test of its pages.
    metrics += "accelbus_rentals accelbus_rented_dollars_per_hour ";
    metrics += &(probe.get("/metrics").await.1 + &of_mapper.get("/metrics").await.1);
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words
            .filter(|word| word.trim_end_matches('_').starts_with("accelbus_"))
            .map(Into::into)
            .collect()
    };
    for file in
        ["deploy/monitoring/alerts.yml", "deploy/monitoring/grafana.json", "docs/operations.md"]
    {
        let named = names(&fs::read_to_string(in_repository(file)).unwrap());
        assert!(named.contains("accelbus_fitting_jobs"), "{file}");
        assert_eq!(Vec::from_iter(named.difference(&names(&metrics))), [""; 0], "{file}");
    }
}

#[tokio::test]
async fn promtool_finds_nothing_wrong_with_the_metrics() {
    let probe = Probe(free_port());
    let lab = Lab::with(&format!("--simulate-gpus T4 {}", probe.flag())).await;
    lab.ok("run --gpu 1 -- true").await;
    probe.reads("jobs_completed_total{project=\"admin\",outcome=\"succeeded\"} 1").await;
    let metrics = lab.write("metrics", probe.get("/metrics").await.1);

    let mut promtool = lab.program(
        std::env::var_os("ACCELBUS_PROMTOOL").expect("set ACCELBUS_PROMTOOL, or use scripts/dev"),
    );
    promtool.args(["check", "metrics"]).stdin(fs::File::open(metrics).unwrap());

    crate::lab::Ran::of(promtool).await.succeeded();
}
