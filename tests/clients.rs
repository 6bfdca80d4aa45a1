//! The client libraries. The Python package's own tests are in `python/tests`.

#[expect(dead_code, reason = "its `main` would find the developer's own deployment")]
#[path = "../crates/bus/examples/run_job.rs"]
mod example;

use std::time::Duration;

use accelbus_bus::user::Client;
use accelbus_protocol::{
    ErrorCode,
    api::{
        mapper::OffersRequest,
        tracker::{Events, SubmitRequest, Until},
    },
    job::{Job, Outcome, State, Steps, Stream},
    resources::Resources,
};
use serde_json::json;

use crate::lab::{ACCELBUS, Lab, UNTIL_GO, in_repository};

async fn ann(lab: &Lab) -> Client {
    lab.ok("user add ann --project vision --out ann.creds").await;
    Client::connect(&lab.path("ann.creds"), None).await.unwrap()
}

fn shell(lab: &Lab, script: &str) -> SubmitRequest {
    let command = ["sh", "-c", script].map(Into::into).into();
    SubmitRequest { command, cwd: Some(lab.path("").display().to_string()), ..Default::default() }
}

fn cards(gpu: &str) -> Resources {
    Resources { gpu: Some(gpu.into()), ..Default::default() }
}

#[tokio::test]
async fn the_python_package_passes_its_tests() {
    let lab = Lab::new();
    let mut pytest = lab.program(in_repository(".dev/venv/bin/python"));
    pytest.args(["-m", "pytest", "--quiet", "-p", "no:cacheprovider", "--basetemp", "pytest"]);
    let ran = pytest.arg(in_repository("python")).env("ACCELBUS_BIN", ACCELBUS).output();
    let ran = tokio::time::timeout(Duration::from_secs(600), ran).await.expect("it hangs").unwrap();
    let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    assert!(ran.status.success(), "{said}");
}

#[tokio::test]
async fn the_rust_example_shows_a_jobs_output_and_fails_as_it_does() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let (client, mut output) = (ann(&lab).await, Vec::new());
    let hello = shell(&lab, "echo card $CUDA_VISIBLE_DEVICES").command;
    example::run(&client, hello, &mut output).await.unwrap();
    assert_eq!(output, b"card 0\n");
    let failed = example::run(&client, vec!["false".into()], &mut output).await.unwrap_err();
    assert_eq!(failed.to_string(), "job 3: exited with status 1");
}

#[tokio::test]
async fn a_rust_client_waits_for_jobs_and_arrays_and_talks_to_them() {
    let lab = Lab::with("--cpus 4").await;
    let client = ann(&lab).await;
    let slow = client.submit(shell(&lab, "sleep 300")).await.unwrap().id;
    let array = Some("0-1".parse().unwrap());
    let pair = SubmitRequest { array, ..shell(&lab, "exit $ACCELBUS_ARRAY_INDEX") };
    let pair = client.submit(pair).await.unwrap().id;
    let outcomes = client.wait_array(pair, None).await.unwrap().array.tally.outcomes;
    assert_eq!(outcomes, [(Outcome::Succeeded, 1), (Outcome::Failed, 1)].into());
    assert_eq!(client.wait_many(&[slow, pair], Until::Any, None).await.unwrap().pending, [slow]);
    assert!(client.wait(slow, Some(Duration::from_millis(20))).await.unwrap().timed_out);

    let socket = client.wait_until(slow, State::Running, None).await.unwrap().job.socket.unwrap();
    let (inside, steps) = (Client::inside(socket.into()), Steps { done: 1, total: 2, text: None });
    inside.progress(slow, &steps).await.unwrap();
    assert_eq!(client.job(slow).await.unwrap().progress.unwrap().steps, steps);
    let (heard, set) = tokio::join!(
        inside.wait_property(slow, "stop", 0, None),
        client.set_property(slow, "stop", json!(true), Some(0))
    );
    assert_eq!(heard.unwrap().property, set.unwrap());
    assert_eq!(inside.property(slow, "stop").await.unwrap().value, true);
    assert_eq!(inside.job(pair).await.unwrap_err().code, ErrorCode::Forbidden);

    client.cancel(slow).await.unwrap();
    assert!(client.wait_property(slow, "stop", 1, None).await.unwrap().ended);
    let unfit = SubmitRequest { resources: cards("8"), ..shell(&lab, "true") };
    let unfit = SubmitRequest { array: Some("1-3".parse().unwrap()), ..unfit };
    let unfit = client.cancel_array(client.submit(unfit).await.unwrap().id).await.unwrap().id;
    let outcomes = client.wait_array(unfit, None).await.unwrap().array.tally.outcomes;
    assert_eq!(outcomes, [(Outcome::Cancelled, 3)].into());
}

#[tokio::test]
async fn a_rust_client_gets_offers_and_errors_that_name_their_cause() {
    let lab = Lab::with("--without agent").await;
    let client = ann(&lab).await;
    let header = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region";
    lab.write("acme.csv", format!("{header}\nsmall,H100,1,16,128,2.5,north\n"));
    lab.ok("catalog import acme.csv --provider acme").await;
    let wish = |gpu| OffersRequest { resources: cards(gpu), ..Default::default() };
    assert_eq!(&*client.offers(&wish("80GB")).await.unwrap().offers[0].instance_type, "small");
    let error = client.offers(&wish("2:3")).await.unwrap_err();
    assert_eq!((error.code, error.field.as_deref()), (ErrorCode::Invalid, Some("resources.gpu")));

    for (file, cause) in [("none", "cannot read"), ("acme.csv", "is no credential")] {
        let error = Client::connect(&lab.path(file), None).await.err().unwrap();
        assert!(error.code == ErrorCode::Invalid && error.message.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_rust_clients_waits_logs_and_events_ride_out_a_restart() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let client = ann(&lab).await.with_patience(Duration::ZERO);
    let start = client.cursor::<Events>().await.unwrap();
    let script = format!("echo before; {UNTIL_GO}; echo after");
    let id = client.submit(shell(&lab, &script)).await.unwrap().id;
    let mut log = client.logs(id, Stream::Stdout, true);
    assert_eq!(log.next().await.unwrap().unwrap().data, b"before\n");
    let own = client.clone();
    let waiting = tokio::spawn(async move { own.wait(id, None).await });
    let own = client.clone();
    let listening = tokio::spawn(async move {
        own.events::<Events>(Some(start), vec!["job.completed".into()]).next().await
    });

    up.ctrl_c().await.succeeded();
    let late = client.wait(id, Some(Duration::ZERO)).await.unwrap_err();
    assert_eq!(late.message, "timed out, and the broker does not answer");
    lab.write("go", "");
    let (rest, _) = tokio::join!(log.next(), lab.up(""));
    assert_eq!(rest.unwrap().unwrap().data, b"after\n");
    assert_eq!(log.next().await, Ok(None));

    let (job, event) = (waiting.await.unwrap().unwrap().job, listening.await.unwrap().unwrap());
    assert_eq!((job.outcome, event.record::<Job>().unwrap()), (Some(Outcome::Succeeded), job));
    let mut resumed = client.events::<Events>(event.cursor(), vec!["job.completed".into()]);
    assert!(resumed.next_past().await.unwrap().is_none());
}
