//! Tries the rows of `events.txt` and `subjects.txt`.

use serde_json::Value;

use super::{
    scene::Scene,
    table::{Row, Who, assert_covers, source},
};

const EVENTS: &str = include_str!("events.txt");
const SUBJECTS: &str = include_str!("subjects.txt");

#[test]
fn every_type_of_event_has_a_row() {
    let published: Value = serde_json::from_str(&source("docs/contract/asyncapi.json")).unwrap();
    let sent = published["operations"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, it)| it["action"] == "send" && it["x-jetstream"].is_null());
    let rows = Row::all(EVENTS).into_iter().map(|row| format!("accelbus.{}", row.name));
    assert_covers(rows, sent.map(|(name, _)| name.clone()));
}

/// The events that the scene has brought about are in the projects that their rows name.
async fn check_projects(scene: &Scene, rows: &[Row]) {
    for service in ["tracker", "inventory", "renter"] {
        for event in scene.admin.feed(service, &[]).await {
            let tokens: Vec<_> = event["subject"].as_str().unwrap().split('.').collect();
            let (project, name) = (tokens[3], format!("{}.{}", tokens[4], tokens[6]));
            let is_anns = super::table::tells_of_ann(&event["data"].to_string());
            let belongs = rows.iter().filter(|row| row.name == name).any(|row| match row.kind {
                "vision" if is_anns => project == "vision",
                // Another project's own record.
                "vision" => project != "shared",
                fixed => project == fixed && !(is_anns && fixed == "shared"),
            });
            assert!(belongs, "{event}");
        }
    }
}

pub async fn check(scene: &mut Scene) -> Vec<String> {
    let (events, mut wrong) = (Row::all(EVENTS), Vec::new());
    check_projects(scene, &events).await;

    let admin = &scene.admin.nats;
    let mut all = admin.subscribe(">").await.unwrap();
    // The answer shows that the server knows of the subscription.
    scene.admin.call("tracker.availability.list", serde_json::json!({})).await;
    for (who, actor) in Who::ALL.into_iter().zip(&mut scene.actors) {
        for row in &events {
            let subject =
                format!("accelbus.v1.event.{}.{}", row.kind, row.name.replace('.', ".x."));
            wrong.extend(row.differs(who, actor.listen(&subject, admin).await, ""));
            assert_eq!(
                actor.publish(&subject, &mut all).await == "ok",
                who == Who::Admin,
                "{subject}"
            );
        }
        for row in Row::all(SUBJECTS) {
            let found = match row.kind {
                "listen" => actor.listen(row.name, admin).await,
                _ => actor.publish(row.name, &mut all).await,
            };
            wrong.extend(row.differs(who, found, ""));
        }
    }
    wrong
}
