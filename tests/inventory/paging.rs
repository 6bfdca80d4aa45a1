//! Lists: every record once and in order, whatever the key, and whatever is written meanwhile.

use std::cmp::Ordering;

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use serde_json::{Value, json};

use super::fpga;
use crate::lab::{Client, Lab};

prop_compose! {
    /// From few values, so that there are many ties and nulls.
    fn any_record()(
        texts in vec(select(&["a", "B", "b ", "é", "10", "9"][..]), 6),
        description in option::of(select(&["x", "Y"][..])),
        host in option::of(select(&["gpu-1", "gpu-10", "gpu-2"][..])),
        owner in option::of((1..3u128).prop_map(uuid::Uuid::from_u128)),
        memory in option::of(select(&[9, 10, 81920][..])),
        capability in option::of(select(&["8.6", "12.0"][..])),
        remotable: bool,
    ) -> Value {
        json!({
            "name": texts[0], "device_type": texts[1], "acc_type": texts[2], "acc_capability": texts[3],
            "vendor_id": texts[4], "product_id": texts[5], "description": description, "host": host,
            "project_id": owner, "memory_mib": memory, "compute_capability": capability,
            "remotable": remotable,
        })
    }
}

/// The order that the manual states, worked out apart from the service.
fn compare(key: &str, a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| match (key, value) {
        (_, Value::Bool(flag)) => Some(f64::from(*flag)),
        ("compute_capability", Value::String(text)) => text.parse().ok(),
        ("created_at" | "updated_at", Value::String(text)) => {
            Some(text.parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64)
        }
        _ => value.as_f64(),
    };
    let rank = |record: &Value| {
        let text = record[key].as_str().filter(|_| number(&record[key]).is_none());
        (number(&record[key]), text.map(str::to_owned), record["id"].as_u64())
    };
    rank(a).partial_cmp(&rank(b)).unwrap()
}

/// `between` is given the marker after each page but the last.
async fn page_through(
    admin: &Client,
    mut query: Value,
    mut between: impl AsyncFnMut(&Value),
) -> Vec<Value> {
    let mut seen = Vec::new();
    loop {
        let mut page = admin.call("inventory.accelerator.list", query.clone()).await;
        seen.extend(page["accelerators"].as_array().unwrap().iter().cloned());
        if page["next_marker"].is_null() {
            return seen;
        }
        assert_eq!(page["next_marker"], seen.last().unwrap()["uuid"]);
        between(&page["next_marker"]).await;
        query["marker"] = page["next_marker"].take();
    }
}

#[tokio::test]
async fn paging_by_every_key_in_both_directions_shows_each_random_record_once_and_in_order() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let admin = lab.admin().await;
    let seed = *uuid::Uuid::new_v4().as_bytes();
    let mut runner = TestRunner::new_with_rng(
        Default::default(),
        TestRng::from_seed(RngAlgorithm::XorShift, &seed),
    );
    for _ in 0..4 {
        let rows = vec(any_record(), 1..15).new_tree(&mut runner).unwrap().current();
        assert_eq!(
            admin.call("inventory.accelerator.import", json!({"rows": rows})).await["applied"],
            true
        );
        let all = admin.records(json!({"limit": 1000})).await;

        for key in all[0].as_object().unwrap().keys().filter(|key| *key != "labels") {
            let mut expected = all.clone();
            expected.sort_by(|a, b| compare(key, a, b));
            for direction in ["asc", "desc"] {
                let limit = (1..9u32).new_tree(&mut runner).unwrap().current();
                let query = json!({"sort_key": key, "sort_dir": direction, "limit": limit});
                let seen = page_through(&admin, query.clone(), async |_| {}).await;
                assert_eq!(seen, expected, "{query}, with the seed {seed:?}");
                expected.reverse();
            }
        }
    }
}

#[tokio::test]
async fn a_list_stays_whole_while_records_come_and_its_markers_are_changed_or_deleted() {
    let lab = Lab::with("--without agent").await;
    let admin = lab.admin().await;
    let rows: Vec<_> = (0..20).map(|n| fpga(json!({"name": format!("m{}", n / 3)}))).collect();
    admin.call("inventory.accelerator.import", json!({"rows": rows})).await;
    let (query, mut turn) = (json!({"sort_key": "name", "limit": 2}), 0);

    let seen = page_through(&admin, query, async |marker| {
        turn += 1;
        admin.create(json!({"name": "early"})).await;
        match turn % 2 {
            0 => admin.call("inventory.accelerator.delete", json!({"uuid": marker})).await,
            _ => admin.change(&json!({"uuid": marker}), json!({"name": "a"})).await,
        };
    })
    .await;

    let ids: Vec<_> = seen.iter().map(|record| record["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, (1..=20).collect::<Vec<_>>());
}

#[tokio::test]
async fn filters_select_and_what_is_unknown_is_refused_by_name() {
    let lab = Lab::with("--without agent").await;
    let admin = lab.admin().await;
    let mut rows = vec![fpga(json!({})); 100];
    rows.push(fpga(
        json!({"name": "x' OR '1'='1", "remotable": 1, "memory_mib": 512, "labels": {"a": "b"}}),
    ));
    admin.call("inventory.accelerator.import", json!({"rows": rows})).await;

    assert_eq!(admin.records(json!({})).await.len(), 100);
    for filters in [
        json!({"name": "x' OR '1'='1"}),
        json!({"remotable": true, "device_type": "FPGA"}),
        json!({"memory_mib": 512}),
        json!({"labels": {"a": "b"}}),
    ] {
        assert_eq!(admin.column("id", json!({"filters": filters})).await, [101], "{filters}");
    }
    assert_eq!(admin.records(json!({"filters": {"labels": {"a": "B"}}})).await.len(), 0);
    for (query, field) in [
        (json!({"marker": uuid::Uuid::new_v4()}), "marker"),
        (json!({"sort_key": "record"}), "sort_key"),
        (json!({"sort_dir": "up"}), "sort_dir"),
        (json!({"limit": 1001}), "limit"),
        (json!({"filters": {"colour": "red"}}), "filters.colour"),
        (json!({"filters": {"memory_mib": "much"}}), "filters.memory_mib"),
    ] {
        let error = admin.refusal("inventory.accelerator.list", query).await;
        assert_eq!((&error["code"], &error["field"]), (&json!("invalid"), &json!(field)));
    }
}
