//! What each page says.

use std::{fs, os::unix::fs::PermissionsExt};

use reqwest::Method;
use serde_json::json;

use super::{has, monitoring::Probe, receiver::Receiver};
use crate::{
    lab::{Lab, free_port, until},
    renting::cloud::{Cloud, offer},
};

pub const CATALOG: &str =
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region
large,H100,2,32,256,6.38,north
large,H100,2,32,256,6.38,south
small,T4,1,4,16,0.35,north
";

/// Has `nvidia-smi` show a T4 for each of these: its load, its memory in use, and a process on it.
pub fn show_cards(lab: &Lab, cards: &[(u8, u32, Option<u32>)]) {
    let card = |(index, (load, used, pid)): (usize, &(u8, u32, Option<u32>))| {
        let process = pid.map_or(String::new(), |pid| {
            format!("<process_info><pid>{pid}</pid><type>C</type><process_name>miner</process_name></process_info>")
        });
        format!(
            "<gpu id=\"00000000:1{index}:00.0\"><product_name>Tesla T4</product_name>\
             <uuid>GPU-aaaaaaaa-0000-4000-8000-00000000000{index}</uuid>\
             <fb_memory_usage><total>15360 MiB</total><used>{used} MiB</used></fb_memory_usage>\
             <utilization><gpu_util>{load} %</gpu_util></utilization><processes>{process}</processes></gpu>"
        )
    };
    let cards: String = cards.iter().enumerate().map(card).collect();
    lab.write(
        "cards.xml",
        format!("<?xml version=\"1.0\" ?>\n<nvidia_smi_log>{cards}</nvidia_smi_log>"),
    );
    if !lab.path("bin/nvidia-smi").exists() {
        let script =
            format!("#!/bin/sh\n[ \"$1\" = -q ] && exec cat {}", lab.path("cards.xml").display());
        fs::set_permissions(lab.write("bin/nvidia-smi", script), fs::Permissions::from_mode(0o755))
            .unwrap();
    }
}

#[tokio::test]
async fn the_fleet_shows_holders_load_and_memory_and_marks_idle_outside_and_missing_cards() {
    let lab = Lab::new();
    let (busy, quiet) = ((87, 7680, None), (0, 0, None));
    show_cards(&lab, &[busy, quiet, quiet, quiet, quiet]);
    lab.up("--discover-every 200ms").await;
    let (admin, ann) = (lab.admin().await, lab.member("vision", "ann").await);
    admin
        .call(
            "inventory.project.update",
            json!({"name": "vision", "changes": {"idle_after_ms": 1000, "quota": 4}}),
        )
        .await;
    let mut ids = Vec::new();
    for _ in 0..2 {
        ids.push(ann.shell("1", "sleep 600").await);
        ann.wait(ids[ids.len() - 1], "running").await;
    }
    show_cards(&lab, &[busy, quiet, (50, 1024, Some(std::process::id())), quiet]);

    let ann = lab.visitor("--creds ann.creds").await;
    let fleet = ann
        .sees(
            "/",
            "Free 1 In use 1 Held but idle 1 Outside use 1 Faulty or missing 1 Unavailable 0",
        )
        .await;
    let held = format!("0 T4 in use ann · job {} Load 87% Memory 8 of 16 GB", ids[0]);
    has(
        &fleet,
        &[
            "5 cards on 1 host",
            &held,
            "1 T4 idle ann",
            "2 T4 outside use",
            "miner (pid",
            "3 T4 free Load 0%",
            "4 T4 missing",
        ],
    );
    let idle = ann.read("/?state=idle").await;
    assert!(idle.contains("1 T4 idle") && !idle.contains("0 T4"), "{idle}");
    has(&ann.read("/?find=ANN").await, &["2 cards on 1 host"]);
    has(&ann.read("/?find=h100").await, &["No card matches"]);
    has(&ann.read("/jobs").await, &["running, idle"]);
    has(&ann.read("/usage").await, &["Project vision", "2 of 4 cards", "By user", "ann"]);

    // The readings of a card are for those who see it.
    let (card, owner) = (
        lab.json("accelerator list").await[0]["uuid"].take(),
        admin.call("inventory.project.get", json!({"name": "vision"})).await,
    );
    admin
        .call(
            "inventory.accelerator.update",
            json!({"uuid": card, "changes": {"project_id": owner["uuid"]}}),
        )
        .await;
    let bob = lab.member("speech", "bob").await;
    let reading = json!({"uuid": card, "busy_percent": 87, "used_memory_mib": 7680});
    let reads = async |who: &crate::lab::Client| {
        who.call("mapper.load", json!({})).await["hosts"][0]["cards"]
            .as_array()
            .unwrap()
            .contains(&reading)
    };
    until("a stranger no longer reads it", async || !reads(&bob).await).await;
    assert!(reads(&admin).await);
}

#[tokio::test]
async fn the_queue_is_in_the_planners_order_with_reasons_and_starts_and_an_array_is_one_row() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let (admin, visitor) = (lab.admin().await, lab.visitor("").await);
    lab.ok("run --name done -- true").await;
    lab.cli("run --name broken -- false").await;
    lab.ok("submit --gpu 1 --time-limit 1h --name holder -- sleep 600").await;
    admin.wait(4, "running").await;
    for flags in [
        "--name later",
        "--name urgent --priority 200",
        "--name follower --after 4",
        "--name huge --gpu 8",
        "--name sweep --array 1-500",
    ] {
        let gpu = if flags.contains("--gpu") { "" } else { "--gpu 1" };
        lab.ok(&format!("submit {gpu} --time-limit 2h {flags} -- sleep 600")).await;
    }

    admin.waits_because(9, "busy").await;
    let page = visitor.sees("/jobs", "Queue 504 jobs").await;
    let place = |name| page.find(name).unwrap_or_else(|| panic!("no {name} in: {page}"));
    assert!(
        ["holder", "urgent", "later", "huge", "9–508 sweep", "follower", "broken", "done"]
            .map(place)
            .is_sorted(),
        "{page}"
    );
    has(
        &page,
        &[
            "Other jobs hold",
            "#1 in 59m",
            "#2 in 2h59m",
            "It cannot start",
            "500 queued",
            "comes after",
        ],
    );
    let queue = admin.call("mapper.queue", json!({})).await;
    for entry in
        queue["entries"].as_array().unwrap().iter().filter(|it| it["cause"] != "never_fits")
    {
        let why = admin.call("mapper.explain", json!({"id": entry["id"]})).await;
        for field in ["cause", "queue_position", "estimated_start"] {
            assert_eq!(entry[field], why[field], "{field} of {entry}");
        }
    }
    let second = admin.call("mapper.queue", json!({"limit": 1, "marker": 1})).await;
    assert_eq!(
        json!([second["entries"], second["next_marker"]]),
        json!([[queue["entries"][1]], 2])
    );

    // However many newer arrays there are that belong to neither part.
    let array = json!({"command": ["true"], "array": "1-2", "after": [4]});
    futures_util::future::join_all((0..120).map(|_| admin.submit(array.clone()))).await;
    has(&visitor.read("/jobs").await, &["holder", "broken", "done"]);

    let failed = visitor.read("/jobs?show=failed").await;
    assert!(
        failed.contains("broken") && failed.contains("status 1") && !failed.contains("done"),
        "{failed}"
    );
    assert!(!visitor.read("/jobs?user=bob").await.contains("sleep"));
    assert_eq!(visitor.post("/arrays/9/cancel").await, 303);
    visitor.sees("/jobs?show=completed&user=admin", "500 cancelled").await;
    assert!(!visitor.read("/jobs?show=completed&user=bob").await.contains("sweep"));
    has(
        &visitor.read("/jobs?array=9&show=cancelled").await,
        &["Array 9–508", "sweep [500]", "sweep [401]", "More"],
    );
    has(&visitor.get("/jobs?array=9&show=cancelled").await.1, &["after=409"]);
    has(&visitor.read("/jobs?array=9&show=cancelled&after=409").await, &["sweep [400]"]);

    for (path, status, cause) in [
        ("/jobs?show=eclipse", 400, "no state or outcome"),
        ("/jobs?user=a.b", 400, "no user name"),
        ("/jobs/999", 404, "no job 999"),
        ("/jobs/x", 404, "no job `x`"),
        ("/usage?days=0", 400, "from 1 to 366"),
        ("/nowhere", 404, "no such page"),
    ] {
        let answer = visitor.get(path).await;
        assert!(answer.0 == status && answer.1.contains(cause), "{path}: {answer:?}");
    }
}

#[tokio::test]
async fn a_job_shows_each_attempt_and_the_end_of_a_long_log_even_without_a_mapper() {
    let lab = Lab::with("--without mapper").await;
    let (mapper, visitor) = (lab.start("serve mapper").await, lab.visitor("").await);
    lab.ok("run --retries 1 -- sh -c '[ $ACCELBUS_ATTEMPT = 2 ] && seq 400000'").await;
    mapper.kill().await;
    lab.ok("submit --name waiter -- true").await;

    has(
        &visitor.read("/jobs/2").await,
        &["succeeded", "Attempt 1 on gpu-1", "status 1", "Attempt 2 on gpu-1", "$0, own host"],
    );
    let whole: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    assert!(visitor.get("/jobs/2/log.txt").await == (200, whole.clone()));
    let tail = visitor.request(Method::GET, "/jobs/2/log").send().await.unwrap();
    let skipped: usize = tail.headers()["accelbus-skipped"].to_str().unwrap().parse().unwrap();
    assert!((100_000..300_000).contains(&(whole.len() - skipped)), "{skipped}");
    let (_, whole_lines) = whole[skipped..].split_once('\n').unwrap();
    let pieces: Vec<String> = serde_json::from_str(&tail.text().await.unwrap()).unwrap();
    assert!(pieces == [whole_lines]);

    has(&visitor.read("/jobs").await, &["Not in order", "waiter"]);
    has(&visitor.read("/jobs/3").await, &["The reason is unknown"]);
    has(&visitor.read("/").await, &["gpu-1"]);
    assert_eq!(visitor.get("/prices").await.0, 503);
}

#[tokio::test]
async fn offers_are_searched_and_plotted_and_a_bad_search_says_why() {
    let lab = Lab::with("--without agent").await;
    lab.write("prices.csv", CATALOG);
    lab.ok("catalog import prices.csv --provider acme").await;
    let visitor = lab.visitor("").await;

    has(
        &visitor.read("/prices").await,
        &[
            "$0.35 1 × T4 16 GB 4 16 GB acme small north",
            "$6.38 2 × H100 160 GB 32 256 GB acme large north and 1 more",
        ],
    );
    // From 10 to 200 GB, and from $0.20 to $10, both by ratio.
    has(&visitor.get("/prices").await.1, &["left:15.7%;bottom:14.3%", "left:92.6%;bottom:88.5%"]);
    assert!(!visitor.read("/prices?gpu=80GB&max_price=%247").await.contains("T4"));
    has(&visitor.read("/prices?gpu=H100:8").await, &["No offer matches"]);
    has(&visitor.read("/prices?cpus=many").await, &["Cores must be a number, not `many`"]);
}

#[tokio::test]
async fn a_rented_job_shows_its_price_and_then_its_cost_which_counts_against_the_budget() {
    let (lab, metrics) = (Lab::new(), Probe(free_port()));
    lab.up(&format!("--without agent {}", metrics.flag())).await;
    let cloud = Cloud::added(&lab, &[offer("cheap", json!({}))], "--idle 0").await;
    cloud.hold("boot");
    let (visitor, receiver) = (lab.visitor("").await, Receiver::down().start().await);
    lab.ok(&format!(
        "webhook add rent --project admin --format ntfy --type rental.ended --url {}",
        receiver.url("/")
    ))
    .await;
    let id = lab.rent("", &format!("{}; sleep 1", lab.until_there_is("go"))).await;

    visitor.sees("/jobs", "A machine is starting for it at sky").await;
    cloud.release("boot");
    visitor.sees(&format!("/jobs/{id}"), "Cost $36.00/h").await;
    has(&visitor.read("/").await, &["rented from sky at $36.00/h"]);
    has(&visitor.read("/usage").await, &["of $100.00 today, and $", "reserved"]);
    metrics.reads("rentals{provider=\"sky\",state=\"ready\"} 1.0").await;
    metrics.reads("rented_dollars_per_hour{project=\"admin\"} 36.0").await;
    lab.write("go", "");
    let rental = lab.rentals(&["ended"]).await.remove(0);
    let dollars = |cost: &serde_json::Value| {
        format!("${:.2}", (cost.as_f64().unwrap() * 100.0).round() / 100.0)
    };
    let cost = dollars(&lab.json(&format!("show {id}")).await["cost"]);
    has(&visitor.read(&format!("/jobs/{id}")).await, &[&format!("Cost {cost} ")]);
    has(
        &visitor.read("/usage").await,
        &[&format!("Spent on renting {}", dollars(&rental["cost"]))],
    );
    has(&receiver.gets(1, "/").await[0].body, &["provider sky", "instance_type cheap"]);
}
