//! Tries the rows of `operations.txt`.

use super::{
    scene::Scene,
    table::{Row, Who, assert_covers, source},
};

const TABLE: &str = include_str!("operations.txt");

#[test]
fn every_operation_has_a_row() {
    let source = source("crates/protocol/src/api");
    let declared = source.lines().filter_map(|line| {
        let (name, rest) = line.split_once(" = \"")?.1.split_once("\" by ")?;
        let route = match rest.split_once(':')?.0 {
            "Members" | "Admins" => "api",
            "FromAgent" => "agent",
            "ToAgent" => "host",
            "FromMachine" => "join",
            "Internal" => "internal",
            new => new,
        };
        Some(format!("{route} {name}"))
    });
    assert_covers(Row::all(TABLE).iter().map(|row| format!("{} {}", row.kind, row.name)), declared);
}

/// The names in the subject under which `who` calls. Who has none on this route takes Ann's, or her host's.
fn name(route: &str, who: Who) -> &'static str {
    match (route, who) {
        ("api", Who::Stranger) => ".speech.bob",
        ("api", Who::Revoked) => ".vision.eve",
        ("api", Who::Admin) => ".admin.admin",
        ("api", _) => ".vision.ann",
        ("agent", Who::OtherAgent) => ".gpu-2",
        ("internal", _) => "",
        _ => ".gpu-1",
    }
}

async fn ask(scene: &mut Scene, row: &Row, who: Who, under: Who) -> (String, String) {
    let subject = format!("accelbus.v1.{}{}.{}", row.kind, name(row.kind, under), row.name);
    let (body, actor) = (scene.fill(&row.rest), &mut scene.actors[who as usize]);
    // A service answers only into the inbox of the route.
    let inbox = match (who, row.kind) {
        (Who::Admin, "agent") => "_INBOX._host.gpu-1".into(),
        (Who::Admin, "join") => "_INBOX._join.gpu-1".into(),
        (Who::Admin, "host" | "internal") => "_INBOX._svc".into(),
        _ => actor.inbox.clone(),
    };
    actor.ask(&subject, &inbox, &body).await
}

pub async fn check(scene: &mut Scene) -> Vec<String> {
    let (rows, mut wrong) = (Row::all(TABLE), Vec::new());
    let before = scene.anns_state().await;
    for row in &rows {
        for who in Who::ALL.into_iter().filter(|who| ![Who::Member, Who::Admin].contains(who)) {
            let (found, reply) = ask(scene, row, who, who).await;
            wrong.extend(row.differs(who, &found, &reply));
        }
        let pretences: &[_] = match row.kind {
            "api" => &[
                (Who::Stranger, Who::Member),
                (Who::Member, Who::Admin),
                (Who::Member, Who::Revoked),
            ],
            "agent" => &[(Who::OtherAgent, Who::Agent)],
            _ => &[],
        };
        for &(who, under) in pretences {
            assert_eq!(
                ask(scene, row, who, under).await.0,
                "denied",
                "{}: {who:?} as {under:?}",
                row.name
            );
        }
    }
    assert_eq!(scene.anns_state().await, before, "an outsider has changed something");

    for row in &rows {
        for who in [Who::Member, Who::Admin] {
            let (found, reply) = ask(scene, row, who, who).await;
            wrong.extend(row.differs(who, &found, &reply));
        }
    }
    wrong
}
