use serde_json::{Value, json};

use super::{
    catalog, each,
    site::{Answer, Site},
};
use crate::lab::{Client, Lab, until};

async fn h100_costs(client: &Client) -> Value {
    let found = client.call("mapper.offers", json!({"resources": {"gpu": "H100"}})).await;
    each(&found["offers"], "hourly_cost")
}

#[tokio::test]
async fn a_sync_downloads_a_catalog_only_when_it_has_changed() {
    let (lab, site) = (Lab::with("").await, Site::with("lambda", Answer::File(catalog(6.0))).await);
    let (admin, sync) = (lab.admin().await, format!("catalog sync lambda --url {}", site.url));
    let empty = admin.call("mapper.offers", json!({})).await;
    assert!(empty["reasons"][0].as_str().unwrap().contains("accelbus catalog sync"), "{empty}");

    assert_eq!(each(&lab.json(&sync).await, "outcome"), json!(["updated"]));
    assert_eq!(each(&lab.json(&sync).await, "outcome"), json!(["unchanged"]));
    assert_eq!(h100_costs(&admin).await, json!([6.0]));
    site.set("lambda", Answer::File(catalog(5.0)));
    assert_eq!(each(&lab.json(&sync).await, "outcome"), json!(["updated"]));
    assert_eq!(h100_costs(&admin).await, json!([5.0]));
    assert_eq!(site.statuses(), [200, 304, 200]);
}

#[tokio::test]
async fn a_failed_download_keeps_the_last_good_catalog_and_says_why() {
    let (lab, site) = (Lab::new(), Site::with("lambda", Answer::File(catalog(6.0))).await);
    let up = lab.up("").await;
    let sync = format!("catalog sync lambda --url {}", site.url);
    lab.ok(&sync).await;

    let new = catalog(1.0);
    let first = |bytes: usize| new[..bytes].to_owned();
    for (answer, cause) in [
        (Answer::Status(429), "answered 429 Too Many Requests"),
        (Answer::Status(500), "answered 500 Internal Server Error"),
        (Answer::Status(404), "answered 404 Not Found"),
        (Answer::Part(new.len(), first(new.find("small").unwrap())), "the file was cut off"),
        (Answer::File(first(new.find("T4").unwrap())), "cut off in the middle of line 3"),
        (Answer::File(first(new.len() - 2)), "its last line has no end"),
        (Answer::Part(1 << 30, new.clone()), "at most 64 MB"),
        (Answer::File(String::new()), "the file is empty"),
        (Answer::File("<!DOCTYPE html>\n<p>Sign in, please</p>\n".into()), "it is a web page"),
    ] {
        site.set("lambda", answer);
        lab.cli(&sync).await.failed(1, cause).failed(1, "is kept");
        assert_eq!(h100_costs(&lab.admin().await).await, json!([6.0]), "{cause}");
    }

    up.ctrl_c().await;
    lab.up("").await;
    let offers = lab.cli(&format!("offers --gpu H100 --url {}", site.url)).await;
    assert!(offers.stdout.contains("$6.00") && offers.stderr.contains("may be old"), "{offers:#?}");
    assert!(lab.json("catalog list").await[0]["error"].as_str().unwrap().contains("web page"));
    site.set("lambda", Answer::File(catalog(6.0)));
    let healed = &lab.json(&sync).await[0];
    assert_eq!(
        (&healed["outcome"], &healed["catalog"]["error"]),
        (&json!("unchanged"), &Value::Null)
    );
}

#[tokio::test]
async fn the_mirror_answers_for_a_site_that_is_busy_or_silent() {
    let (lab, mirror) = (Lab::new(), Site::with("lambda", Answer::File(catalog(6.0))).await);
    for answer in [Answer::Status(429), Answer::Silence] {
        let site = Site::with("lambda", answer).await;
        let line =
            format!("catalog sync lambda --url {} --mirror {} --timeout 10s", site.url, mirror.url);
        let source = &lab.json(&line).await[0]["catalog"]["source"];
        assert_eq!(*source, format!("{}/lambda/vms.csv", mirror.url));
    }
    assert_eq!(mirror.statuses(), [200, 304]);
}

#[tokio::test]
async fn a_sync_ends_at_its_deadline_and_hides_the_sites_password() {
    let (lab, site) = (Lab::with("").await, Site::with("lambda", Answer::Silence).await);
    let url = site.url.replace("//", "//ann:secret@");
    let request = json!({"providers": ["lambda"], "url": url, "timeout_ms": 100});
    let report = lab.admin().await.call("mapper.catalog.sync", request).await;
    assert_eq!(
        (&report["timed_out"], each(&report["results"], "outcome")),
        (&json!(true), json!(["failed"]))
    );
    assert!(report.to_string().contains(&site.url) && !report.to_string().contains("secret"));
    lab.cli("catalog sync --url file:///prices").await.failed(1, "http or https");
}

#[tokio::test]
async fn once_an_admin_has_synced_the_service_refreshes_even_after_a_restart() {
    let (lab, site) = (Lab::new(), Site::with("lambda", Answer::File(catalog(6.0))).await);
    let up = lab.up("").await;
    let results = lab.json(&format!("catalog sync --url {} --every 1s", site.url)).await;
    let outcomes = each(&results, "outcome").to_string();
    assert_eq!((outcomes.matches("updated").count(), outcomes.matches("absent").count()), (1, 15));

    up.ctrl_c().await;
    site.set("lambda", Answer::File(catalog(5.0)));
    lab.up("").await;
    let admin = lab.admin().await;
    until("the new price shows", async || h100_costs(&admin).await == json!([5.0])).await;
    assert_eq!(each(&lab.json("catalog list").await, "provider"), json!(["lambda"]));
}

#[tokio::test]
async fn with_no_broker_offers_downloads_on_first_use_only() {
    let (lab, site) = (Lab::new(), Site::with("lambda", Answer::Status(500)).await);
    let offers = format!("offers --gpu H100 --url {}", site.url);
    lab.cli(&offers).await.failed(1, "answered 500").failed(1, "no prices to search");
    site.set("lambda", Answer::File(catalog(6.0)));
    assert_eq!(each(&lab.json(&offers).await, "hourly_cost"), json!([6.0]));
    assert!(site.statuses().contains(&200));

    site.set("lambda", Answer::File(catalog(5.0)));
    assert_eq!(each(&lab.json(&offers).await, "hourly_cost"), json!([6.0]));
    // What a command has cached is no admin's sync.
    lab.up("").await;
    lab.cli(&offers).await.failed(1, "There is no catalog");
    assert_eq!(site.statuses(), [0; 0]);
}

#[tokio::test]
async fn a_first_download_that_was_cut_off_is_done_again() {
    let (lab, site) = (Lab::new(), Site::with("lambda", Answer::File(catalog(6.0))).await);
    site.set("aws", Answer::Silence);
    let offers = format!("offers --gpu H100 --url {}", site.url);
    let first = lab.spawn(&offers);
    until("one is stored", async || lab.ok("catalog list --json").await.contains("lambda")).await;
    first.kill().await;

    site.set("aws", Answer::File(catalog(5.0)));

    assert_eq!(each(&lab.json(&offers).await, "hourly_cost"), json!([5.0, 6.0]));
}

#[tokio::test]
async fn a_sync_from_a_mistyped_url_leaves_nothing_behind_once_the_right_one_has_worked() {
    let (lab, site) = (Lab::new(), Site::with("lambda", Answer::File(catalog(6.0))).await);
    assert_eq!(lab.cli("catalog sync").await.status, 1);

    lab.ok(&format!("catalog sync --url {}", site.url)).await;

    assert_eq!(each(&lab.json("catalog list").await, "provider"), json!(["lambda"]));
}

#[tokio::test]
async fn after_a_login_the_brokers_prices_are_used_or_none() {
    let (lab, laptop) = (Lab::new(), Lab::new());
    let up = lab.up("--without agent").await;
    laptop.ok(&format!("login {}", lab.path("state/admin.creds").display())).await;

    up.ctrl_c().await;

    laptop.cli("offers").await.failed(3, "cannot reach the broker");
}
