//! Parts of a card, quotas, time limits, lending and bookings.

use serde_json::json;

use super::{UNTIL_ENDED, end, row};
use crate::lab::Lab;

#[tokio::test]
async fn jobs_share_a_card_and_each_is_told_its_part() {
    let lab = Lab::with("--simulate-gpus H100").await;
    let admin = lab.admin().await;
    let script = format!(
        "echo $CUDA_VISIBLE_DEVICES $ACCELBUS_GPU_FRACTION $ACCELBUS_GPU_MEMORY_MIB \
         $XLA_PYTHON_CLIENT_MEM_FRACTION $TF_FORCE_GPU_ALLOW_GROWTH; {UNTIL_ENDED}"
    );
    let mut ids = Vec::new();
    for flags in ["--gpu 0.25", "--gpu-slice 40G", "--gpu 0.5"] {
        ids.push(lab.submit(&format!("{flags} -- sh -c '{script}'")).await);
    }
    admin.wait(ids[1], "running").await;

    let why = admin.waits_because(ids[2], "busy").await;
    assert!(why.contains("0.5 of a card") && why.contains("now with --gpu 0.25"), "{why}");
    let card = row(&lab, "", 0).await;
    assert!(card.contains("held 2,3 admin") && card.ends_with("0.25 free"), "{card}");
    end(&lab, ids[0]);
    admin.wait(ids[2], "running").await;
    end(&lab, ids[1]);
    assert_eq!(admin.log(ids[0], "stdout").await, b"0 0.25 20480 0.25 true\n");
    assert_eq!(admin.log(ids[1], "stdout").await, b"0 0.5 40960 0.5 true\n");
}

#[tokio::test]
async fn an_owner_takes_back_a_lent_card_with_notice_and_grace_and_at_no_cost_in_retries() {
    let lab = Lab::with("--simulate-gpus T4").await;
    let (owner, guest) = (lab.member("x", "ann").await, lab.member("y", "bob").await);
    lab.ok("accelerator update 1 --project x").await;
    let firm = guest.shell("1", "true").await;
    guest.waits_because(firm, "never_fits").await;
    let script = "[ $ACCELBUS_ATTEMPT = 2 ] && exec cat saved; \
                  trap 'until [ -e go ]; do sleep 0.02; done; echo checkpoint > saved; exit 0' TERM; \
                  touch began; sleep 1000 & wait";
    let borrower = lab
        .submit(&format!(
            "--creds bob.creds --gpu 1 --preemptible --grace 5m -- sh -c \"{script}\""
        ))
        .await;
    lab.sees("began").await;

    let own = owner.shell("1", "test -e saved").await;

    assert!(
        owner
            .waits_because(own, "preempting")
            .await
            .contains("Other projects are giving way on gpu-1")
    );
    assert_eq!(guest.wait(borrower, "stopping").await["stop_cause"], "preempted");
    lab.write("go", "");
    assert_eq!(owner.wait(own, "completed").await["outcome"], "succeeded");
    let job = guest.wait(borrower, "completed").await;
    assert_eq!(
        json!([job["outcome"], job["retries"], job["preemptions"]]),
        json!(["succeeded", 0, 1])
    );
    assert_eq!(guest.log(borrower, "stdout").await, b"checkpoint\n");
    assert!(String::from_utf8(guest.log(borrower, "stderr").await).unwrap().contains("preempted"));
}

#[tokio::test]
async fn a_project_keeps_to_its_quota_and_its_time_limits() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let ann = lab.member("lab", "ann").await;
    let update = "project update lab --quota 1 --default-time-limit 1h --longest-time-limit 2h";
    lab.cli(&format!("{update} --creds ann.creds")).await.failed(1, "only admins");
    lab.ok(update).await;
    let [first, second] = [ann.shell("1", UNTIL_ENDED).await, ann.shell("1", "true").await];

    assert_eq!(ann.wait(first, "running").await["time_limit_ms"], 3_600_000);
    let why = ann.waits_because(second, "quota").await;
    assert!(
        why.contains("has a quota of 1 card") && why.contains("now with --preemptible"),
        "{why}"
    );
    lab.ok("run --creds ann.creds --gpu 1 --preemptible -- true").await;
    let borrower = lab.submit("--creds ann.creds --gpu 0.5 --preemptible -- sleep 300").await;
    ann.wait(borrower, "running").await;
    let shown = lab.ok("project get lab --creds ann.creds").await;
    assert!(shown.contains("in use              1 card, and 0.5 preemptible\n"), "{shown}");
    lab.ok(&format!("cancel {borrower}")).await;
    for line in [
        "submit --time-limit 3h --creds ann.creds -- true",
        "update 2 --time-limit none --creds ann.creds",
    ] {
        lab.cli(line).await.failed(1, "may run for 2h at most");
    }
    lab.ok("project update lab --quota none").await;
    assert_eq!(ann.wait(second, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn booked_cards_wait_for_their_user_and_open_again_when_the_booking_ends() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let (ann, bob) = (lab.member("x", "ann").await, lab.member("y", "bob").await);
    lab.ok("booking create deadline --project x --user ann --gpu 2 --for 1d").await;
    lab.cli("booking create late --project y --gpu 1 --from +2h --for 1h")
        .await
        .failed(1, "2 more in other bookings");
    let other = bob.shell("1", "true").await;

    assert!(
        bob.waits_because(other, "booked").await.contains("Another project's booking has 2 cards")
    );
    assert!(row(&lab, "--creds bob.creds", 0).await.contains("booked - - - shared booked until"));
    assert_eq!(lab.json("booking list --creds bob.creds").await, json!([]));
    assert_eq!(ann.wait(ann.shell("2", "true").await, "completed").await["outcome"], "succeeded");

    lab.ok("booking delete deadline").await;
    bob.wait(other, "completed").await;
    lab.ok("booking create soon --project x --gpu 2 --from +2h --for 1h").await;
    let short = lab.submit("--creds bob.creds --gpu 1 --time-limit 1h -- sleep 1000").await;
    bob.wait(short, "running").await;
    lab.ok("update last --creds bob.creds --time-limit 90m").await;
    lab.cli("update last --creds bob.creds --time-limit 3h").await.failed(1, "into a booking");
    lab.ok(&format!("cancel {short}")).await;
    lab.ok("booking delete soon").await;
    let brief = lab.json("booking create brief --project x --gpu 2 --for 3s").await;
    let after = bob.wait(bob.shell("1", "true").await, "completed").await;
    let time =
        |value: &serde_json::Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&after["started_at"]) >= time(&brief["ends_at"]), "{after}");
}
