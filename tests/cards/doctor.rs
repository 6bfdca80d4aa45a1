//! `doctor --cards`, and the check for GPU machines that builds on it.

use serde_json::{Value, json};

use super::{Driver, states};
use crate::lab::{ACCELBUS, Lab, Ran, in_repository};

/// The status, and each finding about a card.
async fn doctor(lab: &Lab, has_library: bool) -> (i32, Vec<Value>) {
    let mut doctor = lab.command("doctor --cards --json");
    doctor.envs(has_library.then(|| ("LD_LIBRARY_PATH", lab.path("bin"))));
    let ran = Ran::of(doctor).await;
    let findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    let of_cards = findings.into_iter().filter(|it| it["check"] == "card");
    (ran.status, of_cards.map(|it| json!([it["status"], it["detail"]])).collect())
}

#[tokio::test]
async fn each_free_card_computes_in_a_job_of_its_own_and_a_wrong_result_is_a_fault() {
    let lab = Lab::new();
    let driver = Driver::with_cards(&lab, 3).await;
    driver.up("--no-cgroups").await;
    lab.ok("hold --gpu 1 --time-limit 1h").await;
    let passed = |index| {
        json!([
            "ok",
            format!("gpu-1:{index} (A10): it computes correctly, and its job sees no other card")
        ])
    };
    let held = json!(["no", "gpu-1:0 (A10): not tested, since its state is held"]);

    assert_eq!(doctor(&lab, true).await, (0, vec![held, passed(1), passed(2)]));

    lab.write("bin/broken-2", "");
    let (status, findings) = doctor(&lab, true).await;
    assert_eq!((status, &findings[1], &findings[2][0]), (1, &passed(1), &json!("fault")));
    assert!(findings[2].to_string().contains("numbers that it computed are wrong"), "{findings:?}");
    assert_eq!(states(&lab).await, json!(["held", "free", "cordoned"]));
    lab.cli("doctor --cards --host gpu-9").await.failed(1, "there is no host gpu-9");
}

#[tokio::test]
async fn with_no_card_to_test_it_fails() {
    let lab = Lab::with("--simulate-gpus T4").await;

    let (status, findings) = doctor(&lab, false).await;

    assert_eq!((status, &findings[1]), (1, &json!(["fault", "no card has been tested"])));
}

/// Any real `nvidia-smi` is out of its sight, so it uses its stand-ins.
#[tokio::test]
async fn the_check_for_gpu_machines_passes_on_its_stand_ins_as_root() {
    let lab = Lab::on_sqlite();
    let script = r#"mkdir -p kit/bin tools
        cp -r "$0/check" "$0/stand-in" kit
        cc -O1 -shared -fPIC -o kit/stand-in/libcuda.so.1 kit/stand-in/libcuda.c -ldl
        ln -s "$1" kit/bin/accelbus
        ln -s "$ACCELBUS_NATS_SERVER" kit/bin/nats-server
        ln -s /usr/bin/* tools
        rm -f tools/nvidia-smi
        PATH=$PWD/tools TMPDIR=$PWD kit/check"#;
    let mut check = lab.program("sh");
    check.args(["-ec", script]).arg(in_repository("scripts/gpu-check")).arg(ACCELBUS);

    let said = Ran::of(check).await.succeeded();

    let verdicts = said.lines().skip(1).take(9).map(|line| line.split_whitespace().nth(1).unwrap());
    let expected = ["ok", "ok", "ok", "ok", "skipped", "ok", "ok", "ok", "ok"];
    assert!(said.contains("STAND-IN") && verdicts.eq(expected), "{said}");
}
