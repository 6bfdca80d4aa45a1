//! What is known of a job after its start: why it failed, what it used and ran, and its next try.

mod diagnoses;
mod finding;
mod growing;
mod rerunning;
mod source;
mod usage;

use serde_json::Value;

use crate::lab::Lab;

/// A Python program that ends as PyTorch does without GPU memory, unless its card or its share has as many MiB as its argument.
const NEEDS_GPU_MEMORY: &str = r#"import json, os, sys
OutOfMemoryError = type("OutOfMemoryError", (RuntimeError,), {"__module__": "torch"})
sizes = {"T4": 16384, "L40S": 49152, "A100": 81920, "H100": 81920, "MI300X": 196608}
card = json.loads(os.environ["ACCELBUS_ACCELERATORS_JSON"])[0]["name"]
has = int(os.environ.get("ACCELBUS_GPU_MEMORY_MIB") or next(mib for name, mib in sizes.items() if name in card))
print("batch 1")
if has < int(sys.argv[1]):
    raise OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB for secret-model")
"#;

/// Submits, and gives the job once it is complete.
async fn completed(lab: &Lab, line: &str) -> Value {
    let id = lab.submit(line).await;
    ended(lab, id).await
}

async fn ended(lab: &Lab, id: u64) -> Value {
    lab.admin().await.wait(id, "completed").await
}

/// Runs a command as a diagnosis gives it, and gives the first job that it submits, once that is complete.
async fn follow_advice(lab: &Lab, command: &Value) -> Value {
    let line = command.as_str().unwrap().strip_prefix("accelbus ").unwrap();
    let id = lab.json(line).await[0]["id"].as_u64().unwrap();
    ended(lab, id).await
}
