//! `accelbus doctor --cards`: runs the test computation on each free card, as an ordinary job.

use accelbus_agent::card_test;
use accelbus_protocol::{
    Error, HostName,
    api::{
        inventory::{AcceleratorCordon, AcceleratorQuery, CordonAccelerator},
        tracker::SubmitRequest,
    },
    gpu::{VISIBILITY_VARIABLES, Vendor},
    hardware::{Accelerator, AcceleratorStatus, Host},
    job::{EndCause, Job, JobId, Outcome, Stream, WarningCode},
    labels::Labels,
    phrase::shortened,
    resources::Resources,
};
use futures_util::future::try_join_all;

use super::{Finding, Health};
use crate::{
    broker::Broker,
    commands::{gpus, inventory::accelerators},
    print::or_dash,
};

/// A card that was free a moment ago is given up on if its job has not started within this time.
const QUEUE_TIMEOUT_MS: u64 = 30_000;

/// Gives a finding for each GPU of the `named` hosts, or of all hosts if none is named.
pub async fn test(
    broker: &Broker,
    hosts: &[Host],
    named: &[HostName],
) -> Result<Vec<Finding>, Error> {
    if let Some(unknown) = named.iter().find(|name| hosts.iter().all(|host| host.name != **name)) {
        return Err(Error::not_found(format!("there is no host {unknown}")));
    }
    let rows = gpus::rows(broker).await?;
    let is_replaced = |card: &Accelerator| card.is_replaced_among(rows.iter().map(|row| &row.card));
    let gpus = rows.iter().filter(|row| row.card.device.is_gpu() && !is_replaced(&row.card));
    let tests = gpus.filter_map(|row| {
        let host = hosts.iter().find(|host| row.card.host.as_ref() == Some(&host.name))?;
        (named.is_empty() || named.contains(&host.name)).then(|| finding(broker, host, row))
    });
    let mut findings = try_join_all(tests).await?;
    if findings.iter().all(|finding| finding.status == Health::No) {
        findings.push(Finding::required("card", Err("no card has been tested".into())));
    }
    Ok(findings)
}

/// Gives a finding for each card of `host` that is faulty or missing.
pub async fn known_faults(broker: &Broker, host: &HostName) -> Result<Vec<Finding>, Error> {
    let filters = [("host".into(), host.as_str().into())].into_iter().collect();
    let cards = accelerators(broker, &AcceleratorQuery { filters, ..Default::default() }).await?;
    let is_broken = |card: &&Accelerator| {
        [AcceleratorStatus::Faulty, AcceleratorStatus::Missing].contains(&card.status)
            && !card.is_no_longer_simulated()
            && !card.is_replaced_among(&cards)
    };
    let finding = |card: &Accelerator| {
        let (name, notes) = (card.device.label(), card.outage_notes().join("; "));
        let detail =
            format!("{host}:{} ({name}) is {}: {notes}", or_dash(card.device.index), card.status);
        Finding::required("card health", Err(detail))
    };
    Ok(cards.iter().filter(is_broken).map(finding).collect())
}

async fn finding(broker: &Broker, host: &Host, row: &gpus::Row) -> Result<Finding, Error> {
    let (card, device) = (&row.card, &row.card.device);
    let has_a_test = [Vendor::Nvidia, Vendor::Amd].iter().any(|it| it.id() == device.vendor_id);
    let (status, said) = match (row.state, &card.fault) {
        (_, Some(fault)) => (Health::Fault, format!("it is faulty: {fault}")),
        ("missing" | "no driver", _) => (Health::Fault, format!("its state is {}", row.state)),
        _ if device.simulated => not_tested("it is simulated"),
        _ if !has_a_test => not_tested("there is no test for its vendor's cards"),
        ("free", _) => run(broker, host, card).await?,
        (state, _) => not_tested(&format!("its state is {state}")),
    };
    let detail = format!("{}:{} ({}): {said}", host.name, or_dash(device.index), device.label());
    Ok(Finding { check: "card", status, detail })
}

fn not_tested(cause: &str) -> (Health, String) {
    (Health::No, format!("not tested, since {cause}"))
}

async fn run(broker: &Broker, host: &Host, card: &Accelerator) -> Result<(Health, String), Error> {
    let is_fenced = host.facts.fences_cards();
    let submitted = broker.submit(request(card, is_fenced)?).await?;
    let id = submitted.id;
    if submitted.warning_codes.contains(&WarningCode::FitsNowhere) {
        broker.cancel(id).await?;
        return Ok(not_tested("your jobs may not use it"));
    }
    let Job { outcome, end_cause, exit_code, message, .. } = broker.wait(id, None).await?.job;
    if end_cause == Some(EndCause::NeverPlaced) {
        return Ok(not_tested("its job did not get a turn"));
    }
    let said = last_line(broker, id).await?.filter(|_| end_cause == Some(EndCause::Exit));
    Ok(match outcome {
        Some(Outcome::Succeeded) if is_fenced => {
            (Health::Ok, "it computes correctly, and its job can open no other card".into())
        }
        Some(Outcome::Succeeded) => {
            (Health::Ok, "it computes correctly, and its job sees no other card".into())
        }
        _ if exit_code == Some(card_test::WRONG_RESULT.into()) => {
            let reason = format!("it fails a test computation: {}", or_dash(said));
            let cordon = AcceleratorCordon { uuid: card.uuid, reason: Some(reason.clone()) };
            let outcome = match broker.call::<CordonAccelerator>(&cordon).await {
                Ok(_) => "It is now cordoned".into(),
                Err(error) => format!("It could not be cordoned: {error}"),
            };
            (Health::Fault, format!("{reason}. {outcome}"))
        }
        _ => (Health::Fault, format!("job {id} has failed: {}", or_dash(said.or(message)))),
    })
}

/// Behind a fence the test is repeated without the variables that select cards, and must go the same way.
fn request(card: &Accelerator, is_fenced: bool) -> Result<SubmitRequest, Error> {
    let test = format!("\"$ACCELBUS_BIN\" {} 2>&1", card_test::COMMAND);
    let script = match is_fenced {
        true => format!("{test} && unset {} && {test}", VISIBILITY_VARIABLES.join(" ")),
        false => test,
    };
    let label = format!("{}={}", accelbus_placement::CARD_LABEL, card.uuid);
    let labels = Labels::from_pairs([label.as_str()])?;
    // In a container, this variable is often what finds the driver's library.
    let library_path = std::env::var("LD_LIBRARY_PATH").ok();
    Ok(SubmitRequest {
        command: vec!["sh".into(), "-c".into(), script],
        name: Some("doctor".into()),
        cwd: Some("/".into()),
        env: library_path.map(|path| ("LD_LIBRARY_PATH".into(), path)).into_iter().collect(),
        resources: Resources { gpu_count: Some(1), labels, ..Default::default() },
        time_limit_ms: Some(card_test::TIMEOUT.as_millis() as u64),
        queue_timeout_ms: Some(QUEUE_TIMEOUT_MS),
        ..Default::default()
    })
}

async fn last_line(broker: &Broker, id: JobId) -> Result<Option<String>, Error> {
    let (mut log, mut all) = (broker.logs(id, Stream::Stdout, false), Vec::new());
    while let Some(chunk) = log.next().await? {
        all.extend(chunk.data);
    }
    Ok(String::from_utf8_lossy(&all).lines().last().map(|line| shortened(line, 200)))
}
