//! Whether a page costs the same however deep it lies, and an import the same for each row.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    lab::{Client, Lab, until},
    median, verdict,
};

const RECORDS: usize = 100_000;
const PAGE: usize = 100;

pub async fn run() -> bool {
    println!("inventory: `accelbus accelerator import`, the median of 5 into an empty deployment");
    let (mut small, mut large) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        small.push(import(&Lab::with("").await, 1000).await);
        large.push(import(&Lab::with("").await, 10_000).await);
    }
    let (small, large) = (median(small), median(large));
    let ratio = large.div_duration_f64(small);
    let figure = format!("1,000 rows {small:.0?}, 10,000 rows {large:.1?}: {ratio:.1} times");
    let mut is_met = verdict(&figure, "12 or less", ratio <= 12.0);

    let lab = Lab::with("").await;
    println!("  {RECORDS} rows {:.1?}", import(&lab, RECORDS).await);
    println!("inventory: a page of {PAGE} among {RECORDS} records, the median of 51");
    let admin = lab.admin().await;
    // A deletion waits for the tracker, which is busy at first with its copy of all these.
    until("the import has settled", async || lab.cli("accelerator delete 1").await.status == 0)
        .await;
    lab.ok("accelerator import cards.csv").await;
    // Unique values, few values, and mostly nulls.
    for (key, direction) in
        [("id", "asc"), ("name", "desc"), ("device_type", "asc"), ("gpu_memory_gb", "desc")]
    {
        let first = json!({"sort_key": key, "sort_dir": direction, "limit": PAGE});
        let mut last = first.clone();
        last["marker"] = before_the_last_page(&admin, key, direction).await;
        let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
        for _ in 0..51 {
            firsts.push(page(&admin, &first).await);
            lasts.push(page(&admin, &last).await);
        }
        let (first, last) = (median(firsts), median(lasts));
        let ratio = last.div_duration_f64(first);
        let figure =
            format!("by {key} {direction}: first {first:.1?}, last {last:.1?}: {ratio:.2} times");
        is_met &= verdict(&figure, "2 or less", ratio <= 2.0);
    }
    is_met
}

async fn import(lab: &Lab, rows: usize) -> Duration {
    let row = |n: usize| {
        let (kind, memory) =
            (["FPGA", "GPU", "QAT"][n % 3], if n.is_multiple_of(10) { "80" } else { "" });
        format!("card {},host-{},{kind},Compute,AES,ACME,X1,0,{memory}\n", n * 7919 % rows, n / 8)
    };
    let header = "name,host,device_type,acc_type,acc_capability,vendor_id,product_id,remotable,gpu_memory_gb\n";
    lab.write("cards.csv", format!("{header}{}", (0..rows).map(row).collect::<String>()));
    let start = Instant::now();
    assert_eq!(lab.json("accelerator import cards.csv").await["created"], rows);
    start.elapsed()
}

async fn before_the_last_page(admin: &Client, key: &str, direction: &str) -> Value {
    let backwards = if direction == "asc" { "desc" } else { "asc" };
    let request = json!({"sort_key": key, "sort_dir": backwards, "limit": PAGE + 1});
    admin.call("inventory.accelerator.list", request).await["accelerators"][PAGE]["uuid"].take()
}

async fn page(admin: &Client, request: &Value) -> Duration {
    let start = Instant::now();
    let reply = admin.send("inventory.accelerator.list", request).await;
    let took = start.elapsed();
    let page: Value = serde_json::from_slice(&reply.payload).unwrap();
    assert_eq!(page["accelerators"].as_array().unwrap().len(), PAGE);
    assert_eq!(page["next_marker"].is_null(), request.get("marker").is_some());
    took
}
