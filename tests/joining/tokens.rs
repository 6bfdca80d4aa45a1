//! What a token lets in, and what it does not.

use std::{fs, path::Path};

use serde_json::json;

use super::{LISTEN, invite};
use crate::lab::{Lab, Ran, UNTIL_GO, until};

fn any_file_has(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match path.is_dir() {
            true => any_file_has(&path, text),
            false => {
                fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
            }
        }
    })
}

#[tokio::test]
async fn a_token_logs_one_machine_in_over_tls_with_a_key_that_the_broker_never_sees() {
    let (broker, laptop, other) = (Lab::new(), Lab::new(), Lab::new());
    let up = broker.up(LISTEN).await;
    let token = invite(&broker, "user ann --project vision").await;
    // As it might arrive in a mail.
    let mailed =
        laptop.write("token.txt", format!("\u{feff}{}\r\n{}\r\n", &token[..70], &token[70..]));
    let mut join = laptop.command("join");
    join.stdin(fs::File::open(mailed).unwrap());

    let greeting = Ran::of(join).await.succeeded();

    assert_eq!(
        greeting,
        format!("you are ann of project vision at tls://127.0.0.2:{}\n", broker.port)
    );
    assert_eq!(laptop.ok("run -- echo hello").await, "hello\n");
    let seed =
        laptop.lines("state/login.creds").into_iter().find(|line| line.starts_with("SU")).unwrap();
    assert!(
        any_file_has(&laptop.path("state"), &seed) && !any_file_has(&broker.path("state"), &seed)
    );

    up.ctrl_c().await.succeeded();
    broker.up(LISTEN).await;
    other.cli(&format!("join {token}")).await.failed(1, "used");
    // As if the first reply had been lost.
    laptop.ok("logout").await;
    assert_eq!(laptop.ok(&format!("join {token}")).await, greeting);

    let unused = invite(&broker, "user ann --project vision").await;
    broker.ok("user revoke ann --project vision").await;
    laptop.cli("jobs").await.failed(1, "refused the credential");
    broker.ok("user add ann --project vision --out ann.creds").await;
    laptop.cli("jobs").await.failed(1, "refused the credential");
    assert_eq!(other.cli(&format!("join {unused}")).await.status, 1);
    assert_eq!(laptop.cli(&format!("join {token}")).await.status, 1);
}

#[tokio::test]
async fn a_wrong_or_expired_token_and_another_ca_are_refused_with_the_cause() {
    let (broker, impostor, laptop) = (Lab::new(), Lab::new(), Lab::new());
    let flags = format!("{LISTEN} --without agent");
    tokio::join!(broker.up(&flags), impostor.up(&flags));
    let token = invite(&broker, "user ann --project vision").await;
    let brief = invite(&broker, "user ann --project vision --valid-for 1s").await;

    laptop.cli("join ann.creds").await.failed(1, "no token of `accelbus invite`");
    laptop.cli(&format!("join {}", &token[..200])).await.failed(1, "damaged or cut short");
    let elsewhere = format!("join {token} --server tls://127.0.0.2:{}", impostor.port);
    laptop.cli(&elsewhere).await.failed(1, "does not show the CA that the token names");
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    laptop.cli(&format!("join {brief}")).await.failed(1, "expired");
    broker.cli("invite host --valid-for 8d").await.failed(1, "a second to a week");

    // None of that has spent the good one.
    laptop.ok(&format!("join {token}")).await;
    laptop.cli("invite host").await.failed(1, "admin");
}

#[tokio::test]
async fn a_host_joins_a_broker_on_loopback_and_keeps_its_job_when_its_credential_is_replaced() {
    let (broker, host, namesake) = (Lab::with("--without agent").await, Lab::new(), Lab::new());
    let join = async |machine: &Lab, invitation: &str| {
        let token = invite(&broker, invitation).await;
        machine.cli(&format!("join {token} --name gpu-2 --no-start")).await
    };
    assert!(join(&host, "host").await.succeeded().contains("joined as the host gpu-2"));
    let agent = host.start("agent --simulate-gpus T4").await;
    assert!(broker.ok("audit --action host.credential_issued").await.contains("gpu-2"));
    broker.ok("host label gpu-2 room=b12").await;
    let id = broker.submit(&format!("--gpu 1 -- sh -c 'touch begun; {UNTIL_GO}; echo done'")).await;
    broker.sees("begun").await;

    join(&namesake, "host").await.failed(1, "gpu-2");
    assert_eq!(broker.json("hosts").await[0]["online"], true);

    join(&host, "host gpu-2").await.succeeded();
    assert_ne!(agent.ended().await.status, 0);
    let agent = host.start("agent --simulate-gpus T4").await;

    broker.ok("host add gpu-2 --replace --out new.creds").await;
    assert_ne!(agent.ended().await.status, 0);
    host.start(&format!("agent join {} --simulate-gpus T4", broker.path("new.creds").display()))
        .await;

    broker.write("go", "");
    broker.ok(&format!("wait {id}")).await;
    assert_eq!(broker.ok(&format!("logs {id}")).await, "done\n");
    until("the host is ready", async || broker.json("hosts").await[0]["state"] == "ready").await;
    assert_eq!(broker.json("hosts").await[0]["labels"], json!({"room": "b12"}));
}

#[tokio::test]
async fn a_restore_on_a_new_machine_can_cut_off_whoever_has_joined_since_the_backup() {
    let (broker, laptop, later_laptop, later_host) =
        (Lab::on_sqlite(), Lab::new(), Lab::new(), Lab::new());
    let up = broker.up("--without agent").await;
    let join = async |machine: &Lab, invitation: &str, flags: &str| {
        machine.ok(&format!("join {} {flags}", invite(&broker, invitation).await)).await
    };
    join(&laptop, "user ann --project vision", "").await;
    broker.ok("backup old.tgz").await;
    join(&later_laptop, "user ann --project vision", "").await;
    join(&later_host, "host", "--name gpu-2 --no-start").await;
    up.ctrl_c().await.succeeded();

    fs::remove_dir_all(broker.path("state")).unwrap();
    broker.ok("restore old.tgz --keep-users").await;
    broker.up("--without agent").await;

    later_host.cli("agent").await.failed(1, "refused the credential");
    for machine in [&laptop, &later_laptop] {
        machine.ok("jobs").await;
    }
    broker.ok("user revoke ann --project vision").await;
    for machine in [&laptop, &later_laptop] {
        machine.cli("jobs").await.failed(1, "refused the credential");
    }
}

#[tokio::test]
async fn revoking_an_admin_voids_the_unused_tokens() {
    let (broker, host) = (Lab::with("--without agent").await, Lab::new());
    broker.member("admin", "eve").await;
    let token = invite(&broker, "host --creds eve.creds").await;

    broker.ok("user revoke eve --project admin").await;

    host.cli(&format!("join {token} --name gpu-2 --no-start"))
        .await
        .failed(1, "an admin's revocation");
    assert!(broker.ok("audit --action host.invited").await.contains("eve"));
}
