//! A rental's life when all goes well, and when it begins.

use std::fs;

use serde_json::{Value, json};

use super::cloud::{Cloud, KEY, offer};
use crate::lab::{ACCELBUS, Lab, Ran, until};

fn seconds(time: &Value) -> f64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64 / 1000.0
}

#[tokio::test]
async fn with_the_own_cards_full_a_job_rents_runs_and_its_machine_is_given_back() {
    let lab = Lab::new();
    let up = lab.up("--simulate-gpus H100:1 --listen 127.0.0.1").await;
    let dear = offer("dear", json!({"hourly_cost": 40}));
    let cloud = Cloud::new(&lab, &[dear, offer("cheap", json!({"bare": true}))]);
    cloud.add(&format!("--broker-url tls://127.0.0.1:{} --idle 0", lab.port)).await.succeeded();
    lab.ok("budget set 100 --project admin --per day").await;
    // In several parts, and far smaller than an unoptimised build.
    let agent = format!("#!/bin/sh\nexec {ACCELBUS} \"$@\"\n{}", "#\n".repeat(600_000));
    lab.write("state/renter/agent", &agent);
    let hog = lab.submit("--gpu 1 --time-limit 1h -- sleep 1000").await;

    let script =
        "seq 200000; cp input \"$ACCELBUS_OUTPUT\"; env > \"$ACCELBUS_OUTPUT/env\"; sleep 1";
    let id = lab.rent("--env NAMED=yes", script).await;

    lab.ok(&format!("wait {id}")).await;
    until("the machine is given back", async || lab.json("rentals --open").await == json!([]))
        .await;
    let ([made], [deleted]) = (&cloud.log("made")[..], &cloud.log("deleted")[..]) else { panic!() };
    let (rental, job) =
        (lab.json("rentals").await[0].take(), lab.json(&format!("show {id}")).await);
    assert_eq!(
        json!([rental["name"], rental["instance_type"], rental["end_cause"]]),
        json!([made["name"], "cheap", "idle"])
    );
    assert_eq!((&job["host"], cloud.machines()), (&made["name"], vec![]));
    assert_eq!(lab.json("hosts").await.as_array().unwrap().len(), 1);
    assert_eq!(lab.json(&format!("show {hog}")).await["state"], "running");

    // A cent for each second that was begun, over all the time that the provider had it.
    let (from, to) = (seconds(&rental["started_at"]), seconds(&rental["ended_at"]));
    assert!(from <= made["at"].as_f64().unwrap() && deleted["at"].as_f64().unwrap() <= to + 0.001);
    assert_eq!(rental["cost"], (((to - from) * 1000.0).round() / 1000.0).ceil() / 100.0);
    let ran = seconds(&job["completed_at"]) - seconds(&job["started_at"]);
    assert!((job["cost"].as_f64().unwrap() - ran / 100.0).abs() < 0.00002, "{job:#}");
    let budget = lab.json("budget").await[0].take();
    assert_eq!(json!([budget["spent"], budget["reserved"]]), json!([rental["cost"], 0.0]));

    let log: String = (1..=200_000).map(|line| format!("{line}\n")).collect();
    assert!(lab.ok(&format!("logs {id}")).await == log, "the log is not whole");
    lab.ok(&format!("download {id} --out result")).await;
    assert_eq!(lab.lines("result/input"), ["from the upload"]);
    let variables = lab.lines("result/env");
    assert!(variables.contains(&"NAMED=yes".into()), "{variables:?}");
    assert!(!variables.iter().any(|line| line.starts_with("ACCELBUS_PORT=")), "{variables:?}");

    let home = lab.path("cloud/machines").join(made["id"].as_str().unwrap());
    let fetched = home.join("rented").join(made["name"].as_str().unwrap()).join("accelbus");
    assert!(fs::read_to_string(fetched).unwrap() == agent);
    let said = [
        lab.ok("events --all --no-follow --json").await,
        lab.ok("provider list --json").await,
        format!("{:?}{variables:?}{rental}", cloud.log("asked")),
        up.ctrl_c().await.stderr,
    ];
    assert!(said[0].contains("accelbus.rental.ended") && !said.concat().contains(KEY));
}

#[tokio::test]
async fn a_machine_is_reused_by_its_user_alone_and_its_token_works_once() {
    let lab = Lab::with("").await;
    let cloud = Cloud::added(&lab, &[offer("two", json!({"gpu_count": 2}))], "--idle 1h").await;
    lab.ok("budget set 100 --project admin --per day --max-machines 1").await;
    lab.ok("project update admin --quota 1").await;
    let (admin, colleague) = (lab.admin().await, lab.member("admin", "colleague").await);
    let plain = lab.submit("--gpu 1 --upload --cwd work -- true").await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(lab.rent("", &lab.until_there_is("go")).await);
    }
    let theirs = lab.rent("--creds colleague.creds", "true").await;

    let name = admin.wait(ids[0], "running").await["host"].take();
    assert_eq!(admin.wait(ids[1], "running").await["host"], name);
    let raised = lab.cli(&format!("update {} --time-limit 2h", ids[0])).await;
    raised.failed(1, "the budget covers only for its present time limit");
    let mut thief = lab.program("sh");
    let machine = cloud.log("made")[0]["id"].as_str().unwrap().to_owned();
    thief
        .arg(format!("cloud/machines/{machine}/bootstrap"))
        .env("ACCELBUS_HOME", lab.path("thief"));
    Ran::of(thief).await.failed(1, "this token is spent");
    lab.write("go", "");

    assert_eq!(admin.outcomes(&ids).await, json!({"succeeded": 3}));
    assert_eq!(admin.wait(ids[2], "completed").await["host"], name);
    assert!(colleague.waits_because(theirs, "budget").await.contains("allows 1 machine at once"));
    admin.waits_because(plain, "never_fits").await;
    assert_eq!(lab.rentals(&["ready"]).await[0]["attempts"], 3);

    lab.cli("provider remove sky").await.failed(1, "still has");
    let other = lab.write("other.sh", "#!/bin/sh\necho '{\"machines\": [], \"offers\": []}'");
    fs::set_permissions(other, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    lab.cli("provider add sky --command other.sh").await.failed(1, "was not found with the new");
    lab.ok(&format!("rentals return {}", name.as_str().unwrap())).await;
    assert_ne!(admin.wait(theirs, "completed").await["host"], name);
    assert_eq!(admin.call("tracker.get", json!({"id": plain})).await["state"], "queued");
}

#[tokio::test]
async fn own_cards_come_first_and_a_job_rents_only_for_a_wait_longer_than_it_allows() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let two = offer("two", json!({"gpu_count": 2, "hourly_cost": 6.38}));
    let (cloud, admin) = (Cloud::added(&lab, &[two], "--idle 0").await, lab.admin().await);
    let submit = async |flags: &str| {
        lab.submit(&format!("--gpu 1 --time-limit 2h --upload --cwd work {flags} -- true")).await
    };
    let host = async |id| admin.wait(id, "completed").await["host"].take();
    assert_eq!(host(submit("--rent now").await).await, "gpu-1");

    let hog = lab.submit("--gpu 1 --time-limit 40m -- sleep 1000").await;
    admin.wait(hog, "running").await;
    let patient = submit("--rent 1h").await;
    let why = admin.call("mapper.explain", json!({"id": patient})).await;
    let rental = &why["rental"];
    assert!(why["estimated_start"].is_string(), "{why:#}");
    assert_eq!(
        json!([rental["instance_type"], rental["cost"], rental["startup_ms"], rental["rentable"]]),
        json!(["two", 12.76, 120_000, true])
    );
    let never = submit("").await;
    let said = lab.ok(&format!("why {never}")).await;
    assert!(
        said.contains("Or rent now: sky two (2 x H100) at $6.38/h, about $12.76 for its 2h limit"),
        "{said}"
    );

    assert_ne!(host(submit("--rent 30m").await).await, "gpu-1");
    lab.rentals(&["ended"]).await;

    // A card that comes free while a machine boots takes the job.
    cloud.hold("boot");
    let late = submit("--rent now").await;
    lab.rentals(&["ended", "booting"]).await;
    admin.waits_because(late, "renting").await;
    lab.ok(&format!("cancel {hog}")).await;
    for id in [patient, never, late] {
        assert_eq!(host(id).await, "gpu-1");
    }
    assert_eq!(lab.rentals(&["ended", "ended"]).await[1]["end_cause"], "idle");
    assert_eq!(cloud.machines(), [""; 0]);
}

#[tokio::test]
async fn what_keeps_a_job_from_being_rented_for_is_said_before_anything_is_spent() {
    let lab = Lab::with("").await;
    let cloud = Cloud::new(&lab, &[offer("one", json!({}))]);
    for (flags, cause) in [
        ("--upload --cwd work", "needs a time limit (--time-limit)"),
        ("--time-limit 1h", "needs an upload (--upload) or an image (--image)"),
        ("--time-limit 1h --upload --cwd work --host gpu-1", "names your own hosts"),
    ] {
        lab.cli(&format!("submit --rent now {flags} -- true")).await.failed(1, cause);
    }
    lab.cli("submit --rent soon -- true").await.failed(2, "never, now, or the longest wait");
    lab.cli("provider add sky --command absent").await.failed(1, "the renter cannot run");
    lab.cli("provider add acme --key-file key")
        .await
        .failed(1, "none of tensordock, lambda and runpod");

    let submit = "submit --gpu 1 --rent now --time-limit 1h --upload --cwd work -- true";
    assert!(lab.cli(submit).await.stderr.contains("no provider is configured"));
    let unreachable = "no address that a rented machine could reach";
    assert!(cloud.add("").await.stderr.contains(unreachable));
    lab.ok("budget set 100 --project admin --per month").await;
    assert!(lab.ok("why last").await.contains(unreachable));
    lab.cli("update last --time-limit none").await.failed(1, "needs a time limit");

    lab.member("lab", "member").await;
    lab.ok("cancel last").await;
    cloud.add(&format!("--broker-url {}", lab.url())).await.succeeded();
    let warned = lab.cli(&submit.replace("submit", "submit --creds member.creds")).await;
    assert!(warned.stderr.contains("lab has no budget"), "{warned:#?}");
    let misspelt = lab.cli(&submit.replace("submit", "submit --provider skye")).await;
    assert!(misspelt.stderr.contains("it names `skye`, and the providers here are sky"));
    let offers = lab.json("offers --gpu H100 --provider sky --creds member.creds").await;
    assert_eq!(json!([offers[0]["instance_type"], offers[0]["in_stock"]]), json!(["one", true]));
    assert_eq!((lab.json("rentals").await, cloud.log("asked")), (json!([]), vec![]));
}
