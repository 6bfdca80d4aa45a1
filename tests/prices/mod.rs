//! Offers, catalogs and tiers, with a broker and without one.

mod import;
mod offers;
mod site;
mod sync;
mod tiers;

use serde_json::Value;

const HEADER: &str =
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Region,SpotPrice,Price";

/// A catalog with a pair of H100s at this price, and a T4.
fn catalog(price: f64) -> String {
    format!("{HEADER}\npair,H100,2,32,256,,west,,{price}\nsmall,T4,1,4,16,,\"Oslo, NO\",0.2,0.55\n")
}

/// One field of each record.
fn each(records: &Value, field: &str) -> Value {
    records.as_array().unwrap().iter().map(|record| record[field].clone()).collect()
}
