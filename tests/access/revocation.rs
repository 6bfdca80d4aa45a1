//! A revocation ends what is under way, and is not left half done.

use std::process::Stdio;

use reqwest::Method;

use crate::lab::{Lab, Process, until};

#[tokio::test]
async fn a_download_of_a_log_breaks_off_when_its_user_is_revoked() {
    // Far more than the sockets' buffers hold.
    const LOG_BYTES: usize = 48 << 20;
    let lab = Lab::with("--without renter").await;
    let ann = lab.member("vision", "ann").await;
    let id = lab.submit(&format!("--creds ann.creds -- sh -c 'yes | head -c {LOG_BYTES}'")).await;
    ann.wait(id, "completed").await;
    let visitor = lab.visitor("--creds ann.creds").await;
    let download = visitor.request(Method::GET, &format!("/jobs/{id}/log.txt"));
    let mut download = download.send().await.unwrap();
    assert!(download.chunk().await.unwrap().unwrap().starts_with(b"y\n"));

    lab.ok("user revoke ann --project vision").await;
    until("the login ends", async || visitor.get("/").await.0 == 401).await;

    // It ends in an error, so that nobody takes the part for the whole.
    while let Ok(part) = download.chunk().await {
        assert!(part.is_some(), "the whole log came");
    }
}

#[tokio::test]
async fn a_revocation_that_a_crash_cuts_short_is_finished_and_spares_the_users_next_login() {
    let lab = Lab::on_sqlite();
    lab.up("--without inventory,tracker,mapper,renter,agent").await;
    let inventory = lab.start("serve inventory").await;
    lab.member("vision", "ann").await;
    let visitor = lab.visitor("--creds ann.creds").await;
    // This holds the revocation up between the keys and the record.
    let lock = "import sqlite3; db = sqlite3.connect('state/inventory/inventory.db'); \
        db.execute('begin immediate'); print('locked', flush=True); input()";
    let mut python = lab.program("python3");
    python.args(["-c", lock]).stdin(Stdio::piped());
    let mut lock = Process::spawn(python, &lab.path(""));
    lock.says("locked").await;
    let revoking = lab.spawn("user revoke ann --project vision");
    until("the credential is void", async || {
        lab.cli("user list --creds ann.creds").await.stderr.contains("refused the credential")
    })
    .await;

    for process in [inventory, revoking, lock] {
        process.kill().await;
    }
    let inventory = lab.start("serve inventory").await;

    until("the login ends", async || visitor.get("/prices").await.0 == 401).await;
    assert_eq!(lab.json("user list").await[1]["revoked"], true);
    lab.member("vision", "ann").await;
    inventory.kill().await;
    lab.start("serve inventory").await;
    // It takes its turn after whatever the start had to finish.
    lab.member("vision", "bob").await;
    assert_eq!(lab.json("user list --creds ann.creds").await[0]["revoked"], false);
}

#[tokio::test]
async fn a_revoked_first_admin_stays_revoked_until_the_holder_of_the_keys_adds_it_again() {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    lab.member("admin", "max").await;
    lab.ok("user revoke admin --project admin --creds max.creds").await;
    up.ctrl_c().await;

    let mut up = lab.up("--without agent").await;

    up.says("the user `admin` is revoked").await;
    lab.cli("jobs").await.failed(1, "refused the credential");
    assert_eq!(lab.json("user list --creds max.creds").await[0]["revoked"], true);
    // The same keys, laid out for containers.
    lab.write(
        "parts/inventory/keys.json",
        std::fs::read(lab.path("state/inventory/keys.json")).unwrap(),
    );
    lab.cli("init parts --agent gpu-1").await.failed(0, "the user `admin` is revoked");
    let from_init = format!("jobs --creds parts/admin/admin.creds --server {}", lab.url());
    lab.cli(&from_init).await.failed(1, "refused the credential");

    lab.ok("user add admin --project admin --with-keys --out admin.creds").await;
    assert_eq!(lab.json("user list --creds admin.creds").await[0]["revoked"], false);
    lab.cli(&from_init).await.failed(1, "refused the credential");
    up.ctrl_c().await;
    lab.up("--without agent").await;
    lab.ok("jobs").await;
}

#[tokio::test]
async fn nothing_more_of_a_revoked_user_starts_until_they_are_added_again_and_released() {
    let lab = Lab::new();
    let up = lab.up("--simulate-gpus T4").await;
    lab.member("vision", "ann").await;
    let submit = async |flags: &str, script: &str| {
        lab.submit(&format!("--creds ann.creds {flags} -- sh -c 'echo >> ran; {script}'")).await
    };
    let fails_once = format!("{}; test $ACCELBUS_ATTEMPT = 2", crate::lab::UNTIL_GO);
    let retried = submit("--gpu 1 --retries 1", &fails_once).await;
    lab.sees("ran").await;
    let queued = submit("--gpu 1", "true").await;
    let array = submit("--gpu 1 --array 1-3", "true").await;
    lab.member("vision", "bob").await;
    let first = lab.submit("--creds bob.creds --gpu 1 -- true").await;
    let dependent = submit(&format!("--after {first}"), "true").await;

    lab.ok("user revoke ann --project vision").await;
    lab.write("go", "");

    let admin = lab.admin().await;
    for id in [retried, queued, array, array + 2, dependent] {
        admin.waits_because(id, "release").await;
    }
    up.ctrl_c().await;
    lab.up("--simulate-gpus T4").await;
    assert_eq!(lab.ok("release").await, "released 0 jobs\n");
    let ann = lab.member("vision", "ann").await;
    lab.ok("run --gpu 1 -- true").await;
    assert_eq!(lab.lines("ran").len(), 1);

    assert_eq!(lab.ok("release").await, "released 6 jobs\n");
    for id in [retried, queued, array, array + 1, array + 2, dependent] {
        assert_eq!(ann.wait(id, "completed").await["outcome"], "succeeded");
    }
}

#[tokio::test]
async fn a_server_that_refuses_a_credential_is_passed_over_for_the_next() {
    let (ours, other) = (Lab::with("--without agent").await, Lab::with("--without agent").await);

    // The client picks its first server at random.
    for _ in 0..8 {
        ours.ok(&format!("--server {},{} jobs", other.url(), ours.url())).await;
    }

    ours.cli(&format!("--server {0},{0} jobs", other.url()))
        .await
        .failed(1, "refused the credential");
}
