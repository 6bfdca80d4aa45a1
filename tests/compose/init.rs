//! `accelbus init`, which needs no Docker.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::lab::{Lab, Ran, nats_server};

const INIT: &str = "init parts --agent gpu-1 --cluster a,b,c";
const KEPT: [&str; 4] =
    ["inventory/keys.json", "postgres/password", "tracker/pgpass", "nats/route-password"];

fn kept(lab: &Lab) -> [Vec<String>; 4] {
    KEPT.map(|file| lab.lines(&format!("parts/{file}")))
}

#[tokio::test]
async fn init_makes_secrets_of_its_own_once_and_repairs_what_follows_from_them() {
    let (lab, other) = (Lab::new(), Lab::new());
    lab.ok(INIT).await;
    other.ok(INIT).await;
    let first = kept(&lab);
    assert!(first.iter().zip(kept(&other)).all(|(ours, theirs)| *ours != theirs));

    fs::remove_dir_all(lab.path("parts/tracker")).unwrap();
    lab.ok(INIT).await;
    assert_eq!(kept(&lab), first);
    let expected = [
        ("admin", "admin.creds pgpass"),
        ("agent", "host.creds"),
        ("inventory", "keys.json pgpass service.creds"),
        ("mapper", "service.creds"),
        ("nats", "a.cluster.conf b.cluster.conf c.cluster.conf nats.conf route-password"),
        ("renter", "pgpass service.creds"),
        ("tracker", "pgpass service.creds"),
        ("web", "pgpass server.key server.pem service.creds"),
    ];
    for (part, expected) in expected {
        let mut names = Vec::new();
        for file in fs::read_dir(lab.path("parts").join(part)).unwrap().map(Result::unwrap) {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
            names.push(file.file_name().into_string().unwrap());
        }
        names.sort();
        assert_eq!(names.join(" "), expected);
    }
    for configuration in ["parts/nats/nats.conf", "parts/nats/b.cluster.conf"] {
        let mut check = lab.program(nats_server());
        check.args(["-t", "--config", configuration]);
        Ran::of(check).await.succeeded();
    }
}

#[tokio::test]
async fn init_refuses_a_small_cluster_a_damaged_password_and_the_folder_of_up() {
    let lab = Lab::new();
    for cluster in ["a,b", "a,b,a"] {
        let ran = lab.cli(&format!("init parts --agent gpu-1 --cluster {cluster}")).await;
        ran.failed(1, "three or more different hosts");
    }
    assert!(!lab.path("parts").exists());
    lab.write("parts/postgres/password", "");
    lab.cli(INIT).await.failed(1, "postgres/password must hold a password");
    lab.write("parts/admin.creds", "");
    lab.cli(INIT).await.failed(1, "holds a deployment of `accelbus up`");
}
