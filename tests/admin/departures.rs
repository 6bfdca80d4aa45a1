//! Users, projects and hosts that go.

use serde_json::json;

use crate::lab::{Lab, UNTIL_GO, until};

#[tokio::test]
async fn removing_a_user_ends_their_jobs_and_bookings_and_then_their_project_can_go() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    lab.member("vision", "ann").await;
    lab.ok("booking add paper --project vision --user ann --gpu 1 --from +1d --for 1d").await;
    lab.ok("webhook add ci --project vision --url http://127.0.0.1:0").await;
    let running =
        lab.submit(&format!("--creds ann.creds -- sh -c 'touch begun; {UNTIL_GO}'")).await;
    let queued = lab.submit("--creds ann.creds --array 1-3 --gpu H100 -- true").await;
    lab.sees("begun").await;
    let private_uid = async || lab.json("user list").await[1]["private_uid"].as_u64().unwrap();
    let first_uid = private_uid().await;
    lab.cli("project delete vision").await.failed(1, "still has these users: ann");

    let said = lab.ok("user remove ann --project vision").await;

    assert!(said.contains(&format!("jobs: {running} and {queued}-{}", queued + 2)), "{said}");
    assert!(said.contains("deleted their bookings: paper"), "{said}");
    let all = [running, queued, queued + 1, queued + 2];
    assert_eq!(lab.admin().await.outcomes(&all).await, json!({"cancelled": 4}));
    lab.cli("jobs --creds ann.creds").await.failed(1, "refused the credential");
    assert!(!lab.ok("user list").await.contains("ann"));
    let booking = "booking add late --project vision --user ann --gpu 1 --from +3d --for 1d";
    lab.cli(booking).await.failed(1, "ann");

    assert!(lab.ok("project delete vision").await.contains("\ndeleted its webhook ci\n"));
    assert!(!lab.ok("project list").await.contains("vision"));
    lab.cli("project delete admin").await.failed(1, "the project admin cannot be deleted");
    // The names are used again only on demand, and the old credential stays void.
    lab.cli("invite user zoe --project vision").await.failed(1, "would see its jobs");
    lab.cli("project create vision").await.failed(1, "would see its jobs");
    lab.ok("invite user zoe --project vision --yes").await;
    lab.cli("invite user ann --project vision").await.failed(1, "would get their jobs");
    lab.ok("user add ann --project vision --yes --out new.creds").await;
    assert_ne!(private_uid().await, first_uid);
    lab.ok("run --creds new.creds -- true").await;
    lab.cli("jobs --creds ann.creds").await.failed(1, "refused the credential");
}

#[tokio::test]
async fn deleting_a_project_by_message_deletes_what_each_service_keeps_for_it() {
    let lab = Lab::with("--without agent --without renter").await;
    lab.ok("project create vision").await;
    lab.ok("webhook add ci --project vision --url http://127.0.0.1:0").await;
    lab.ok("subscription create done --project vision").await;
    let renter = lab.start("serve renter").await;
    lab.ok("budget set 5 --project vision --per day").await;
    renter.ctrl_c().await;

    let admin = lab.admin().await;
    let deleted = admin.call("inventory.project.delete", json!({"name": "vision"})).await;

    let expected = json!({"bookings": [], "accelerators": [], "webhooks": ["ci"], "subscriptions": ["done"], "had_budget": null});
    assert_eq!(deleted, expected);
    // The service that was down does its part when the request is repeated.
    let _renter = lab.start("serve renter").await;
    assert!(lab.ok("project delete vision").await.contains("deleted its budget"));
    for list in ["webhook list", "subscription list", "budget"] {
        assert!(!lab.ok(list).await.contains("vision"), "{list}");
    }
    lab.cli("project delete vision").await.failed(1, "there is no project vision");
}

#[tokio::test]
async fn a_user_whose_time_is_up_is_revoked() {
    let lab = Lab::with("--without agent").await;
    lab.ok("user add bob --project vision --expires 90d --out bob.creds").await;
    lab.ok("user add ann --project vision --expires 2s --out ann.creds").await;

    until("ann is revoked", async || {
        let users = lab.json("user list").await;
        users
            .as_array()
            .unwrap()
            .iter()
            .any(|user| user["name"] == "ann" && user["revoked"] == true)
    })
    .await;

    lab.cli("jobs --creds ann.creds").await.failed(1, "expired");
    lab.ok("jobs --creds bob.creds").await;
    lab.ok("user revoke bob --project vision").await;
    lab.ok("invite user bob --project vision").await;
    assert!(lab.ok("user list").await.contains("active until"));
}

#[tokio::test]
async fn a_project_whose_name_looks_mistyped_is_made_only_on_demand() {
    let lab = Lab::with("--without agent").await;
    lab.member("vision", "ann").await;

    for line in ["user add bob --out bob.creds", "invite user bob"] {
        lab.cli(&format!("{line} --project visoin")).await.failed(1, "but there is vision");
    }

    assert!(!lab.ok("project list").await.contains("visoin") && !lab.path("bob.creds").exists());
    lab.ok("user add bob --project visoin --yes --out bob.creds").await;
}

#[tokio::test]
async fn removing_a_host_mends_or_names_the_bookings_of_its_cards() {
    let lab = Lab::with("--simulate-gpus T4").await;
    lab.start("agent --name gpu-2 --simulate-gpus T4:2").await;
    for name in ["first", "second"] {
        lab.ok(&format!("booking add {name} --project admin --gpu T4 --host gpu-2 --for 1d")).await;
    }

    let said = lab.cli("host remove gpu-2 --force").await.stderr;

    assert!(said.contains("booking first has got other cards"), "{said}");
    assert!(said.contains("booking second is deleted"), "{said}");
    assert!(lab.ok("booking list").await.contains("on gpu-1"));
}
