//! `accelbus doctor`

use std::{path::Path, time::Duration};

use accelbus_agent::{CgroupSupport, Engine, EngineChoice};
use accelbus_deployment::{agent_flags::CardFlags, home, nats};
use accelbus_protocol::{
    Empty,
    api::{
        inventory::ListHosts,
        mapper::{Explain, ExplainRequest},
        tracker::{GetDisk, List, ListRequest},
    },
    hardware::{Abilities, Host, describe_cards},
};
use serde::Serialize;

use crate::{
    broker::{Broker, Target},
    exit::{DONE, Exit, REFUSED, Status, UNREACHABLE},
    print::Format,
};

const PATIENCE: Duration = Duration::from_secs(2);
const GET_CGROUPS: &str = "Start the agent as root, or with `systemd-run --user --scope`";

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Health,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    /// Accelbus works without it.
    No,
    Fault,
}

fn finding(check: &'static str, found: Result<String, String>, otherwise: Health) -> Finding {
    match found {
        Ok(detail) => Finding { check, status: Health::Ok, detail },
        Err(detail) => Finding { check, status: otherwise, detail },
    }
}

pub async fn run(format: Format, target: &Target) -> Status {
    let server = nats::find_binary().map(|path| path.display().to_string());
    let mut findings = vec![finding(
        "nats-server",
        server.map_err(|error| format!("`up` needs it: {error}")),
        Health::No,
    )];
    let mut host = None;
    match target.connect().await {
        Ok(broker) => {
            let hosts = ask_each_service(&broker).await;
            let (user, project) = (&broker.caller.user, &broker.caller.project);
            let answers = format!("{} answers you as {user} in {project}", broker.server());
            findings.push(finding(
                "broker",
                hosts.as_ref().map(|_| answers).map_err(Clone::clone),
                Health::Fault,
            ));
            // A tracker that does not answer is already the fault above.
            if let Ok(disk) = broker.call_within::<GetDisk>(&Empty {}, PATIENCE).await {
                let status = if disk.full { Health::Fault } else { Health::Ok };
                findings.push(Finding { check: "disk", status, detail: disk.to_string() });
            }
            let is_here = |host: &Host| host.joined && host.facts.machine == home::machine().ok();
            host = hosts.into_iter().flatten().filter(is_here).max_by_key(|host| host.updated_at);
        }
        Err(error) => {
            let is_only_down =
                error.downcast_ref().is_some_and(|Exit(status, _)| *status == UNREACHABLE);
            findings.push(finding(
                "broker",
                Err(format!("{error:#}")),
                if is_only_down { Health::No } else { Health::Fault },
            ));
        }
    }
    let name = home::machine().or_else(|_| "localhost".parse())?;
    let found = CardFlags::default().discovery(&name).search().await;
    let cards = found.error().map_or_else(
        || Ok(format!("this machine has {}", describe_cards(found.all_usable()))),
        Err,
    );
    findings.push(finding("discovery", cards, Health::Fault));
    findings.extend(limits(host).await);

    format.list(
        &findings,
        "",
        ["CHECK", "STATUS", "DETAIL"],
        |Finding { check, status, detail }| {
            let status = serde_json::json!(status).as_str().unwrap_or_default().into();
            [check.to_string(), status, detail.clone()]
        },
    )?;
    Ok(if findings.iter().any(|finding| finding.status == Health::Fault) { REFUSED } else { DONE })
}

async fn ask_each_service(broker: &Broker) -> Result<Vec<Host>, String> {
    let (jobs, question) = (
        ListRequest { limit: Some(1), ..Default::default() },
        ExplainRequest { resources: Some(Default::default()), ..Default::default() },
    );
    let answers = tokio::try_join!(
        broker.all::<ListHosts>(),
        broker.call_within::<List>(&jobs, PATIENCE),
        broker.call_within::<Explain>(&question, PATIENCE),
    );
    answers.map(|(hosts, ..)| hosts).map_err(|error| error.message)
}

/// By the word of this machine's agent if it has one, and otherwise for an agent started like this command.
async fn limits(host: Option<Host>) -> Vec<Finding> {
    let (cgroup_support, engine) = (CgroupSupport::find(), Engine::find(EngineChoice::Any).await);
    let here = Abilities {
        container_engine: engine.as_ref().ok().map(|engine| engine.name().into()),
        limits_memory: cgroup_support.limits_memory,
        weighs_cores: cgroup_support.weighs_cores,
        shares_cards: true,
    };
    let (whose, abilities) = match host.and_then(|host| Some((host.name, host.facts.abilities?))) {
        Some((name, abilities)) => (format!("the agent of {name}"), abilities),
        None => ("an agent started like this command".into(), here),
    };
    let by_cgroup = |check, holds: bool, yes: &str, no: &str| {
        let found = match holds {
            true => Ok(format!("{yes}, for {whose}")),
            false => Err(format!("{no}, since {whose} has no cgroup for that. {GET_CGROUPS}")),
        };
        finding(check, found, Health::No)
    };
    let containers = match (abilities.container_engine, engine) {
        (Some(engine), _) => Ok(format!("--image runs through {engine}, for {whose}")),
        (None, Ok(engine)) => {
            Err(format!("{} answers you, but {whose} does not use it", engine.name()))
        }
        (None, Err(cause)) => Err(cause),
    };
    let is_in_a_container =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|sign| Path::new(sign).exists());
    let outlives = match (is_in_a_container, cgroup_support.separates_jobs) {
        (true, _) => {
            Err("this is a container: jobs outlive the agent's process, but not the container"
                .into())
        }
        (_, false) => Err(format!(
            "jobs outlive the agent, but not a stop of its systemd unit. {GET_CGROUPS}"
        )),
        (false, true) => Ok("jobs outlive the agent, and a stop of its systemd unit".into()),
    };
    vec![
        finding(
            "time limit",
            Ok("each job's keeper enforces it, even while the agent is away".into()),
            Health::No,
        ),
        by_cgroup(
            "memory limit",
            abilities.limits_memory,
            "--memory is a job's ceiling",
            "--memory is only booked",
        ),
        by_cgroup(
            "core weights",
            abilities.weighs_cores,
            "--cpus is a job's share of busy cores",
            "--cpus is only booked",
        ),
        finding("restarts", outlives, Health::No),
        finding("containers", containers, Health::No),
    ]
}
