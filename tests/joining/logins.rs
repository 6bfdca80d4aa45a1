//! A person in two projects.

use super::invite;
use crate::lab::{Lab, Ran, in_repository};

#[tokio::test]
async fn a_person_in_two_projects_has_one_login_and_picks_with_a_flag() {
    let (broker, laptop) = (Lab::with("--without agent").await, Lab::new());
    for project in ["speech", "vision"] {
        let token = invite(&broker, &format!("user ann --project {project} --account ann")).await;
        laptop.ok(&format!("join {token}")).await;
    }
    let project_of = async |flags: &str| {
        let id = laptop.submit(&format!("{flags} -- true")).await;
        broker.json(&format!("status {id}")).await["project"].take()
    };

    assert_eq!(project_of("").await, "vision");
    assert_eq!(project_of("--project speech").await, "speech");
    assert_eq!(laptop.json("jobs --project speech").await[0]["project"], "speech");
    laptop.cli("submit --project robots -- true").await.failed(1, "no login for project robots");

    let mut python = laptop.program(in_repository(".dev/venv/bin/python"));
    python.env("PYTHONPATH", in_repository("python/src"));
    python.args([
        "-c",
        "import accelbus; print(accelbus.Client(project='speech').submit(['true']).id)",
    ]);
    let id = Ran::of(python).await.succeeded();
    assert_eq!(broker.json(&format!("status {id}")).await["project"], "speech");

    laptop.ok("login --project speech").await;
    assert_eq!(project_of("").await, "speech");
    assert_eq!(project_of("--project vision").await, "vision");
    // The person may have another name in a third project.
    laptop.ok(&format!("join {}", invite(&broker, "user asmith --project robots").await)).await;
    assert_eq!(project_of("--project vision").await, "vision");
    laptop.ok("logout").await;
    assert!(!laptop.path("state/login.creds").exists() && !laptop.path("state/logins").exists());
}
