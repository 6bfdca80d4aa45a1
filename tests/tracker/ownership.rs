//! What one member of a project may do with the jobs of another.

use accelbus_protocol::digest::Digest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Client, Lab, UNTIL_GO, answer, is_alive, signal, until};

/// Ann's job puts this word into its log, its output, a property and its progress, and has it in its
/// upload. It is in nothing that Bob may see.
const TOKEN: &str = "jupyter-token";

/// Ann and Bob are both members of project `vision`.
struct Team {
    lab: Lab,
    ann: Client,
    bob: Client,
}

impl Team {
    async fn new() -> Self {
        let lab = Lab::with("").await;
        let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
        Self { lab, ann, bob }
    }

    /// Starts a job of Ann's that runs until it is cancelled.
    async fn anns_running_job(&self) -> u64 {
        self.lab.write("work/token", TOKEN);
        self.lab.write(
            "work/job.sh",
            r#"cat token; cat token >&2; cp token "$ACCELBUS_OUTPUT"
            "$ACCELBUS_BIN" property set self url "$(cat token)"
            "$ACCELBUS_BIN" progress 1/4 "$(cat token)"
            exec sleep 1000"#,
        );
        let id = self.lab.submit("--creds ann.creds --upload --cwd work -- sh job.sh").await;
        let reported = json!({"id": id, "name": "progress", "after_version": 0});
        assert_eq!(self.ann.call("tracker.property.get", reported).await["version"], 1);
        self.ann.wait(id, "running").await;
        id
    }

    async fn states(&self) -> Vec<(u64, String)> {
        let jobs = self.lab.json("jobs --all").await;
        let state = |job: &Value| {
            let state = job["outcome"].as_str().or(job["state"].as_str());
            (job["id"].as_u64().unwrap(), state.unwrap().to_owned())
        };
        jobs.as_array().unwrap().iter().map(state).collect()
    }

    async fn ids_that_are(&self, wanted: &str) -> Vec<u64> {
        let states = self.states().await.into_iter();
        states.filter(|(_, state)| state == wanted).map(|(id, _)| id).collect()
    }
}

/// Queues a job, or an array, for a card that no host has.
async fn queue(owner: &Client, array: Option<&str>) -> u64 {
    owner.submit(json!({"command": ["true"], "resources": {"gpu": "H100:8"}, "array": array})).await
}

/// Every request that reads what job `id` has produced, or that changes it or `array`.
fn controlling_requests(id: u64, array: u64) -> [(&'static str, Value); 12] {
    [
        ("tracker.logs", json!({"id": id})),
        ("tracker.logs.acknowledge", json!({"id": id})),
        ("tracker.logs", json!({"id": id, "stream": "stderr"})),
        ("tracker.download", json!({"id": id})),
        ("tracker.property.list", json!({"id": id})),
        ("tracker.property.get", json!({"id": id, "name": "url"})),
        ("tracker.property.get", json!({"id": id, "name": "url", "after_version": 0})),
        ("tracker.property.set", json!({"id": id, "name": "stop", "value": true})),
        ("tracker.update", json!({"id": id, "changes": {"priority": 1}})),
        ("tracker.array.update", json!({"id": array, "changes": {"priority": 1}})),
        ("tracker.array.cancel", json!({"id": array})),
        ("tracker.cancel", json!({"id": id})),
    ]
}

async fn assert_is_refused_everything(caller: &Client, id: u64, array: u64) {
    for (operation, request) in controlling_requests(id, array) {
        let refusal = caller.refusal(operation, request).await;
        assert_eq!(refusal["code"], "forbidden", "{operation}: {refusal}");
        let message = refusal["message"].as_str().unwrap();
        assert!(message.contains("belongs to ann") && message.contains("--share-jobs true"));
    }
}

#[tokio::test]
async fn a_colleague_can_neither_read_nor_change_a_job_while_it_runs_or_afterwards() {
    let team = Team::new().await;
    let (id, array) = (team.anns_running_job().await, queue(&team.ann, Some("1-3")).await);
    let Team { lab, ann, bob } = &team;
    let before = lab.json("jobs").await;

    assert_is_refused_everything(bob, id, array).await;
    // The jobs of an array have no records of their own yet, and are protected all the same.
    assert_is_refused_everything(bob, array + 1, array).await;
    for command in ["logs 2", "download 2", "property list 2", "attach 2 -- true", "cancel 2"] {
        let ran = lab.cli(&format!("--creds bob.creds {command}")).await;
        assert_eq!(ran.failed(1, "job 2 belongs to ann").stdout, "");
    }

    assert_eq!(lab.json("jobs").await, before);
    assert_eq!(lab.ok("logs 2").await, TOKEN, "an admin reads every log");
    ann.call("tracker.cancel", json!({"id": id})).await;
    ann.call("tracker.array.cancel", json!({"id": array})).await;
    ann.outcomes(&[id, array, array + 1, array + 2]).await;
    assert_is_refused_everything(bob, id, array).await;
    assert_eq!(ann.log(id, "stdout").await, TOKEN.as_bytes());
}

#[tokio::test]
async fn a_colleague_sees_that_a_job_exists_but_no_reply_or_event_has_its_words() {
    let team = Team::new().await;
    let Team { ann, bob, .. } = &team;
    let mut live = bob.listen("vision.job.*.completed").await;
    let id = team.anns_running_job().await;
    let mut seen = vec![
        bob.call("tracker.get", json!({"id": id})).await,
        bob.call("tracker.list", json!({})).await["jobs"][0].take(),
        bob.wait(id, "running").await,
    ];

    let cancel = ann.call("tracker.cancel", json!({"id": id}));
    let (completed, cancelled) = tokio::join!(bob.wait(id, "completed"), cancel);
    seen.extend([completed, live.next().await["data"].take()]);
    let feed = bob.feed("tracker", &["job.stopping", "job.completed"]).await;
    assert_eq!(feed.len(), 2);
    seen.extend(feed.iter().map(|event| event["data"].clone()));

    assert_eq!(cancelled["progress"]["text"], TOKEN);
    for job in seen {
        assert_eq!(json!([job["id"], job["user"], job["progress"]["done"]]), json!([id, "ann", 1]));
        assert!(!job.to_string().contains(TOKEN), "{job}");
    }
}

#[tokio::test]
async fn a_colleague_cannot_run_a_job_in_an_upload_by_naming_its_digest() {
    let team = Team::new().await;
    let id = team.anns_running_job().await;
    let digest = team.bob.call("tracker.get", json!({"id": id})).await["upload"].take();
    serde_json::from_value::<Digest>(digest.clone()).unwrap();
    let reading = json!({"command": ["cat", "token"], "upload": digest});

    let asked = team.bob.call("tracker.upload", json!({"digest": digest, "size": 1})).await;
    let refusal = team.bob.refusal("tracker.submit", &reading).await;

    assert_eq!(asked, json!({"next_offset": 0, "complete": false}));
    assert_eq!(json!([refusal["code"], refusal["field"]]), json!(["not_found", "upload"]));
    assert_eq!(team.ann.log(team.ann.submit(reading).await, "stdout").await, TOKEN.as_bytes());
}

#[tokio::test]
async fn a_colleague_cannot_end_what_is_left_of_a_lost_job() {
    let Team { lab, ann, bob } = &Team::new().await;
    let script = format!("echo $PPID > keeper; echo $$ > job; {UNTIL_GO}");
    let id = lab.submit(&format!("--creds ann.creds -- sh -c '{script}'")).await;
    let (keeper, job) = (lab.pid_in("keeper").await, lab.pid_in("job").await);
    ann.wait(id, "running").await;
    signal(keeper, Signal::KILL);
    assert_eq!(ann.wait(id, "completed").await["outcome"], "lost");

    assert_eq!(bob.refusal("tracker.cancel", json!({"id": id})).await["code"], "forbidden");

    // A host obeys its orders in turn, so an order to stop would have come before this job.
    lab.ok("run --cpus 0 -- true").await;
    assert!(is_alive(job));
    ann.call("tracker.cancel", json!({"id": id})).await;
    until("the owner's cancel has ended it", async || !is_alive(job)).await;
}

#[tokio::test]
async fn a_project_that_shares_its_jobs_lets_every_member_control_them_until_it_stops_sharing() {
    let team = Team::new().await;
    let (id, array) = (team.anns_running_job().await, queue(&team.ann, Some("1-3")).await);
    let Team { lab, bob, .. } = &team;
    let stranger = lab.member("speech", "eve").await;

    assert_eq!(lab.json("project update vision --share-jobs true").await["share_jobs"], true);

    assert_eq!(lab.ok("--creds bob.creds logs 2").await, TOKEN);
    assert_eq!(bob.call("tracker.get", json!({"id": id})).await["progress"]["text"], TOKEN);
    for (operation, request) in controlling_requests(id, array) {
        assert_eq!(stranger.refusal(operation, &request).await["code"], "not_found");
        bob.call(operation, request).await;
    }
    assert_eq!(bob.outcomes(&[id, array, array + 1, array + 2]).await, json!({"cancelled": 4}));

    lab.ok("project update vision --share-jobs false").await;
    assert_is_refused_everything(bob, id, array).await;
}

#[tokio::test]
async fn a_range_passes_over_the_jobs_of_others_and_says_so() {
    let team = Team::new().await;
    let Team { lab, ann, bob } = &team;
    let script = r#"echo result > "$ACCELBUS_OUTPUT/result""#;
    assert_eq!([ann.shell("0", script).await, bob.shell("0", script).await], [2, 3]);
    bob.outcomes(&[2, 3]).await;
    let limited =
        json!({"command": ["true"], "resources": {"gpu": "H100:8"}, "time_limit_ms": 60_000});
    assert_eq!(bob.submit(limited.clone()).await, 4);
    assert_eq!([queue(ann, None).await, queue(ann, Some("1-3")).await], [5, 6]);
    assert_eq!(bob.submit(limited).await, 9);
    let as_bob = async |line: &str| lab.cli(&format!("--creds bob.creds {line}")).await;

    let downloaded = as_bob("download 2-3").await.failed(0, "passed over 1 job of other users: 2");
    let updated = as_bob("update 4-9 --time-limit +1m").await;
    let refused = as_bob("cancel 4 5").await;
    let cancelled = as_bob("cancel 5-9").await;

    assert_eq!(downloaded.stdout, "job-3: 1 file\n");
    assert!(!lab.path("job-2").exists());
    assert_eq!(
        updated.failed(0, "passed over 4 jobs of other users: 5-8").stdout,
        "4 has a time limit of 2m and priority 128\n9 has a time limit of 2m and priority 128\n"
    );
    refused.failed(1, "job 5 belongs to ann");
    cancelled.failed(0, "passed over 4 jobs of other users: 5-8");
    assert_eq!(team.ids_that_are("cancelled").await, [4, 9]);
    assert_eq!(team.ids_that_are("queued").await, [5, 6, 7, 8]);
}

#[tokio::test]
async fn jobs_are_listed_and_cancelled_by_user() {
    let team = Team::new().await;
    let Team { lab, ann, bob } = &team;
    std::fs::rename(lab.path("ann.creds"), lab.path("first-ann.creds")).unwrap();
    let namesake = lab.member("speech", "ann").await;
    assert_eq!([queue(ann, None).await, queue(ann, Some("1-2")).await], [2, 3]);
    assert_eq!([queue(bob, None).await, queue(bob, Some("1-2")).await], [5, 6]);
    assert_eq!(queue(&namesake, None).await, 8);

    let listed = lab.ok("--creds bob.creds jobs --user ann").await;
    let ids: Vec<_> = listed.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(ids, ["ID", "2", "3-4"]);
    assert_eq!(lab.json("jobs --user bob").await.as_array().unwrap().len(), 3);
    lab.cli("jobs --user anne").await.failed(0, "no user anne");

    lab.cli("--creds bob.creds cancel --user ann").await.failed(1, "belongs to ann");
    lab.cli("cancel --user ann").await.failed(1, "speech and vision each have a user ann");
    lab.cli("cancel --user anne").await.failed(1, "no user anne");
    lab.cli("cancel --mine 2").await.failed(2, "cannot be used with");
    lab.cli("cancel --mine").await.failed(0, "admin of project admin has no unfinished job");
    lab.cli("cancel --mine --project vision").await.failed(1, "no login for project vision");
    assert_eq!(team.ids_that_are("queued").await, [2, 3, 4, 5, 6, 7, 8]);

    lab.ok("--creds bob.creds cancel --mine").await;
    assert_eq!(bob.outcomes(&[5, 6, 7]).await, json!({"cancelled": 3}));
    assert_eq!(team.ids_that_are("queued").await, [2, 3, 4, 8]);

    lab.ok("cancel --user ann --project vision").await;
    assert_eq!(ann.outcomes(&[2, 3, 4]).await, json!({"cancelled": 3}));
    assert_eq!(team.ids_that_are("queued").await, [8]);
}

#[tokio::test]
async fn the_dashboard_shows_a_colleague_the_job_and_never_the_drawing_that_its_owner_got() {
    let team = Team::new().await;
    let (_, array) = (team.anns_running_job().await, queue(&team.ann, Some("1-2")).await);
    let lab = &team.lab;
    let (ann, bob) =
        (lab.visitor("--creds ann.creds").await, lab.visitor("--creds bob.creds").await);

    for path in ["/jobs/2", "/jobs"] {
        // This header is how an open page asks for its newest drawing.
        let mut drawings = Vec::new();
        for visitor in [&ann, &bob] {
            let request = visitor.request(reqwest::Method::GET, path);
            drawings.push(answer(request.header("accelbus-version", "0")).await.1);
        }
        assert!(drawings[0].contains(TOKEN), "{path}: {}", drawings[0]);
        assert!(drawings[1].contains("1 of 4") && !drawings[1].contains(TOKEN), "{}", drawings[1]);
    }
    let page = bob.read("/jobs/2").await;
    assert!(page.contains("Only the job's owner") && !page.contains("Cancel job"), "{page}");
    let arrays_page = format!("/jobs?array={array}");
    assert!(ann.read(&arrays_page).await.contains("Cancel array"));
    assert!(!bob.read(&arrays_page).await.contains("Cancel array"));
    for path in ["/jobs/2/log", "/jobs/2/log.txt"] {
        assert_eq!(bob.get(path).await.0, 403, "{path}");
    }
    assert_eq!(bob.post("/jobs/2/cancel").await, 403);
    assert_eq!(bob.post(&format!("/arrays/{array}/cancel")).await, 403);
}
