//! `accelbus doctor`

mod cards;

use std::time::Duration;

use accelbus_agent::{CgroupSupport, Engine, EngineChoice, discovery::is_in_a_container};
use accelbus_deployment::{agent_flags::CardFlags, home, nats};
use accelbus_protocol::{
    Empty, HostName,
    api::{
        inventory::ListHosts,
        mapper::{Explain, ExplainRequest},
        tracker::{GetDisk, GetStorage, List, ListAvailability, ListRequest},
    },
    hardware::{Abilities, Host, Sighting, describe_cards},
    phrase::listed,
    results::Pressure,
};
use serde::Serialize;

use crate::{
    broker::{Broker, Target},
    exit::{DONE, Exit, REFUSED, Status, UNREACHABLE},
    print::{Format, or_dash},
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const GET_CGROUPS: &str =
    "Start the agent as root, or in a login session of systemd's, and without --no-cgroups";

#[derive(clap::Args)]
pub struct Args {
    /// Also run a short computation on each free card, as a job
    #[arg(long)]
    cards: bool,
    /// Only on the cards of these hosts
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', requires = "cards")]
    host: Vec<HostName>,
    #[command(flatten)]
    format: Format,
}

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

impl Finding {
    /// A finding about an optional feature, which Accelbus works without.
    fn optional(check: &'static str, found: Result<String, String>) -> Self {
        let (status, detail) = found.map_or_else(|why| (Health::No, why), |it| (Health::Ok, it));
        Self { check, status, detail }
    }

    fn required(check: &'static str, found: Result<String, String>) -> Self {
        let (status, detail) = found.map_or_else(|why| (Health::Fault, why), |it| (Health::Ok, it));
        Self { check, status, detail }
    }
}

pub async fn run(
    Args { cards: tests_cards, host: named_hosts, format }: Args,
    target: &Target,
) -> Status {
    let server = nats::find_binary().map(|path| path.display().to_string());
    let server = server.map_err(|error| format!("`up` needs it: {error}"));
    let mut findings = vec![Finding::optional("nats-server", server)];
    let (mut host, mut tested) = (None, Vec::new());
    match target.connect().await {
        Ok(broker) => {
            let hosts = ask_each_service(&broker).await;
            let (user, project) = (&broker.caller.user, &broker.caller.project);
            let answers = format!("{} answers you as {user} in {project}", broker.server());
            let answers = hosts.as_ref().map(|_| answers).map_err(Clone::clone);
            findings.push(Finding::required("broker", answers));
            // A tracker that does not answer is already the fault above.
            if let Ok(disk) = broker.call_within::<GetDisk>(&Empty {}, CHECK_TIMEOUT).await {
                let status = if disk.full { Health::Fault } else { Health::Ok };
                findings.push(Finding { check: "disk", status, detail: disk.to_string() });
            }
            if let Ok(storage) = broker.call_within::<GetStorage>(&Empty {}, CHECK_TIMEOUT).await {
                let status = if storage.fault.is_some() { Health::Fault } else { Health::Ok };
                let detail = storage.fault.unwrap_or("it can be reached".into());
                findings.push(Finding { check: "file store", status, detail });
                for disk in storage.disks {
                    let holds_jobs =
                        disk.pressure == Pressure::NearlyFull && !disk.holders.is_empty();
                    let status = if holds_jobs { Health::Fault } else { Health::No };
                    findings.push(Finding {
                        check: "room for results",
                        status,
                        detail: disk.to_string(),
                    });
                }
            }
            if hosts.is_ok() {
                findings.extend(outdated_agents(&broker).await);
            }
            if let Some(hosts) = hosts.as_ref().ok().filter(|_| tests_cards) {
                tested = cards::test(&broker, hosts, &named_hosts).await?;
            }
            let is_here = |host: &Host| host.joined && host.facts.machine == home::machine().ok();
            host = hosts.into_iter().flatten().filter(is_here).max_by_key(|host| host.updated_at);
            if let Some(host) = &host {
                findings.extend(cards::known_faults(&broker, &host.name).await.unwrap_or_default());
            }
        }
        Err(error) => {
            // A machine that has no deployment and no login yet can still be checked.
            let has_none = target.user_access().is_err_and(|error| {
                error.downcast_ref().is_some_and(|Exit(status, _)| *status == UNREACHABLE)
            });
            let status = if has_none && !tests_cards { Health::No } else { Health::Fault };
            findings.push(Finding { check: "broker", status, detail: format!("{error:#}") });
        }
    }
    let name = home::machine().or_else(|_| "localhost".parse())?;
    let found = CardFlags::default().discovery(&name).search().await;
    let offered = found.all_offered();
    let cards = format!("this machine has {}", describe_cards(offered.map(|it| &it.device)));
    findings.push(Finding::required("discovery", found.error().map_or(Ok(cards), Err)));
    // An agent knows more: what the kernel has logged, and what an admin has dismissed.
    for Sighting { device, fault, .. } in found.devices.iter().filter(|_| host.is_none()) {
        let card = format!("GPU {} ({})", or_dash(device.index), device.label());
        let fault = fault.as_ref().map(|fault| format!("{card} is faulty: {fault}"));
        findings.extend(fault.map(|fault| Finding::required("card health", Err(fault))));
    }
    findings.extend(limits(host).await);
    findings.extend(tested);

    format.list(&findings, "", ["CHECK", "STATUS", "DETAIL"], |finding| {
        let status = serde_json::json!(finding.status).as_str().unwrap_or_default().into();
        [finding.check.into(), status, finding.detail.clone()]
    })?;
    Ok(if findings.iter().any(|finding| finding.status == Health::Fault) { REFUSED } else { DONE })
}

async fn ask_each_service(broker: &Broker) -> Result<Vec<Host>, String> {
    let (jobs, question) = (
        ListRequest { limit: Some(1), ..Default::default() },
        ExplainRequest { resources: Some(Default::default()), ..Default::default() },
    );
    let answers = tokio::try_join!(
        broker.all::<ListHosts>(),
        broker.call_within::<List>(&jobs, CHECK_TIMEOUT),
        broker.call_within::<Explain>(&question, CHECK_TIMEOUT),
    );
    answers.map(|(hosts, ..)| hosts).map_err(|error| error.message)
}

async fn outdated_agents(broker: &Broker) -> Option<Finding> {
    let hosts = broker.all::<ListAvailability>().await.ok()?.into_iter();
    let hosts: Vec<_> =
        hosts.filter(|it| it.online && it.needs_upgrade).map(|it| it.host).collect();
    (!hosts.is_empty()).then(|| Finding {
        check: "agents",
        status: Health::Fault,
        detail: format!(
            "an upgrade is needed on {}, where no new job starts; install the broker's version there",
            listed(hosts, "and")
        ),
    })
}

/// By the word of this machine's agent if it has one, and otherwise for an agent started like this command.
async fn limits(host: Option<Host>) -> Vec<Finding> {
    let (cgroup_support, engine) = (CgroupSupport::find(), Engine::find(EngineChoice::Any).await);
    let here = Abilities {
        container_engine: engine.as_ref().ok().map(|engine| engine.name().into()),
        limits_memory: cgroup_support.limits_memory,
        weighs_cores: cgroup_support.weighs_cores,
        shares_cards: true,
        fences_cards: cgroup_support.can_fence,
        ..Abilities::default()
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
        Finding::optional(check, found)
    };
    let fence = match abilities.fences_cards {
        true => Ok(format!("a job can open only its own cards, for {whose}")),
        false => Err(format!(
            "a job can open other jobs' cards under {whose}. A fence needs an agent that is root, that may \
             make cgroups, and whose cards have device numbers, which simulated ones lack"
        )),
    };
    let containers = match (abilities.container_engine, engine) {
        (Some(engine), _) => Ok(format!("--image runs through {engine}, for {whose}")),
        (None, Ok(engine)) => {
            Err(format!("{} answers you, but {whose} does not use it", engine.name()))
        }
        (None, Err(cause)) => Err(cause),
    };
    let outlives = match (is_in_a_container(), cgroup_support.separates_jobs) {
        (true, _) => {
            Err("this is a container: jobs outlive the agent's process, but not the container"
                .into())
        }
        (_, false) => Err(format!(
            "jobs outlive the agent, but not a stop of its systemd unit. {GET_CGROUPS}"
        )),
        (false, true) => Ok("jobs outlive the agent, and a stop of its systemd unit".into()),
    };
    let time_limit = "each job's keeper enforces it, even while the agent is away";
    vec![
        Finding::optional("time limit", Ok(time_limit.into())),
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
        Finding::optional("fence", fence),
        Finding::optional("restarts", outlives),
        Finding::optional("containers", containers),
    ]
}
