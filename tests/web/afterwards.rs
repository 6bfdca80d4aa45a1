//! What the pages say of a job's failure, usage and files, and to whom.

use fantoccini::Locator;
use serde_json::json;

use super::{chromium::Chromium, has, pages::show_cards};
use crate::lab::{Lab, Ran};

const MISSING_MODULE: &str = "ModuleNotFoundError: No module named 'secretlib'";

#[tokio::test]
async fn a_job_plots_its_usage_lists_its_files_and_opens_on_its_diagnosis_for_its_owner_alone() {
    let lab = Lab::new();
    show_cards(&lab, &[(87, 7680, None)]);
    let (_up, browser) = tokio::join!(lab.up("--discover-every 200ms"), Chromium::start(&lab));
    let (ann, _bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    let script = format!(
        "#!/bin/sh\n# secretscript\necho starting\ncd $ACCELBUS_OUTPUT\nmkdir steps\n\
         head -c 2048 /dev/zero > 'secret<i>.pt'\nfor step in $(seq 40); do : > steps/$step; done\n\
         $ACCELBUS_BIN progress 1/2 secretloss 0.75\n{}\n$ACCELBUS_BIN progress 2/2 secretloss 0.25\n{}\n\
         echo \"{MISSING_MODULE}\" >&2\nexit 1\n",
        lab.until_there_is("one"),
        lab.until_there_is("two"),
    );
    lab.write("train.sh", script);
    let id = lab.submit("--creds ann.creds --gpu 1 --name train train.sh").await;
    let page = format!("/jobs/{id}");
    browser.goto(lab.ok("web --creds ann.creds").await.trim()).await.unwrap();
    browser.goto(&page).await.unwrap();

    for text in ["GPU memory peak 7.5 GB", "GPU load mean 87%", "secretloss ends at 0.75"] {
        browser.sees("#history", text).await;
    }
    lab.write("one", "");
    browser.sees("#history", "secretloss ends at 0.25").await;
    let curve = "[...document.querySelector('figure:last-child polyline').points]";
    let heights = browser.value(&format!("{curve}.slice(1).map((it) => Math.round(it.y))")).await;
    // The axis goes from 0.8 at the top to 0.2.
    assert_eq!(heights, json!([8, 92]));
    lab.write("two", "");
    browser.sees("#diagnosis h2", "A module is missing: secretlib").await;

    browser.refresh().await.unwrap();
    browser.sees("#heading + #diagnosis pre", MISSING_MODULE).await;
    browser.sees("#log", MISSING_MODULE).await;
    for text in ["41 files, 2 KB", "secret<i>.pt", "and 11 more files", "accelbus download"] {
        browser.sees("#files", text).await;
    }
    browser.click("#script summary").await;
    browser.sees("#script", "# secretscript").await;
    browser.click("#diagnosis button").await;
    browser.sees("#diagnosis button", "Copied").await;
    assert_eq!(browser.complaints().await, json!([]));
    browser.goto("/jobs").await.unwrap();
    browser.sees(&format!("#completed-{id}"), "a module is missing: secretlib").await;
    let field = browser.find(Locator::Css("input[name=name]")).await.unwrap();
    field.send_keys("\u{e009}v").await.unwrap();
    assert_eq!(field.prop("value").await.unwrap(), Some(format!("accelbus rerun {id}")));

    let bob = lab.visitor("--creds bob.creds").await;
    has(&bob.read(&page).await, &["A module is missing missing_module"]);
    for path in [&page, "/jobs", &format!("{page}/log")] {
        let (_, html) = bob.get(path).await;
        assert!(!html.contains("secret") && !html.contains("0.25<"), "{path}: {html}");
    }

    ann.call("tracker.clean", json!({"id": id})).await;
    lab.visitor("--creds ann.creds")
        .await
        .sees(&page, "are gone: ann of vision cleaned them")
        .await;

    let again = ann.call("tracker.rerun", json!({"id": id})).await["id"].take();
    has(&bob.read(&format!("/jobs/{again}")).await, &[&format!("Rerun of job {id}")]);
    let usage = bob.read("/usage").await;
    has(&usage, &["GPU-hours used", "(87% of "]);
    assert!(!usage.contains("none"), "{usage}");
}

#[tokio::test]
async fn an_array_leads_with_its_failures_and_is_under_running_while_some_of_it_waits() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let (ann, _bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    let script = format!(
        "case $ACCELBUS_ARRAY_INDEX in 1|3) echo \"{MISSING_MODULE}\" >&2; exit 1;; 2) exit 7;; esac; sleep 600"
    );
    lab.write("sweep.sh", script);
    let id = lab.submit("--creds ann.creds --gpu 1 --name sweep --array 1-6 -- sh sweep.sh").await;
    ann.wait(id + 3, "running").await;

    let (own, path) = (lab.visitor("--creds ann.creds").await, format!("/jobs?array={id}"));
    let page = own.sees(&path, "2 jobs A module is missing: secretlib Indices 1,3").await;
    let rerun = format!("accelbus rerun {id}-{} --array 1,3", id + 5);
    let place = |text| page.find(text).unwrap_or_else(|| panic!("no {text} in: {page}"));
    let texts =
        ["3 of 6 jobs failed", &rerun, "status 7 Index 2", "Running Job", "sweep [4]", "Queue The"];
    assert!(texts.map(place).is_sorted(), "{page}");
    own.sees("/jobs", "#1").await;
    has(&own.get("/jobs").await.1, &[&format!("running-{id}"), &format!("queued-{id}")]);

    let page =
        lab.visitor("--creds bob.creds").await.sees(&path, "2 jobs A module is missing").await;
    assert!(!page.contains("secret") && !page.contains("accelbus rerun"), "{page}");
}

#[tokio::test]
async fn a_search_by_name_finds_jobs_and_arrays_in_every_state() {
    let lab = Lab::new();
    let (_up, browser) = tokio::join!(lab.up("--simulate-gpus H100:1"), Chromium::start(&lab));
    lab.ok("run --name ResNet-done -- true").await;
    lab.ok("run --name bert-done -- true").await;
    let holder = lab.submit("--gpu 1 --name resnet-holder -- sleep 600").await;
    lab.admin().await.wait(holder, "running").await;
    for flags in ["resnet-sweep --array 1-3", "bert-sweep --array 1-3", "bert-waiter"] {
        lab.submit(&format!("--gpu 1 --name {flags} -- true")).await;
    }
    browser.goto(lab.ok("web").await.trim()).await.unwrap();
    browser.goto("/jobs").await.unwrap();

    let field = browser.find(Locator::Css("input[name=name]")).await.unwrap();
    field.send_keys("RES*t\u{e007}").await.unwrap();
    browser.sees(".heading", "Show all jobs").await;
    browser.sees("#completed", "ResNet-done").await;
    let names = "[...document.querySelectorAll('td.name')].map((cell) => cell.innerText)";
    assert_eq!(browser.value(names).await, json!(["resnet-holder", "resnet-sweep", "ResNet-done"]));
}

#[tokio::test]
async fn a_job_that_succeeded_shows_its_commit_its_changed_code_and_what_it_needed() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let holder = lab.submit("--gpu 1 -- sleep 600").await;
    lab.admin().await.wait(holder, "running").await;
    lab.write("code/train.sh", "true");
    let mut git = lab.program("sh");
    let commit = "git -c user.name=Ann -c user.email=ann@example.org commit -qm Train";
    git.args(["-ec", &format!("cd code; git init -q; git add .; {commit}; git rev-parse HEAD")]);
    let commit = Ran::of(git).await.succeeded();
    let mut submit = lab.command("submit --gpu 1 --memory 4G -- sh train.sh");
    submit.current_dir(lab.path("code"));
    let id = Ran::of(submit).await.succeeded().trim().to_owned();
    lab.write("code/train.sh", "echo changed");
    lab.ok(&format!("cancel {holder}")).await;

    has(
        &lab.visitor("").await.sees(&format!("/jobs/{id}"), "succeeded").await,
        &[
            &format!("Commit {} ", &commit[..12]),
            "The code changed between its submit and its start: train.sh.",
            "--memory 1G would have been enough.",
            &format!("Run it again accelbus rerun {id} Copy"),
        ],
    );
}
