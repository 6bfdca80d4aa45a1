//! The dashboard in a real browser.

use fantoccini::key::Key;
use serde_json::json;

use super::{HOSTILE, chromium::Chromium};
use crate::lab::{Lab, UNTIL_GO, free_port, until};

#[tokio::test]
async fn a_member_signs_in_watches_a_job_to_its_end_reads_its_log_and_cancels_another_by_keyboard()
{
    let lab = Lab::new();
    let flags = format!("--simulate-gpus H100:1 --web-port {}", free_port());
    let (up, browser) = tokio::join!(lab.up(&flags), Chromium::start(&lab));
    let ann = lab.member("vision", "ann").await;
    let job = |name, script: &str| json!({"name": name, "command": ["sh", "-c", script], "cwd": lab.path(""), "resources": {"gpu": 1}});
    let script = format!(
        "echo epoch 1; echo oops >&2; $ACCELBUS_BIN progress 1/4 warming up; {UNTIL_GO}; printf '50%%\\r100%% \\303'; sleep 1; printf '\\251\\n'"
    );
    let first = ann.submit(job("first", "sleep 600")).await;
    ann.wait(first, "running").await;
    let second = ann.submit(job("second", &script)).await;

    browser.goto(lab.ok("web --creds ann.creds").await.trim()).await.unwrap();
    browser.sees(".who", "ann of vision").await;
    browser.sees(".cards .held", &format!("ann · job {first}")).await;
    browser.click("nav a[href='/jobs']").await;
    browser.sees(&format!("#queued-{second}"), "Other jobs hold").await;
    browser.click(&format!("#queued-{second} a")).await;
    browser.sees("#wait", &format!("Job {first} holds")).await;
    browser.sees("#heading .badge", "queued").await;
    browser.value("window.isFirstLoad = true").await;

    let (watching, other) =
        (browser.window().await.unwrap(), browser.new_window(true).await.unwrap());
    let page = browser.current_url().await.unwrap();
    browser.switch_to_window(other.handle).await.unwrap();
    browser.goto(page.join(&first.to_string()).unwrap().as_str()).await.unwrap();
    let mut stops = Vec::new();
    while stops.last().is_none_or(|stop| stop != "Cancel job") {
        stops.push(browser.press(Key::Tab).await);
        assert!(stops.len() < 12, "{stops:?}");
    }
    assert_eq!(browser.press(Key::Enter).await, "Keep it");
    // The page changes under the open question, which keeps the focus.
    ann.call("tracker.property.set", json!({"id": first, "name": "loss", "value": 0.25})).await;
    browser.sees("#properties", "0.25").await;
    assert_eq!(browser.press(Key::Tab).await, "Yes, cancel it");
    browser.press(Key::Enter).await;
    browser.sees("#heading .badge", "cancelled").await;
    assert_eq!(ann.wait(first, "completed").await["outcome"], "cancelled");

    browser.close_window().await.unwrap();
    browser.switch_to_window(watching).await.unwrap();
    browser.sees("#heading .badge", "running").await;
    browser.sees("#progress", "1 of 4, warming up").await;
    browser.sees("#log", "epoch 1").await;
    lab.write("go", "");
    browser.sees("#heading .badge", "succeeded").await;
    browser.sees("#log", "epoch 1\n100% é").await;
    browser.sees(".timeline", "Attempt 1 on gpu-1").await;
    browser.click("button[data-stream=stderr]").await;
    browser.sees("#log", "oops").await;
    assert_eq!(browser.complaints().await, json!([]));

    up.ctrl_c().await;
    browser.sees("#stale", "Not up to date").await;
    lab.up(&flags).await;
    until("the page is live again", async || browser.value("stale.innerText").await == "").await;
    assert_eq!(browser.value("window.isFirstLoad").await, true);
    lab.ok("user revoke ann --project vision").await;
    browser.sees("h1", "Sign in").await;
}

#[tokio::test]
async fn hostile_text_stays_text_and_every_page_fits_a_phone_in_the_dark() {
    let lab = Lab::new();
    let (_up, browser) = tokio::join!(lab.up("--simulate-gpus H100:2"), Chromium::start(&lab));
    let admin = lab.admin().await;
    lab.write("prices.csv", super::pages::CATALOG.replace("north", "<img src=x>"));
    lab.ok("catalog import prices.csv --provider acme").await;
    browser.goto(lab.ok("web").await.trim()).await.unwrap();
    browser.goto("/jobs").await.unwrap();
    browser.sees("main", "No jobs yet").await;

    let script = "echo \"$0\"; $ACCELBUS_BIN progress 1/2 \"$0\"; sleep 600";
    let job =
        json!({"name": HOSTILE, "command": ["sh", "-c", script, HOSTILE], "resources": {"gpu": 1}});
    let id = admin.submit(job).await;
    admin.call("tracker.property.set", json!({"id": id, "name": "note", "value": HOSTILE})).await;
    admin
        .submit(
            json!({"name": HOSTILE, "command": ["true"], "array": "1-3", "resources": {"gpu": 2}}),
        )
        .await;

    // This one has come by an update, and the next by loading.
    let shown = HOSTILE.replace('\x1b', "\\u{1b}");
    let is_harmless = async || {
        assert_eq!(
            browser.value("[window.hacked, document.querySelector('main img')]").await,
            json!([null, null])
        );
    };
    browser.sees("#running .name", &shown).await;
    browser.sees("#queued .name", &shown).await;
    is_harmless().await;
    browser.goto(&format!("/jobs/{id}")).await.unwrap();
    for part in ["h1", "#properties", "#progress"] {
        browser.sees(part, &shown).await;
    }
    browser.sees("#log", &HOSTILE.replace("\x1b[2J", "")).await;
    is_harmless().await;
    let listed = lab.ok("jobs").await;
    assert!(listed.contains("<img src=x") && !listed.contains('\x1b'), "{listed}");

    // One that has printed only errors opens on them.
    let failed = lab.submit("-- sh -c 'echo no module >&2'").await;
    browser.goto(&format!("/jobs/{failed}")).await.unwrap();
    browser.sees("#log", "no module").await;

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.value(background).await;
    browser.become_a_dark_phone().await;
    for path in [
        "/",
        "/jobs",
        "/jobs/2",
        "/jobs?array=3",
        "/prices",
        "/usage",
        "/?find=%22%3E%3Cimg+src%3Dx%3E",
    ] {
        let site = browser.current_url().await.unwrap();
        browser.goto(site.join(path).unwrap().as_str()).await.unwrap();
        // A phone settles on a page's width only after it has loaded.
        let fits = async || browser.value("document.documentElement.scrollWidth").await == 360;
        until(&format!("{path} fits the screen"), fits).await;
        assert_ne!(browser.value(background).await, light);
        is_harmless().await;
    }
    assert_eq!(browser.complaints().await, json!([]));
}
