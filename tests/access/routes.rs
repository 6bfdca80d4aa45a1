//! Tries the rows of `routes.txt`.

use super::{
    scene::Scene,
    table::{Row, Who, assert_covers, source, tells_of_ann},
};
use crate::lab::{answer, http};

const TABLE: &str = include_str!("routes.txt");

#[test]
fn every_route_has_a_row() {
    let mut declared = Vec::new();
    for (port, path) in [("web", "crates/web/src"), ("metrics", "crates/deployment/src")] {
        let source = source(path);
        for unread in [".nest(", ".nest_service(", ".route_service("] {
            assert!(!source.contains(unread), "this test cannot find the routes of {unread}");
        }
        let routes = source.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap());
        let fallback = source.contains(".fallback(").then_some("fallback");
        declared.extend(routes.chain(fallback).map(|route| format!("{port} {route}")));
    }
    let rows = Row::all(TABLE).into_iter().map(|row| format!("{} {}", row.kind, row.name));
    assert_covers(rows, declared.into_iter());
}

/// It signs everyone out.
pub async fn check(scene: &Scene) -> Vec<String> {
    let (http, mut wrong) = (http(), Vec::new());
    for row in Row::all(TABLE) {
        let request = scene.fill(&row.rest);
        let (method, path) = request.split_once(' ').unwrap_or(("GET", row.name));
        let url = format!("{}{path}", if row.kind == "web" { &scene.site } else { &scene.metrics });
        for (who, cookie) in Who::ALL.into_iter().zip(&scene.cookies) {
            let request = http.request(method.parse().unwrap(), &url).header("cookie", cookie);
            let (status, body) = answer(request).await;
            let found = match (status, tells_of_ann(&body)) {
                (200, true) => "sees".into(),
                (_, true) if who != Who::Member => format!("{status} that tells of Ann"),
                _ => status.to_string(),
            };
            wrong.extend(row.differs(who, &found, &body));
        }
    }
    wrong
}
