//! What records mean for jobs: any accelerator, owners and profiles.

use serde_json::{Value, json};

use crate::lab::Lab;

#[tokio::test]
async fn a_job_gets_an_fpga_with_aes_to_itself_and_finds_it_in_its_environment() {
    let lab = Lab::with("--cpus 4").await;
    let admin = lab.admin().await;
    admin.create(json!({"host": "gpu-1", "acc_capability": "FFT"})).await;
    let record = admin.create(json!({"host": "gpu-1", "pci_address": "0000:3b:00.0"})).await;
    let script = "echo $ACCELBUS_ACCELERATORS; printenv ACCELBUS_ACCELERATORS_JSON; until [ -e go ]; do sleep 0.02; done";

    let first = lab.submit(&format!("--accelerator FPGA:AES -- sh -c '{script}'")).await;
    let second = lab.submit("--accelerator fpga:aes -- test -e go").await;

    assert!(admin.waits_because(second, "busy").await.contains("Job 2 holds"));
    lab.write("go", "");
    assert_eq!(admin.outcomes(&[first, second]).await, json!({"succeeded": 2}));
    let printed = lab.ok("logs 2").await;
    let (uuids, details) = printed.split_once('\n').unwrap();
    let details: Value = serde_json::from_str(details).unwrap();
    assert_eq!(uuids, record["uuid"]);
    assert_eq!(
        (&details[0]["name"], &details[0]["pci_address"]),
        (&record["name"], &record["pci_address"])
    );
}

#[tokio::test]
async fn only_a_remotable_accelerator_serves_a_job_on_another_host() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2").await;
    let admin = lab.admin().await;
    let record = admin.create(json!({"host": "gpu-2"})).await;
    let id = lab.submit("--host gpu-1 --accelerator FPGA:AES -- true").await;
    assert!(admin.waits_because(id, "never_fits").await.contains("1 x FPGA with AES"));

    admin.change(&record, json!({"remotable": 1})).await;

    let job = admin.wait(id, "completed").await;
    assert_eq!((&job["outcome"], &job["host"]), (&json!("succeeded"), &json!("gpu-1")));
    assert_eq!(job["accelerators"][0]["host"], "gpu-2");
}

#[tokio::test]
async fn an_owned_card_serves_only_its_owner_and_gpus_shows_each_member_their_view() {
    let lab = Lab::with("--simulate-gpus T4:3").await;
    let (ann, bob) = (lab.member("vision", "ann").await, lab.member("speech", "bob").await);
    let cat = lab.member("vision", "cat").await;
    lab.ok("accelerator update 1 --project vision --user ann").await;
    lab.ok("accelerator update 2 --project vision").await;

    let mut cards = Vec::new();
    for member in [&bob, &cat] {
        let job = member.wait(member.shell("1", "exec sleep 1000").await, "running").await;
        cards.push(job["accelerators"][0]["index"].clone());
        member.waits_because(member.shell("1", "true").await, "busy").await;
    }
    let job = ann.wait(ann.shell("1", "true").await, "completed").await;
    cards.push(job["accelerators"][0]["index"].clone());

    assert_eq!(cards, [2, 1, 0]);
    let pair = bob.shell("2", "true").await;
    assert!(bob.waits_because(pair, "never_fits").await.contains("owned by another project"));
    let view = async |user: &str| {
        let rows = lab.json(&format!("gpus --creds {user}.creds")).await;
        let brief = |row: &Value| {
            format!("{} {} {}", row["owner"], row["state"], row["user"]).replace('"', "")
        };
        rows.as_array().unwrap().iter().map(brief).collect::<Vec<_>>()
    };
    assert_eq!(view("ann").await, ["vision/ann free null", "vision held cat", "shared held null"]);
    assert_eq!(view("bob").await, ["shared held bob"]);
    assert!(lab.ok("gpus --creds ann.creds").await.contains("another project"));
    assert_eq!(lab.json("accelerator update 1 --project shared").await["user_id"], Value::Null);
}

#[tokio::test]
async fn a_profile_gives_what_the_job_leaves_out() {
    let lab = Lab::with("--cpus 8 --memory 32G --simulate-gpus A100:2,T4").await;
    let resources = async |flags: &str| {
        lab.ok(&format!("run {flags} -- true")).await;
        lab.json("show last").await["resources"].take()
    };
    for (name, cpu, memory, disk) in [
        ("minimal", 0.5, 1.0, 10.0),
        ("basic", 2.0, 4.0, 20.0),
        ("recommended", 4.0, 16.0, 100.0),
        ("performance", 8.0, 32.0, 500.0),
    ] {
        let expected = json!({
            "profile": name, "cpu": cpu, "memory_gb": memory, "storage_gb": disk, "allow_spot": name == "minimal",
        });
        assert_eq!(resources(&format!("--profile {name}")).await, expected);
    }

    lab.ok("profile create train --gpu A100:2 --cpus 4").await;
    lab.ok("profile update train --memory 24G").await;

    let mut expected = json!({"profile": "train", "cpu": 1.0, "memory_gb": 24.0, "gpu_count": 2, "gpu_models": ["A100"]});
    assert_eq!(resources("--profile train --cpus 1").await, expected);
    (expected["gpu_count"], expected["gpu_models"]) = (json!(1), json!(["T4"]));
    assert_eq!(resources("--profile train --cpus 1 --gpu T4").await, expected);
    let admin = lab.admin().await;
    let tier = admin
        .call("mapper.map", json!({"provider": "tensordock", "resources": {"profile": "train"}}))
        .await;
    assert_eq!(tier["instance_type"], "rtx4090-24gb");
    let page =
        admin.call("inventory.profile.list", json!({"marker": "performance", "limit": 1})).await;
    assert_eq!(
        (&page["profiles"][0]["name"], &page["next_marker"]),
        (&json!("recommended"), &json!("recommended"))
    );
    lab.cli("profile delete basic").await.failed(1, "built in");
    lab.cli("profile create odd --gpu H1OO").await.failed(1, "the nearest is H100");
    lab.ok("profile delete train").await;
    lab.cli("submit --profile train -- true")
        .await
        .failed(1, "there is no profile `train`; the profiles are minimal");
}
