use std::{collections::BTreeSet, fs};

use accelbus_protocol::gpu::{Model, Vendor};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::lab::{Lab, Ran, outside_data};

fn text(path: &str) -> String {
    fs::read_to_string(outside_data(path)).unwrap()
}

async fn with_folder(lab: &Lab, line: &str, folder: &str, args: &[String]) -> Ran {
    let mut command = lab.command(line);
    command.arg(outside_data(folder)).args(args).arg("--json");
    Ran::of(command).await
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn every_query_on_real_catalogs_gives_the_lowest_cost() {
    let (lab, cases) = (Lab::new(), text("catalogs/cheapest.jsonl"));
    let check = async |line: &str| {
        let case: Value = serde_json::from_str(line).unwrap();
        let args: Vec<String> = serde_json::from_value(case["args"].clone()).unwrap();
        let ran = with_folder(&lab, "offers --catalog", "catalogs", &args).await;
        let cost = &serde_json::from_str::<Value>(&ran.stdout).unwrap()[0]["hourly_cost"];
        let is_right = cost.as_f64() == case["hourly_cost"].as_f64()
            && ran.status == i32::from(cost.is_null());
        (!is_right).then(|| format!("{case}: {cost}, status {}", ran.status))
    };
    let results: Vec<_> = stream::iter(cases.lines()).map(check).buffered(4).collect().await;
    let wrong: Vec<_> = results.iter().flatten().collect();
    println!("{} of {} queries give the lowest cost", results.len() - wrong.len(), results.len());
    assert!(!results.is_empty() && wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn an_untidy_catalog_loses_no_good_row() {
    let (lab, file) = (Lab::with("").await, text("catalogs-untidy/azure/vms.csv"));
    // Nothing in it is quoted, so its cells can be counted without our reader.
    assert!(!file.contains('"'));
    let rows: Vec<Vec<_>> = file.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let machines: BTreeSet<_> = rows.iter().map(|row| (&row[..5], row[8])).collect();
    let info = with_folder(&lab, "catalog import", "catalogs-untidy", &[]).await.succeeded();
    let info = &serde_json::from_str::<Value>(&info).unwrap()[0];
    println!(
        "{} rows of the untidy catalog were read, and {} skipped",
        info["rows"], info["skipped"]
    );
    assert_eq!([&info["rows"], &info["offers"], &info["skipped"]], [rows.len(), machines.len(), 0]);

    let request = json!({"resources": {"gpu": "0.1"}, "limit": 1000});
    let found = lab.admin().await.call("mapper.offers", request).await;
    let counts = found["offers"].as_array().unwrap().iter().map(|offer| &offer["gpu_count"]);
    let parts = rows.iter().filter(|row| row[2].starts_with("0.")).count();
    assert_eq!(counts.filter(|count| count.is_f64()).count(), parts);
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn every_card_in_the_catalogs_is_in_the_table_with_its_advertised_size() {
    let lab = Lab::with("").await;
    let imported = with_folder(&lab, "catalog import", "catalogs", &[]).await;
    assert_eq!((imported.status, imported.stderr.as_str()), (0, ""));
    let sizes: Value = serde_json::from_str(&text("catalogs/advertised-memory.json")).unwrap();
    let admin = lab.admin().await;
    for (name, advertised) in sizes.as_object().unwrap() {
        let spec = name.parse::<Model>().unwrap().spec().unwrap_or_else(|| panic!("{name}"));
        assert_eq!(spec.capability.is_some(), spec.vendor == Vendor::Nvidia, "{name}");
        let request = json!({"resources": {"gpu_models": [name]}, "limit": 1000});
        let found = admin.call("mapper.offers", request).await;
        let offers = found["offers"].as_array().unwrap().iter();
        let own: Vec<_> = offers.filter(|offer| offer["gpu_model"] == *name).collect();
        assert!(!own.is_empty(), "{name}");
        for offer in own {
            assert!(advertised.as_array().unwrap().contains(&offer["gpu_memory_gb"]), "{offer}");
        }
    }
}
