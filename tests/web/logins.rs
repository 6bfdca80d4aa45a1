//! Who gets in, and what they may then see and do.

use std::{fs, net::TcpListener};

use reqwest::Method;
use serde_json::json;

use super::has;
use crate::lab::{Client, Lab, Visitor, answer, free_port, http, until};

#[tokio::test]
async fn a_link_works_once_and_its_login_lasts_until_it_signs_out_or_is_revoked() {
    let (lab, port) = (Lab::new(), free_port());
    lab.up(&format!("--without web,agent --web-port {port}")).await;
    let web = lab.start("serve web").await;
    lab.member("vision", "ann").await;
    let link = lab.ok("web --creds ann.creds").await;
    assert!(link.starts_with(&format!("http://127.0.0.1:{port}/")), "{link}");

    assert_eq!(answer(http().head(link.trim())).await.0, 401);
    let ann = Visitor::by(link.trim()).await;
    has(&ann.cookie, &["HttpOnly", "SameSite=Lax"]);
    let (status, page) = answer(http().get(link.trim())).await;
    assert!(status == 401 && page.contains("no longer works"), "{page}");
    for path in ["/", "/jobs", "/jobs/2", "/jobs/2/log", "/jobs/2/log.txt", "/prices", "/usage"] {
        let (status, page) = answer(http().get(format!("{}{path}", ann.site))).await;
        assert!(status == 401 && page.contains("accelbus web"), "{path}: {page}");
    }

    let (leaving, admin) = (lab.visitor("--creds ann.creds").await, lab.visitor("").await);
    assert_eq!(leaving.post("/logout").await, 303);
    web.kill().await;
    let web = lab.start("serve web").await;
    assert_eq!([ann.get("/").await.0, leaving.get("/").await.0], [200, 401]);

    // Even if `web` hears of neither.
    web.kill().await;
    lab.ok("user revoke ann --project vision").await;
    lab.member("vision", "ann").await;
    lab.start("serve web").await;
    assert_eq!([ann.get("/").await.0, admin.get("/").await.0], [401, 200]);

    let (ann, unused) =
        (lab.visitor("--creds ann.creds").await, lab.ok("web --creds ann.creds").await);
    lab.ok("user revoke ann --project vision").await;
    until("the login ends", async || ann.get("/").await.0 == 401).await;
    assert_eq!(answer(http().get(unused.trim())).await.0, 401);
}

#[tokio::test]
async fn a_member_sees_and_cancels_only_what_their_credential_may() {
    let lab = Lab::with("--simulate-gpus H100:2").await;
    let (ann, _) = (lab.member("vision", "ann").await, lab.member("speech", "bob").await);
    let card = lab.json("accelerator list").await[1]["uuid"].take();
    let owner =
        lab.admin().await.call("inventory.project.get", json!({"name": "vision"})).await["uuid"]
            .take();
    let job = json!({"name": "secret", "command": ["sleep", "600"], "resources": {"gpu": 2}});
    let (id, queued) = (ann.submit(job.clone()).await, ann.submit(job).await);
    ann.wait(id, "running").await;
    let (own, bob) =
        (lab.visitor("--creds ann.creds").await, lab.visitor("--creds bob.creds").await);

    has(&bob.read("/").await, &["2 cards on 1 host", "another project"]);
    lab.admin()
        .await
        .call(
            "inventory.accelerator.update",
            json!({"uuid": card, "changes": {"project_id": owner}}),
        )
        .await;
    bob.sees("/", "1 card on 1 host").await;
    for path in [
        "/",
        "/jobs",
        "/jobs?project=vision",
        "/jobs?show=queued&user=ann",
        "/usage?project=vision",
    ] {
        // As the page's script asks, after the owner's has.
        let update = async |visitor: &Visitor| {
            answer(visitor.request(Method::GET, path).header("accelbus-version", 0)).await
        };
        has(&update(&own).await.1, &[">ann<"]);
        for page in [update(&bob).await.1, bob.get(path).await.1] {
            assert!(!page.contains("secret") && !page.contains(">ann<"), "{path}: {page}");
        }
    }
    for path in ["", "/log", "/log.txt"] {
        assert_eq!(bob.get(&format!("/jobs/{id}{path}")).await.0, 404, "{path}");
    }
    let cancel = format!("/jobs/{queued}/cancel");
    assert_eq!(bob.post(&cancel).await, 404);

    for (header, value) in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://other.example"),
    ] {
        assert_eq!(
            answer(own.request(Method::POST, &cancel).header(header, value)).await.0,
            403,
            "{value}"
        );
    }
    assert_eq!(own.get(&cancel).await.0, 405);
    let (status, advice) =
        answer(own.request(Method::GET, "/").header("host", "other.example")).await;
    assert!(status == 421 && advice.contains("--web-url"), "{advice}");
    assert_eq!(ann.call("tracker.get", json!({"id": queued})).await["state"], "queued");
    assert_eq!(own.post(&cancel).await, 303);
    assert_eq!(ann.wait(queued, "completed").await["outcome"], "cancelled");
}

#[tokio::test]
async fn no_service_but_web_may_call_as_a_user() {
    use accelbus_bus::{
        Access, Bus,
        credentials::{Credentials, Role},
    };
    use accelbus_protocol::{Caller, ErrorCode, api::tracker::List};

    let lab = Lab::with("--without agent").await;
    let ann = Caller { project: "vision".parse().unwrap(), user: "ann".parse().unwrap() };
    for (service, refusal) in [("web", None), ("mapper", Some(ErrorCode::Forbidden))] {
        let credentials =
            Credentials::read(&lab.path(&format!("state/{service}/service.creds"))).ok();
        let bus = Bus::connect(
            &Access { server: lab.url(), credentials },
            &Role::Service(service.into()),
        )
        .await;
        let listed =
            bus.unwrap().call_as::<List>(&ann, &Default::default(), crate::lab::DEADLINE).await;
        assert_eq!(listed.err().map(|error| error.code), refusal, "{service}");
    }
    // An admin may publish under any name, but no login is made for a user who does not exist.
    let nobody =
        Client::connect(&lab.url(), &lab.path("state/admin.creds"), "vision", "nobody").await;
    assert_eq!(nobody.refusal("web.link", "{}").await["code"], "forbidden");
}

#[tokio::test]
async fn deployments_on_one_machine_each_find_a_port_and_an_old_one_gains_a_dashboard() {
    let (old, other) = (Lab::on_sqlite(), Lab::new());
    old.up("--without web,agent").await.ctrl_c().await;
    fs::remove_dir_all(old.path("state/web")).unwrap();
    old.ok("backup old.tgz").await;
    old.ok("restore old.tgz --force").await;
    tokio::join!(old.up("--without agent"), other.up("--without agent"));

    let (first, second) = (old.visitor("").await, other.visitor("").await);
    assert_ne!(first.site, second.site);
    assert_ne!(first.cookie.split('=').next(), second.cookie.split('=').next());
    has(&first.read("/").await, &["No host has joined yet", "accelbus host add"]);
    has(&first.read("/jobs").await, &["No jobs yet", "accelbus run"]);
    has(&first.read("/prices").await, &["No prices yet", "accelbus catalog sync"]);
    has(&first.read("/usage").await, &["No GPU was used", "accelbus run"]);
}

#[tokio::test]
async fn behind_a_proxy_it_goes_by_its_public_url_and_bad_flags_are_refused() {
    let (lab, port) = (Lab::with("--without web,agent").await, free_port());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    lab.cli(&format!("serve web --web-port {}", taken.local_addr().unwrap().port()))
        .await
        .failed(1, "give another --web-port");
    lab.cli("serve web --web-bind 0.0.0.0 --web-tls false").await.failed(2, "--web-url");
    lab.cli("serve web --web-url https://gpus.example/path").await.failed(2, "with no path");

    lab.start(&format!("serve web --web-port {port} --web-url https://gpus.example")).await;
    let link = lab.ok("web").await;
    let path = link.trim().strip_prefix("https://gpus.example").unwrap();
    let admin = Visitor::by(&format!("http://127.0.0.1:{port}{path}")).await;
    has(&admin.cookie, &["Secure"]);
    assert_eq!(answer(admin.request(Method::GET, "/").header("host", "gpus.example")).await.0, 200);
    assert_eq!(
        answer(admin.request(Method::POST, "/logout").header("origin", "https://gpus.example"))
            .await
            .0,
        303
    );
}
