//! `--grow-on-oom`

use serde_json::{Value, json};

use super::{NEEDS_GPU_MEMORY, completed};
use crate::lab::{Lab, assert_root};

/// What the job has asked for after each attempt but the last.
fn steps(job: &Value) -> Vec<&str> {
    let messages = job["earlier_attempts"].as_array().into_iter().flatten();
    messages.filter_map(|it| Some(it["message"].as_str()?.split_once("asks for ")?.1)).collect()
}

#[tokio::test]
async fn a_job_grows_through_shares_and_cards_of_its_vendor_and_stops_at_the_largest() {
    let lab = Lab::with("--simulate-gpus T4,L40S,H100").await;
    lab.start("agent --name gpu-2 --simulate-gpus MI300X").await;
    lab.write("train.py", NEEDS_GPU_MEMORY);
    let flags = "--host gpu-1,gpu-2 --grow-on-oom";

    let job = completed(&lab, &format!("{flags} --gpu T4:0.25 -- python3 train.py 40000")).await;
    assert_eq!(steps(&job), ["--gpu T4:16GB:0.5", "--gpu T4:16GB:1", "--gpu NVIDIA:sm75:48GB:1"]);
    assert_eq!(
        json!([job["outcome"], job["accelerators"][0]["product_id"]]),
        json!(["succeeded", "L40S"])
    );

    let job = completed(&lab, &format!("{flags} --gpu L40S -- python3 train.py 100000")).await;
    assert_eq!((job["outcome"].as_str(), steps(&job).len()), (Some("failed"), 1));
    assert_eq!(
        job["diagnosis"]["message"],
        "it ran out of GPU memory (its H100 has 80 GB; that is the largest card that it can get)"
    );

    let any = completed(&lab, &format!("{flags} --gpu 1 -- python3 train.py 100000")).await;
    assert_eq!(json!([any["outcome"], any["host"]]), json!(["failed", "gpu-1"]));
    let capped =
        completed(&lab, &format!("{flags} --gpu T4:..48GB -- python3 train.py 60000")).await;
    assert_eq!(json!([capped["outcome"], capped["attempt"]]), json!(["failed", 2]));
    let other = completed(&lab, &format!("{flags} --gpu 1 -- python3 -c 1/0")).await;
    assert_eq!(other["attempt"], 1);
}

#[tokio::test]
async fn only_the_jobs_of_an_array_that_run_out_grow() {
    let lab = Lab::with("--simulate-gpus H100").await;
    lab.write("train.py", NEEDS_GPU_MEMORY);
    let command = "sh -c 'python3 train.py $((ACCELBUS_ARRAY_INDEX * 10000))'";
    lab.submit(&format!("--array 1-3 --max-failures 1 --gpu-slice 10G --grow-on-oom -- {command}"))
        .await;

    let jobs = lab.json("wait last").await;

    let slices =
        jobs.as_array().unwrap().iter().map(|job| job["resources"]["gpu_slice_gb"].as_f64());
    assert_eq!(Vec::from_iter(slices.flatten()), [10.0, 20.0, 40.0]);
}

#[tokio::test]
async fn a_job_that_the_kernel_kills_gets_twice_the_ram_as_root() {
    assert_root();
    let lab = Lab::with("").await;

    let job =
        completed(&lab, "--memory 64M --grow-on-oom -- python3 -c 'b\"x\" * (150 << 20)'").await;

    assert_eq!(
        (job["outcome"].as_str(), steps(&job)),
        (Some("succeeded"), vec!["--memory 128M", "--memory 256M"])
    );
}
