//! A real training run that moves twice. `scripts/dev training` installs PyTorch and runs it.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use crate::lab::{ACCELBUS, Lab, in_repository};

#[tokio::test]
#[ignore = "needs PyTorch: scripts/dev training"]
async fn a_run_that_is_preempted_twice_and_ends_on_a_rented_machine_has_the_weights_of_an_undisturbed_one()
 {
    let torch =
        std::env::var_os("ACCELBUS_TEST_TORCH").expect("run this test with `scripts/dev training`");
    let train = format!("{} train.py", PathBuf::from(torch).join("bin/python").display());
    let lab = Lab::new();
    lab.write("project/train.py", include_str!("train.py"));
    fs::create_dir(lab.path("bin")).unwrap();
    symlink(ACCELBUS, lab.path("bin/accelbus")).unwrap();
    lab.up("--simulate-gpus H100:1").await;
    let undisturbed = lab.submit(&format!("--gpu 1 --upload --cwd project -- {train}")).await;
    lab.ok(&format!("wait {undisturbed}")).await;

    let flags =
        "--gpu 1 --upload --cwd project --preemptible --rent now --time-limit 10m --grace 1m";
    let id = lab.submit(&format!("{flags} -- {train} {}", lab.path("").display())).await;
    lab.sees("at-100").await;
    lab.start("agent --name gpu-2 --outputs second --simulate-gpus H100:1").await;
    lab.submit("--gpu 1 --host gpu-1 -- sleep 1000").await;
    lab.sees("at-200").await;
    let cloud = in_repository("examples/simulated-cloud");
    lab.ok(&format!(
        "provider add cloud --command {} --broker-url {} --idle 0",
        cloud.display(),
        lab.url()
    ))
    .await;
    lab.ok("budget set 100 --project admin --per day").await;
    lab.submit("--gpu 1 --host gpu-2 -- sleep 1000").await;

    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!(job["outcome"], "succeeded", "{job:#}");
    let earlier = job["earlier_attempts"].as_array().unwrap().iter();
    let earlier: Vec<_> =
        earlier.map(|it| format!("{} on {}", it["end_cause"], it["host"])).collect();
    assert_eq!(earlier, [r#""preempted" on "gpu-1""#, r#""preempted" on "gpu-2""#]);
    assert_eq!(lab.rentals(&["ended"]).await[0]["name"], job["host"]);
    assert_eq!(lab.ok(&format!("logs {id}")).await, "from step 0\nfrom step 100\nfrom step 200\n");
    lab.ok(&format!("download {undisturbed} {id} weights")).await;
    let weights = |id| fs::read_to_string(lab.path(&format!("job-{id}/weights"))).unwrap();
    assert!(weights(id).len() > 100_000 && weights(id) == weights(undisturbed));
}
