//! `examples/pipeline.py`, while every part of it and of the broker is killed in turn.

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, Process, in_repository, signal, until};

const JOBS: usize = 1000;

#[tokio::test]
async fn each_of_1000_training_jobs_is_evaluated_exactly_once_through_kills_of_every_part() {
    let lab = Lab::with("--without tracker --cpus 8").await;
    let mut tracker = lab.start("serve tracker").await;
    let ann = lab.member("vision", "ann").await;
    lab.ok("subscription create evaluate --type job.completed --ack-wait 2s --creds ann.creds")
        .await;
    let start = |role: &str| {
        let mut python = lab.program(in_repository(".dev/venv/bin/python"));
        python.arg(in_repository("examples/pipeline.py")).args(["ann.creds", role]);
        python.args(["--project", "vision", "--user", "ann", "--count", &JOBS.to_string()]);
        python.args([
            "--train",
            &format!("echo $ACCELBUS_JOB_ID >> {}", lab.path("trained").display()),
        ]);
        python
            .args(["--evaluate", &format!("echo $TRAINED >> {}", lab.path("evaluated").display())]);
        Process::spawn(python, &lab.path(""))
    };
    let (mut producer, mut workers) = (start("produce"), vec![start("work"), start("work")]);
    let done = || lab.lines("trained").len() + lab.lines("evaluated").len();

    for round in 0..12 {
        until("the pipeline moves on", async || done() >= 50 + round * 150).await;
        match round % 4 {
            0 => {
                tracker.kill().await;
                tracker = lab.start("serve tracker").await;
            }
            2 => lab
                .processes_named("nats-server")
                .into_iter()
                .for_each(|pid| signal(pid, Signal::KILL)),
            _ => {
                workers.remove(0).kill().await;
                workers.push(start("work"));
            }
        }
        if round == 1 {
            producer.kill().await;
            producer = start("produce");
        }
    }

    until("all jobs have run", async || done() >= 2 * JOBS).await;
    producer.ended().await.succeeded();
    until("nothing is left to do", async || {
        let lag =
            ann.persist("tracker.subscription.list", json!({})).await["subscriptions"][0]["lag"]
                .take();
        lag == 0
            && ann.persist("tracker.list", json!({"unfinished": true})).await["jobs"] == json!([])
    })
    .await;
    let [mut trained, mut evaluated] = ["trained", "evaluated"].map(|file| lab.lines(file));
    trained.sort();
    evaluated.sort();
    assert_eq!((trained.len(), &evaluated), (JOBS, &trained));
    assert_eq!(ann.feed("tracker", &["request.refused"]).await.len(), 0);
}
