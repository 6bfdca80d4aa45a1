//! The inventory: its records, who may see them, and what they mean for jobs.

mod discovery;
mod hosts;
mod members;
mod paging;
mod records;
mod scheduling;
mod spreadsheets;

use serde_json::{Value, json};

use crate::lab::Client;

/// The required fields of a record, with `fields` over them.
fn fpga(fields: Value) -> Value {
    let mut record = json!({
        "name": "crypto-1", "device_type": "FPGA", "acc_type": "Crypto", "acc_capability": "AES",
        "vendor_id": "XILINX", "product_id": "U250", "remotable": 0,
    });
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

impl Client {
    async fn create(&self, fields: Value) -> Value {
        self.call("inventory.accelerator.create", fpga(fields)).await
    }

    async fn change(&self, record: &Value, changes: Value) -> Value {
        let update = json!({"uuid": record["uuid"], "changes": changes});
        self.call("inventory.accelerator.update", update).await
    }

    async fn records(&self, query: Value) -> Vec<Value> {
        let page = self.call("inventory.accelerator.list", query).await;
        page["accelerators"].as_array().unwrap().clone()
    }

    /// One field of each record that `query` selects.
    async fn column(&self, field: &str, query: Value) -> Vec<Value> {
        self.records(query).await.iter().map(|record| record[field].clone()).collect()
    }
}
