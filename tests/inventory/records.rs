//! Create, get, update and delete.

use serde_json::{Value, json};

use super::fpga;
use crate::lab::Lab;

#[tokio::test]
async fn a_record_is_created_changed_and_deleted_and_each_step_is_an_event() {
    let lab = Lab::with("--without agent").await;
    let admin = lab.admin().await;

    let created =
        admin.create(json!({"description": "left", "remotable": true, "labels": {"a": "b"}})).await;
    let which = json!({"uuid": created["uuid"]});
    assert_eq!(
        (&created["id"], &created["revision"], &created["remotable"]),
        (&json!(1), &json!(1), &json!(1))
    );
    assert_eq!((&created["project_id"], &created["status"]), (&Value::Null, &json!("available")));
    assert_eq!(admin.call("inventory.accelerator.get", which.clone()).await, created);

    let changed = admin.change(&created, json!({"name": "right", "description": null})).await;
    let mut expected = created.clone();
    (expected["name"], expected["description"]) = (json!("right"), Value::Null);
    (expected["revision"], expected["updated_at"]) = (json!(2), changed["updated_at"].clone());
    assert_eq!(changed, expected);
    assert_eq!(
        admin.change(&created, json!({"name": "right"})).await,
        changed,
        "no change is none"
    );

    assert_eq!(admin.call("inventory.accelerator.delete", which.clone()).await, changed);
    assert_eq!(admin.refusal("inventory.accelerator.get", which).await["code"], "not_found");
    let types = ["accelerator.created", "accelerator.updated", "accelerator.deleted"];
    let events = admin.feed("inventory", &types).await;
    let seen: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(seen, types.map(|name| format!("accelbus.{name}")));
    assert_eq!(events[1]["data"], changed);
}

#[tokio::test]
async fn each_bad_field_is_refused_by_name() {
    let lab = Lab::with("--without agent").await;
    let admin = lab.admin().await;
    let record = admin.create(json!({})).await;
    let refusal = async |operation: &str, body: Value| {
        let error = admin.refusal(&format!("inventory.accelerator.{operation}"), body).await;
        format!("{} {}", error["code"].as_str().unwrap(), error["field"].as_str().unwrap())
    };

    for field in fpga(json!({})).as_object().unwrap().keys() {
        assert_eq!(refusal("create", fpga(json!({field: null}))).await, format!("invalid {field}"));
        let cleared = json!({"uuid": record["uuid"], "changes": {field: null}});
        assert_eq!(refusal("update", cleared).await, format!("invalid changes.{field}"));
    }
    for (fields, expected) in [
        (json!({"uuid": record["uuid"]}), "conflict uuid"),
        (json!({"remotable": 2}), "invalid remotable"),
        (json!({"memory_mib": -1}), "invalid memory_mib"),
        (json!({"project_id": "vision"}), "invalid project_id"),
        (json!({"name": "x".repeat(300)}), "too_large name"),
        (json!({"colour": "red"}), "invalid colour"),
    ] {
        assert_eq!(refusal("create", fpga(fields)).await, expected);
    }
    let other = json!({"uuid": record["uuid"], "changes": {"uuid": uuid::Uuid::new_v4()}});
    assert_eq!(refusal("update", other).await, "invalid changes.uuid");
    let stale = json!({"uuid": record["uuid"], "changes": {"name": "x"}, "revision": 7});
    assert_eq!(refusal("update", stale).await, "conflict revision");
    assert_eq!(admin.records(json!({})).await, [record]);
}

#[tokio::test]
async fn records_request_ids_and_used_ids_survive_kill_9() {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    let admin = lab.admin().await;
    let first = admin.create(json!({"request_id": "once"})).await;
    let changed = admin.change(&first, json!({"name": "other"})).await;
    admin.create(json!({})).await;
    lab.ok("accelerator delete 2").await;

    up.kill().await;
    lab.up("--without agent").await;

    let admin = lab.admin().await;
    assert_eq!(admin.create(json!({"request_id": "once"})).await, first);
    let differing = fpga(json!({"request_id": "once", "name": "b"}));
    assert_eq!(admin.refusal("inventory.accelerator.create", differing).await["code"], "conflict");
    assert_eq!(admin.records(json!({})).await, [changed]);
    assert_eq!(admin.create(json!({})).await["id"], 3);
}

#[tokio::test]
async fn a_card_in_use_cannot_be_deleted_and_the_refusal_names_the_job() {
    let lab = Lab::with("--simulate-gpus T4").await;
    let admin = lab.admin().await;
    let job = admin.shell("1", "exec sleep 1000").await;
    admin.wait(job, "running").await;
    let before = admin.records(json!({})).await;

    lab.cli("accelerator delete 1").await.failed(1, "is in use by job 2");

    assert_eq!(admin.records(json!({})).await, before);
    lab.ok("cancel 2").await;
    admin.wait(job, "completed").await;
    lab.ok("accelerator delete 1").await;
}

#[tokio::test]
async fn a_deletion_that_races_with_a_job_never_takes_its_card_away() {
    let lab = Lab::with("--cpus 64").await;
    let admin = lab.admin().await;
    for round in 0..20 {
        let record = admin.create(json!({"host": "gpu-1", "acc_type": round.to_string()})).await;
        let wanted = json!({"accelerators": [{"acc_type": round.to_string()}]});

        let (id, deleted) = tokio::join!(
            admin.submit(json!({"command": ["sleep", "1000"], "resources": wanted})),
            async {
                tokio::time::sleep(std::time::Duration::from_millis(round)).await;
                admin.ask("inventory.accelerator.delete", json!({"uuid": record["uuid"]})).await
            }
        );

        match deleted {
            Ok(_) => drop(admin.waits_because(id, "never_fits").await),
            Err(_) => assert_eq!(admin.wait(id, "running").await["state"], "running"),
        }
    }
}

#[tokio::test]
async fn nothing_is_deleted_without_the_trackers_word() {
    let lab = Lab::with("--without tracker,agent").await;
    let record = lab.admin().await.create(json!({})).await;

    lab.cli("accelerator delete 1").await.failed(3, "only the tracker can say");

    assert_eq!(lab.json("accelerator get 1").await, record);
}

#[tokio::test]
async fn the_command_line_does_the_same() {
    let lab = Lab::with("--without agent").await;
    lab.cli("accelerator create --name a").await.failed(2, "needs --device-type, --acc-type");
    let required = "--device-type FPGA --acc-type Crypto --acc-capability AES --vendor-id XILINX --product-id U250";
    for name in ["b", "a"] {
        lab.ok(&format!(
            "accelerator create --name {name} {required} --remotable no --description d"
        ))
        .await;
    }
    lab.ok("project create vision").await;

    let changed = lab
        .json("accelerator update 2 --project Vision --labels room=b12 --clear description")
        .await;

    assert_eq!(
        (&changed["labels"], &changed["description"]),
        (&json!({"room": "b12"}), &Value::Null)
    );
    assert_eq!(lab.json(&format!("accelerator get {}", changed["uuid"])).await, changed);
    assert_eq!(lab.json("accelerator list --filter labels=room=b12").await, json!([changed]));
    let page = lab.cli("accelerator list --sort-key name --limit 1").await;
    assert!(page.stdout.contains(" vision "), "{page:?}");
    assert!(page.stderr.contains(&format!("--marker {}", changed["uuid"].as_str().unwrap())));
    lab.cli("accelerator update 2 --name c --revision 1").await.failed(1, "at revision 2, not 1");
    lab.cli("accelerator update 2 --project nobody").await.failed(1, "which is no project");
}
