//! Makes this release's sample of a deployment, and of its hosts' messages.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    likeness::samples,
    sample::{Sample, files_in, run_sql, tar, without_this_machine},
    traffic::Traffic,
};
use crate::{
    lab::{Client, Lab, is_alive, signal, until},
    renting::cloud::{Cloud, offer},
};

pub const HOST: &str = "--simulate-gpus T4:3 --cpus 8 --memory 16G --no-cgroups";
/// These follow the clock, or tell of the moment.
const PASSING: [&str; 9] = [
    "warnings",
    "unreachable",
    "failing_since",
    "problem",
    "since",
    "spent",
    "left",
    "age_ms",
    "next",
];

fn shell(name: &str, script: &str, more: Value) -> Value {
    let mut job = json!({"name": name, "command": ["sh", "-c", script], "cwd": "/"});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

async fn enter_records(lab: &Lab, admin: &Client) {
    let cards = "name,device_type,acc_type,acc_capability,vendor_id,product_id,remotable,project,labels\n\
                 Alveo é,FPGA,Compute,XRT,XILINX,U250,1,vision,room=b12\n";
    let prices = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region\n\
                  large,L40S,2,32,256,3.5,1.25,north\nunpriced,L40S,4,64,512,,,north\n";
    lab.write("cards.csv", cards);
    lab.write("acme.csv", prices);
    lab.write("tiers.csv", "memory_gb,instance_type,hourly_cost\n0,small,0.5\n");
    for line in [
        "user add ann --project vision --out user/ann",
        "user add bob --project vision --out user/bob",
        "user revoke bob --project vision",
        "project update vision --quota 2",
        "accelerator import cards.csv",
        "profile create small --cpus 1.5 --memory 2G",
        "catalog import acme.csv",
        "tiers set acme tiers.csv",
        "budget set 50 --project vision --per month",
    ] {
        lab.ok(line).await;
    }
    admin.call("inventory.host.add", json!({"name": "gpu-9"})).await;
    let changes = json!({"cordoned": true, "reason": "no fans", "labels": {"room": "b12"}});
    admin.call("inventory.host.update", json!({"name": "gpu-9", "changes": changes})).await;
    let booking = json!({"name": "course", "project": "vision", "resources": {"gpu": 1},
        "starts_at": "2100-01-01T00:00:00Z", "ends_at": "2100-01-02T00:00:00Z"});
    admin.call("inventory.booking.create", booking).await;
    // Nothing can listen on port 0, so all of its events are still to be delivered.
    let add = "webhook add ci --project vision --type job.completed --url http://127.0.0.1:0/ci";
    lab.write("user/webhook-secret", lab.ok(add).await);
    lab.write("user/cookie", lab.visitor("--creds user/ann").await.cookie);
}

/// Gives the job once it is complete.
async fn on_a_rented_machine(lab: &Lab, flags: &str) -> Value {
    let admin = lab.admin().await;
    let cordon = |is_on: bool| json!({"name": "gpu-1", "changes": {"cordoned": is_on}});
    admin.call("inventory.host.update", cordon(true)).await;
    let id = lab.rent(&format!("--clean-env {flags}"), "cat input").await;
    let job = admin.wait(id, "completed").await;
    admin.call("inventory.host.update", cordon(false)).await;
    job
}

/// One of each outcome but `lost`, an array, and one on a machine that is given back.
async fn finish_jobs(lab: &Lab, ann: &Client) {
    let rich = "seq 1500; echo warned >&2; echo kept > $ACCELBUS_OUTPUT/model
        $ACCELBUS_BIN property set self loss 0.25";
    let rich = shell("rich", rich, json!({"resources": {"gpu": "0.5"}, "request_id": "once"}));
    lab.write("user/submit.json", rich.to_string());
    let first = ann.submit(rich).await;
    let failed = ann.submit(shell("failed", "echo no; exit 3", json!({"retries": 1}))).await;
    let cancelled = ann.submit(shell("cancelled", "sleep 600", json!({}))).await;
    ann.wait(cancelled, "running").await;
    ann.call("tracker.cancel", json!({"id": cancelled})).await;
    for job in [
        shell("skipped", "true", json!({"after": [failed]})),
        shell("late", "sleep 600", json!({"time_limit_ms": 100})),
        shell("too large", "true", json!({"resources": {"cpu": 999}, "queue_timeout_ms": 100})),
        json!({"name": "misspelt", "command": ["no-such-program"], "cwd": "/"}),
        shell("sweep", "true", json!({"array": "1,5%1"})),
    ] {
        ann.submit(job).await;
    }
    let unfinished =
        async || ann.call("tracker.list", json!({"unfinished": true})).await["jobs"].take();
    until("all have ended", async || unfinished().await == json!([])).await;
    assert!(!ann.log(first, "stdout").await.is_empty());
    let name = on_a_rented_machine(lab, "--creds user/ann --name rented").await["host"].take();
    ann.call("renter.rental.return", json!({"name": name})).await;
    lab.rentals(&["ended"]).await;
    crate::tracker::files::is_copied(ann, first).await;
}

/// A machine that is still rented, three jobs on the host, and four that wait for those.
async fn begin_jobs(lab: &Lab, admin: &Client) {
    let upload = on_a_rented_machine(lab, "--name idle").await["upload"].take();
    // Without a time limit, a job could not have the card that is booked.
    let on_a_card =
        || json!({"resources": {"gpu": 1}, "grace_ms": 600_000, "time_limit_ms": 3_600_000});
    let alone = format!(
        "echo $$ > {}; {}; echo alone",
        lab.path("alone").display(),
        lab.until_there_is("go")
    );
    let mut running = Vec::new();
    for (name, script) in [
        ("alone", alone.as_str()),
        ("cut off", "sleep 600"),
        ("stopping", "trap '' TERM; echo deaf; sleep 600"),
    ] {
        let id = admin.submit(shell(name, script, on_a_card())).await;
        admin.wait(id, "running").await;
        running.push(id);
    }
    admin.call("tracker.logs", json!({"id": running[2], "timeout_ms": 60_000})).await;
    admin.call("tracker.cancel", json!({"id": running[2]})).await;
    admin
        .call("tracker.update", json!({"id": running[1], "changes": {"time_limit_ms": 900_000}}))
        .await;
    let progress = json!({"id": running[1], "name": "progress", "value": {"done": 1, "total": 4}});
    admin.call("tracker.property.set", progress).await;
    for job in [
        shell(
            "waiting",
            "echo $WORD",
            json!({"env": {"WORD": "stored"}, "resources": {"gpu": 3}, "time_limit_ms": 60_000}),
        ),
        shell("array", "echo member", json!({"array": "1-2", "after_any": running})),
        json!({"name": "upload", "command": ["show"], "script": "#!/bin/sh\ncat input", "upload": upload, "after_any": running}),
    ] {
        admin.submit(job).await;
    }
}

fn drop_what_passes(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !PASSING.contains(&name.as_str()));
            fields.values_mut().for_each(drop_what_passes);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_what_passes),
        _ => {}
    }
}

async fn read_everything(admin: &Client) -> Vec<Value> {
    let lists = "tracker.list tracker.array.list inventory.accelerator.list inventory.host.list \
        inventory.project.list inventory.user.list inventory.profile.list inventory.booking.list \
        mapper.catalog.list mapper.tiers.list web.webhook.list renter.provider.list";
    let mut questions: Vec<_> = lists.split(' ').map(|list| (list, json!({}))).collect();
    // The admin's jobs and machine are still adding to their own.
    questions.extend([
        ("tracker.usage", json!({"project": "vision", "from": "2020-01-01"})),
        ("renter.rental.list", json!({"project": "vision"})),
        ("renter.budget.list", json!({"marker": "admin"})),
        ("mapper.catalog.skipped", json!({"provider": "acme", "origin": "imported"})),
        (
            "mapper.offers",
            json!({"resources": {"gpu": "L40S", "providers": ["acme"], "allow_spot": true}}),
        ),
    ]);
    for job in admin.call("tracker.list", json!({})).await["jobs"].as_array().unwrap() {
        let id = &job["id"];
        questions.push(("tracker.property.list", json!({"id": id})));
        questions.extend(job.get("output").map(|_| ("tracker.download", json!({"id": id}))));
        // Of these two, the broker alone has only the end.
        if job["state"] == "completed" && job["name"] != "rich" && job["name"] != "failed" {
            questions.push(("tracker.logs", json!({"id": id})));
        }
    }
    let mut answers = Vec::new();
    for (operation, request) in questions {
        let mut reply = admin.call(operation, request.clone()).await;
        drop_what_passes(&mut reply);
        if let Some(Value::Object(provider)) = reply.pointer_mut("/providers/0") {
            provider.retain(|name, _| !name.starts_with("offers"));
        }
        answers.push(json!({"operation": operation, "request": request, "reply": reply}));
    }
    for service in ["tracker", "inventory", "renter"] {
        let events = admin.feed(service, &[]).await;
        let brief =
            events.iter().map(|it| json!({"id": it["id"], "type": it["type"], "time": it["time"]}));
        let (request, events) =
            (json!({"limit": events.len(), "timeout_ms": 0}), Value::from_iter(brief));
        answers.push(json!({"operation": format!("{service}.events"), "request": request, "reply": {"events": events}}));
    }
    answers
}

fn lines(values: Vec<Value>) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

#[tokio::test]
#[ignore = "it writes to the repository, once for each release"]
async fn this_releases_sample() {
    let release = env!("CARGO_PKG_VERSION");
    let (lab, sample) = (Lab::on_sqlite(), Sample(samples("deployments").join(release)));
    fs::create_dir(&sample.0).expect("a release's sample is never made again");
    fs::create_dir(lab.path("user")).unwrap();
    // A restore leaves a row of its own.
    lab.up("--without agent").await.ctrl_c().await;
    lab.ok("backup empty.tgz").await;
    lab.ok("restore empty.tgz --force").await;
    let up = lab.up("--without agent").await;
    let admin = lab.admin().await;
    let traffic = Traffic::overhear(&admin).await;
    let agent = lab.start(&format!("agent --name gpu-1 {HOST}")).await;
    Cloud::added(&lab, &[offer("cheap", json!({}))], "--idle 1h").await;

    enter_records(&lab, &admin).await;
    finish_jobs(&lab, &Client::connect(&lab.url(), &lab.path("user/ann"), "vision", "ann").await)
        .await;
    begin_jobs(&lab, &admin).await;
    lab.write("user/answers.jsonl", lines(read_everything(&admin).await));
    lab.ok("backup backup.tgz").await;

    // One job ends with only its keeper to see it, and then the machine goes down under the others.
    signal(agent.pid, Signal::KILL);
    let exchanges = without_this_machine(&lab, &lines(traffic.exchanges()));
    up.ctrl_c().await;
    let alone = lab.pid_in("alone").await;
    lab.write("go", "");
    let keepers = lab.path("state/agents/gpu-1/keepers");
    let has_recorded = || {
        let mut records =
            files_in(&keepers).into_iter().flat_map(|it| fs::read_to_string(keepers.join(it)));
        records.any(|record| record.contains("YWxvbmUK"))
    };
    until("the keeper has recorded its log's tail", async || !is_alive(alone) && has_recorded())
        .await;
    let for_good =
        "UPDATE login SET record = json_set(record, '$.expires_at', '2100-01-01T00:00:00Z')";
    run_sql(&lab.path("state/web/web.db"), for_good);

    fs::create_dir(lab.path("backup")).unwrap();
    tar(&lab, "xf backup.tgz -C backup").await;
    // `up` and the agent make these anew.
    let is_kept = |file: &str| {
        !file.starts_with("nats/")
            && ![".creds", ".lock", "-wal", "-shm", "port.json"]
                .iter()
                .any(|end| file.ends_with(end))
    };
    for part in ["state", "backup", "user"] {
        sample.take(&lab, part, is_kept);
    }
    fs::write(samples(&format!("broker/{release}.jsonl")), exchanges).unwrap();
}
