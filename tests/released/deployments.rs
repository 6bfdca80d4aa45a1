//! Each release's deployment opens whole, from its own files and from its backup, and its work goes on.

use std::fs;

use reqwest::header::COOKIE;
use serde_json::{Value, json};

use super::{
    likeness::assert_keeps,
    making::HOST,
    sample::{Sample, files_in, tar},
};
use crate::{
    lab::{Client, Lab, SHORT_HOST_TIMEOUT, answer, http},
    renting::cloud::Cloud,
    web::receiver::Receiver,
};

/// Starts all but the agent, and gives the admin and the user Ann.
async fn reads_as_it_did(lab: &Lab, sample: &Sample, has_events: bool) -> (Client, Client) {
    sample.lay_out(lab, "user");
    // Its machine is no longer there.
    Cloud::new(lab, &[]);
    lab.up(&format!("--without agent,renter {SHORT_HOST_TIMEOUT}")).await;
    let admin = lab.admin().await;
    let mut answers = sample.answers(lab);
    answers.retain(|it| has_events || !it["operation"].as_str().unwrap().ends_with(".events"));
    // The renter starts last, since it takes that machine out of the inventory.
    let (later, first): (Vec<_>, Vec<_>) = answers.into_iter().partition(|it| {
        it["operation"] == "tracker.usage"
            || it["operation"].as_str().unwrap().starts_with("renter.")
    });
    let check = async |answers: Vec<Value>| {
        for mut answer in answers {
            let (request, operation) = (answer["request"].take(), answer["operation"].take());
            let what = format!("{operation} {request}");
            let mut reply = admin.persist(operation.as_str().unwrap(), request).await;
            if operation == "tracker.download" {
                // The same files are packed anew.
                (answer["reply"], reply) =
                    (unpacked(lab, &answer["reply"]).await, unpacked(lab, &reply).await);
            }
            if !has_events {
                as_after_a_restore(&mut answer["reply"]);
            }
            assert_keeps(&answer["reply"], &reply, &what);
        }
    };
    check(first).await;
    lab.start("serve renter").await;
    check(later).await;

    let refused = format!("jobs --creds user/bob --server {}", lab.url());
    lab.cli(&refused).await.failed(1, "refused the credential");
    let ann = Client::connect(&lab.url(), &lab.path("user/ann"), "vision", "ann").await;
    let repeat = ann.ask("tracker.submit", lab.lines("user/submit.json").concat()).await.unwrap();
    assert_eq!(repeat["id"], named(&admin, "rich").await[0], "a repeated submit made a new job");
    lab.rentals(&["ended", "ended"]).await;
    (admin, ann)
}

/// A restore holds the jobs that wait.
fn as_after_a_restore(reply: &mut Value) {
    for list in ["jobs", "arrays"] {
        let records = reply.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        records.for_each(|record| _ = record.as_object_mut().unwrap().remove("waits_for"));
    }
}

async fn named(admin: &Client, name: &str) -> Vec<u64> {
    let jobs = admin.call("tracker.list", json!({})).await["jobs"].take();
    let named = jobs.as_array().unwrap().iter().filter(|job| job["name"] == name);
    named.map(|job| job["id"].as_u64().unwrap()).collect()
}

/// The outcome and the log of each job of this name.
async fn ends(admin: &Client, name: &str) -> Vec<String> {
    let mut ends = Vec::new();
    for id in named(admin, name).await {
        let outcome = admin.wait(id, "completed").await["outcome"].take();
        let log = String::from_utf8(admin.log(id, "stdout").await).unwrap();
        ends.push(format!("{} {log}", outcome.as_str().unwrap()).trim().into());
    }
    ends
}

async fn the_waiting_jobs_run(admin: &Client) {
    assert_eq!(ends(admin, "waiting").await, ["succeeded stored"]);
    assert_eq!(ends(admin, "array").await, ["succeeded member"; 2]);
    assert_eq!(ends(admin, "upload").await, ["succeeded from the upload"]);
}

#[tokio::test]
async fn the_move_of_files_out_of_the_database_resumes_after_a_crash_and_passes_over_a_damaged_one()
{
    let (lab, sample) = (Lab::on_sqlite(), Sample::all().into_iter().next().unwrap());
    sample.lay_out(&lab, "state");
    let sql = async |statements: &str| {
        lab.write("change.sql", statements);
        let run = "import sqlite3; sqlite3.connect('state/tracker/tracker.db').executescript(open('change.sql').read())";
        crate::tracker::files::shell(&lab, &format!("python3 -c \"{run}\"")).await
    };
    sql("INSERT INTO file VALUES ('output.1000101', NULL, 3, 1, 0);
         INSERT INTO file_part VALUES ('output.1000101', 0, X'010203');
         CREATE TRIGGER halt BEFORE DELETE ON file_part WHEN old.file = 'output.1000100'
         BEGIN SELECT RAISE(FAIL, 'halted half way'); END")
    .await;
    let mut up = lab.up("--without agent,renter,web").await;
    up.says("halted half way").await;

    up.kill().await;
    sql("DROP TRIGGER halt").await;

    let (admin, _) = reads_as_it_did(&lab, &sample, false).await;
    let upload = named(&admin, "upload").await[0];
    lab.ok(&format!("download {upload} --source --out source")).await;
    assert_eq!(lab.lines("source/input"), ["from the upload"]);
}

/// It waits out the old agent's silence, as after any restart of a host with jobs.
#[tokio::test]
async fn a_stopped_deployment_opens_whole_and_finishes_its_work() {
    for sample in Sample::all() {
        let lab = Lab::on_sqlite();
        sample.lay_out(&lab, "state");

        let (admin, ann) = reads_as_it_did(&lab, &sample, true).await;

        let link = lab.ok("web").await;
        let page = http().get(format!("{}/jobs", link.split("/login").next().unwrap()));
        let cookie = lab.lines("user/cookie").concat();
        let (status, html) = answer(page.header(COOKIE, cookie.split(';').next().unwrap())).await;
        assert!(status == 200 && html.contains("misspelt"), "Ann is signed out: {html}");
        let receiver = Receiver::down().start().await;
        admin.call("web.webhook.update", json!({"name": "ci", "url": receiver.url("/ci")})).await;
        let due = ann.feed("tracker", &["job.completed"]).await;
        let (posts, secret) =
            (receiver.gets(due.len(), "/ci").await, lab.lines("user/webhook-secret"));
        assert_eq!(Vec::from_iter(posts.iter().map(|post| post.json())), due);
        assert!(posts.iter().all(|post| post.is_signed_by(&secret[0])));

        lab.start(&format!("agent --name gpu-1 {HOST}")).await;
        let whole: String = (1..=1500).map(|line| format!("\n{line}")).collect();
        assert!(ends(&admin, "rich").await == [format!("succeeded {}", whole.trim())]);
        assert_eq!(ends(&admin, "failed").await, ["failed no\nno"]);
        assert_eq!(ends(&admin, "alone").await, ["succeeded alone"]);
        assert_eq!(ends(&admin, "cut off").await, ["lost"]);
        assert_eq!(ends(&admin, "stopping").await, ["lost deaf"]);
        the_waiting_jobs_run(&admin).await;
        // Ann's credential was issued before there were sessions.
        let as_ann = format!("--creds user/ann --server {}", lab.url());
        lab.ok(&format!("{as_ann} hold --cpus 0")).await;
        assert_eq!(lab.ok(&format!("{as_ann} exec last -- echo inside")).await, "inside\n");
    }
}

/// Under `scripts/dev test-postgres`, into PostgreSQL.
#[tokio::test]
async fn a_backup_is_restored_whole_and_its_waiting_jobs_run_on_another_host() {
    for sample in Sample::all() {
        let lab = Lab::new();
        sample.lay_out(&lab, "backup");
        tar(&lab, "czf backup.tgz -C backup .").await;
        lab.cli("restore backup.tgz --keep-users").await.failed(0, "7 unfinished jobs");

        let (admin, _) = reads_as_it_did(&lab, &sample, false).await;

        lab.start(&format!("agent --name gpu-2 {HOST}")).await;
        admin.call("inventory.host.remove", json!({"name": "gpu-1", "force": true})).await;
        lab.ok("release").await;
        the_waiting_jobs_run(&admin).await;
    }
}

#[test]
fn no_table_of_a_sample_is_empty() {
    for Sample(folder) in Sample::all() {
        let files = files_in(&folder.join("state"));
        let dumps: Vec<_> =
            files.iter().filter(|it| it.extension().is_some_and(|it| it == "sql")).collect();
        assert!(dumps.len() >= 4, "{dumps:?}");
        for dump in dumps {
            let sql = fs::read_to_string(folder.join("state").join(dump)).unwrap();
            let tables = sql.lines().filter_map(|line| line.strip_prefix("CREATE TABLE "));
            for table in tables.map(|rest| rest.split(' ').next().unwrap().trim_matches('"')) {
                let has_no_events = dump.starts_with("web") && table == "event";
                let has_rows = sql.contains(&format!("INSERT INTO \"{table}\" "));
                assert!(has_rows || has_no_events, "{table} of {dump:?} is empty");
            }
        }
    }
}

/// The modes, times, names and content of the files in a download of one part.
async fn unpacked(lab: &Lab, reply: &Value) -> Value {
    use base64::{Engine, prelude::BASE64_STANDARD};

    lab.write("part.tgz", BASE64_STANDARD.decode(reply["data"].as_str().unwrap()).unwrap());
    let list = "rm -rf part; mkdir part; tar -C part -xpzf part.tgz; find part -type f -printf '%m %Ts %P ' -exec cat {} +";
    json!([crate::tracker::files::shell(lab, list).await, reply["ended"]])
}
