//! What a machine's start script does before it joins, and what it says if it cannot.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::cloud::{Cloud, offer};
use crate::lab::{Lab, Ran, until};

fn program(lab: &Lab, name: &str, script: &str) {
    let path = lab.write(name, format!("#!/bin/sh\ncd {}\n{script}\n", lab.path("").display()));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[tokio::test]
async fn a_machine_on_which_the_agent_does_not_run_says_so_at_once_and_three_stop_their_provider() {
    let lab = Lab::with("").await;
    let offers = ["one", "two", "three"].map(|name| offer(name, json!({"bare": true})));
    let cloud = Cloud::added(&lab, &offers, "--boot-timeout 1h").await;
    program(&lab, "state/renter/agent", "echo 'version GLIBC_2.39 not found' >&2; exit 1");

    let id = lab.rent("", "true").await;

    for rental in lab.rentals(&["ended"; 3]).await {
        let message = rental["message"].as_str().unwrap();
        assert!(
            message.starts_with("it could not join: the agent does not run on its"),
            "{message}"
        );
        assert!(
            message.ends_with("version GLIBC_2.39 not found")
                && rental["end_cause"] == "never_joined"
        );
    }
    assert_eq!(cloud.machines(), [""; 0]);
    assert!(lab.ok(&format!("why {id}")).await.contains("GLIBC_2.39 not found"));
}

#[tokio::test]
async fn an_offer_for_another_processor_is_passed_over() {
    let lab = Lab::with("").await;
    let other = if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };
    let offers = [
        offer("other", json!({"hourly_cost": 1, "agent_platform": {"processor": other}})),
        offer("old", json!({"hourly_cost": 2, "agent_platform": {"glibc": "2.17"}})),
        offer(
            "same",
            json!({"hourly_cost": 3, "agent_platform": {"processor": std::env::consts::ARCH}}),
        ),
    ];
    let _cloud = Cloud::added(&lab, &offers, "--idle 0").await;

    let id = lab.rent("", "echo $PATH").await;

    assert_eq!(lab.rentals(&["ended"]).await[0]["instance_type"], "same");
    assert!(lab.ok(&format!("logs {id}")).await.starts_with(lab.path("bin").to_str().unwrap()));
}

/// Every program that would change the machine is a stand-in.
#[tokio::test]
async fn a_driver_is_installed_unless_it_answers_and_gets_one_reboot() {
    let lab = Lab::with("").await;
    let cloud = Cloud::added(&lab, &[offer("one", json!({}))], "--boot-timeout 1h").await;
    cloud.hold("boot");
    for name in ["apt-get", "modprobe", "systemctl"] {
        program(&lab, &format!("machine/bin/{name}"), &format!("echo {name} $* >> calls"));
    }
    program(&lab, "machine/bin/nvidia-smi", "echo it cannot reach the driver; exit 9");
    lab.rent("", "true").await;
    until("a machine is made", async || !cloud.log("made").is_empty()).await;
    let script = lab.write("bootstrap", cloud.log("asked")[0]["bootstrap"].as_str().unwrap());
    let boot = async || {
        let mut shell = lab.program("sh");
        shell.env("PATH", format!("{}:/usr/bin:/bin", lab.path("machine/bin").display()));
        shell
            .env("ACCELBUS_HOME", lab.path("machine"))
            .env("ACCELBUS_DRIVER_PACKAGE", "driver-open");
        shell.arg(&script);
        Ran::of(shell).await
    };

    boot().await.succeeded();
    let calls = [
        "apt-get -o DPkg::Lock::Timeout=600 install --yes driver-open",
        "modprobe nvidia",
        "systemctl reboot",
    ];
    assert_eq!(lab.lines("calls")[2..], calls);

    let cause = "NVIDIA's driver does not work, even after a reboot: it cannot reach the driver";
    boot().await.failed(1, cause);
    assert_eq!(lab.lines("calls").len(), 5);
    let rentals = lab.json("rentals").await.to_string();
    assert!(rentals.contains(&format!("it could not join: {cause}")), "{rentals}");
}
