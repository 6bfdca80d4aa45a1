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
