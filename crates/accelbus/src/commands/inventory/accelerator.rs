//! `accelbus accelerator`

use std::{str::FromStr, time::Duration};

use accelbus_deployment::note;
use accelbus_protocol::{
    Error, HostName,
    api::{inventory::*, tracker::SortDir},
    hardware::{Accelerator, AcceleratorStatus},
    phrase::listed,
};
use serde_json::{Map, json};
use uuid::Uuid;

use super::{
    Owners, accelerators, export,
    fields::{FieldFlags, check_required, field_name},
    import,
};
use crate::{
    broker::{Broker, Target},
    exit::usage,
    print::{self, Format, or_dash},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List records
    #[command(after_help = include_str!("../help/accelerator-list.txt"))]
    List(List),
    /// Show one record
    #[command(after_help = "Example: accelbus accelerator get 3")]
    Get(Named),
    /// Add a record for an accelerator that its agent cannot find by itself
    #[command(
        after_help = include_str!("../help/accelerator-create.txt")
    )]
    Create {
        #[command(flatten)]
        fields: FieldFlags,
        /// Its UUID [default: a new one]
        #[arg(long)]
        uuid: Option<Uuid>,
        #[command(flatten)]
        format: Format,
    },
    /// Change the fields that are named
    #[command(
        after_help = "The bus does not tell what an FPGA is programmed for, so say that with --acc-capability.\n\nExample: accelbus accelerator update 3 --project vision"
    )]
    Update {
        #[arg(help = WHICH)]
        which: Which,
        #[command(flatten)]
        fields: FieldFlags,
        /// Fields to empty
        #[arg(long, value_name = "FIELDS", value_delimiter = ',', value_parser = field_name)]
        clear: Vec<&'static str>,
        /// Refuse unless the record is still at this revision
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
    /// Keep new jobs off it; running jobs continue
    #[command(
        after_help = "Its running jobs go on.\n\nExample: accelbus accelerator cordon 3 --reason 'it runs hot'"
    )]
    Cordon {
        #[command(flatten)]
        named: Named,
        /// Shown by `gpus` and `why`
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Put it back in use, after a cordon or a fault
    #[command(
        after_help = "This ends its cordon or, if it has none, dismisses the fault that it has now. Another fault takes it out of use again.\n\nExample: accelbus accelerator uncordon 3"
    )]
    Uncordon(Named),
    /// Delete a record, unless a job holds it
    #[command(
        after_help = "None can be deleted while the tracker is down. A card that its host still reports comes back within a minute, as a new record.\n\nExample: accelbus accelerator delete 3"
    )]
    Delete(Named),
    /// Create and update records from CSV or JSON, all or none
    #[command(after_help = include_str!("../help/accelerator-import.txt"))]
    Import(import::Args),
    /// Print all records as CSV or JSON
    #[command(
        after_help = "CSV has an apostrophe before text that a spreadsheet would take for a formula, and around white space at a cell's edge. An import takes those off again.\n\nExample: accelbus accelerator export cards.csv"
    )]
    Export(export::Args),
}

const WHICH: &str = "The record's uuid or id, or a card's place in `accelbus gpus` as HOST:GPU";
/// How long `uncordon` waits for a faulty card's agent, which asks the inventory every second.
const AGENT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Named {
    #[arg(help = WHICH)]
    which: Which,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone)]
pub enum Which {
    Uuid(Uuid),
    Id(u64),
    Place(HostName, u32),
}

impl FromStr for Which {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = text.parse().map(Self::Uuid).or(text.parse().map(Self::Id));
        let place = text.split_once(':');
        let place =
            place.and_then(|(host, gpu)| Some(Self::Place(host.parse().ok()?, gpu.parse().ok()?)));
        read.ok().or(place).ok_or(
            "give a uuid or an id from `accelbus accelerator list`, or HOST:GPU such as gpu-1:0",
        )
    }
}

impl Which {
    async fn uuid(self, broker: &Broker) -> Result<Uuid, Error> {
        match self {
            Self::Uuid(uuid) => Ok(uuid),
            Self::Id(id) => {
                let filters = Map::from_iter([("id".into(), id.into())]);
                let found =
                    accelerators(broker, &AcceleratorQuery { filters, ..Default::default() })
                        .await?;
                let none = || Error::not_found(format!("there is no accelerator {id}"));
                found.first().map(|card| card.uuid).ok_or_else(none)
            }
            Self::Place(host, index) => {
                let filters =
                    Map::from_iter([("host".into(), json!(host)), ("index".into(), index.into())]);
                let all = accelerators(broker, &AcceleratorQuery { filters, ..Default::default() })
                    .await?;
                let is_current = |card: &&Accelerator| !card.is_replaced_among(&all);
                match all.iter().filter(is_current).collect::<Vec<_>>().as_slice() {
                    [card] => Ok(card.uuid),
                    [] => Err(Error::not_found(format!("{host} has no GPU {index}"))),
                    several => Err(Error::invalid(format!(
                        "GPU {index} of {host} has several records; give one of the ids {}",
                        listed(several.iter().map(|card| card.id), "or")
                    ))),
                }
            }
        }
    }
}

#[derive(clap::Args)]
pub struct List {
    /// Only records with this value, such as device_type=FPGA or labels=room=b12
    #[arg(long, value_name = "FIELD=VALUE", value_parser = filter)]
    filter: Vec<(String, String)>,
    /// Leave out the shared pool and other projects
    #[arg(long)]
    project_only: bool,
    /// Any field but labels [default: id]
    #[arg(long, value_name = "FIELD")]
    sort_key: Option<String>,
    /// From the least, or from the greatest
    #[arg(long, value_parser = ["asc", "desc"], default_value = "asc", ignore_case = true)]
    sort_dir: String,
    /// One page of this length [default: all records]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Start after this record
    #[arg(long, value_name = "UUID")]
    marker: Option<Uuid>,
    #[command(flatten)]
    format: Format,
}

fn filter(typed: &str) -> Result<(String, String), &'static str> {
    let (field, value) = typed.split_once('=').ok_or("write it as FIELD=VALUE")?;
    Ok((field.trim().to_lowercase().replace('-', "_"), value.into()))
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let broker = &target.connect().await?;
    let (record, format) = match command {
        Command::List(args) => return list(args, broker).await,
        Command::Import(args) => return import::run(args, broker).await,
        Command::Export(args) => return export::run(args, broker).await,
        Command::Get(Named { which, format }) => {
            let which = ByUuid { uuid: which.uuid(broker).await? };
            (broker.call::<GetAccelerator>(&which).await?, format)
        }
        Command::Create { fields, uuid, format } => {
            let mut fields = fields.into_fields(&[("request_id", Uuid::new_v4().to_string())])?;
            check_required(&fields)?;
            fields.uuid = uuid.map(Some);
            (broker.call::<CreateAccelerator>(&fields).await?, format)
        }
        Command::Update { which, fields, clear, revision, format } => {
            let cleared: Vec<_> = clear.into_iter().map(|field| (field, String::new())).collect();
            let changes = fields.into_fields(&cleared)?;
            if changes == AcceleratorFields::default() {
                return Err(usage("name a field to change, such as --description").into());
            }
            let update = AcceleratorUpdate { uuid: which.uuid(broker).await?, changes, revision };
            (broker.call::<UpdateAccelerator>(&update).await?, format)
        }
        Command::Cordon { named: Named { which, format }, reason } => {
            let cordon = AcceleratorCordon { uuid: which.uuid(broker).await?, reason };
            let card = broker.call::<CordonAccelerator>(&cordon).await?;
            return format
                .one(&card, || format!("{} is cordoned; its running jobs go on", named(&card)));
        }
        Command::Uncordon(Named { which, format }) => {
            let card = uncordon(broker, which.uuid(broker).await?).await?;
            return format.one(&card, || format!("{} takes jobs again", named(&card)));
        }
        Command::Delete(Named { which, format }) => {
            let which = ByUuid { uuid: which.uuid(broker).await? };
            return deleted(&broker.call::<DeleteAccelerator>(&which).await?, &format);
        }
    };
    if let Some(name) =
        record.host.clone().filter(|_| !record.discovered && record.device.remotable == 0)
        && !broker
            .call::<GetHost>(&ByName { name: name.clone() })
            .await
            .is_ok_and(|host| host.joined)
    {
        note!("warning: no host {name} has joined, so no job can use this yet");
    }
    if format.json {
        return print::json(&record);
    }
    let owners = Owners::of(broker, std::slice::from_ref(&record)).await?;
    let more = [("out of use", record.outage_notes().join("; ")), ("owner", owners.name(&record))];
    let shown = export::cells(&record).into_iter().chain(more);
    print::record(shown.map(|(field, text)| (field, Some(text).filter(|text| !text.is_empty()))))
}

/// "gpu-1:0 (A100)", or else "accelerator 3 (U250)"
fn named(card: &Accelerator) -> String {
    match card.host.as_ref().zip(card.device.index) {
        Some((host, index)) => format!("{host}:{index} ({})", card.device.label()),
        None => format!("accelerator {} ({})", card.id, card.device.label()),
    }
}

/// Fails unless the card is available afterwards.
async fn uncordon(broker: &Broker, uuid: Uuid) -> anyhow::Result<Accelerator> {
    let mut card = broker.call::<UncordonAccelerator>(&ByUuid { uuid }).await?;
    let began = tokio::time::Instant::now();
    while card.fault_dismissed && began.elapsed() < AGENT_TIMEOUT {
        tokio::time::sleep(Duration::from_millis(100)).await;
        card = broker.call::<GetAccelerator>(&ByUuid { uuid }).await?;
    }
    let name = named(&card);
    match &card.fault {
        _ if card.status == AcceleratorStatus::Available => Ok(card),
        Some(_) if card.fault_dismissed => {
            anyhow::bail!(
                "the agent of {name} does not answer; the card takes jobs again once the agent reconnects"
            )
        }
        Some(fault) => anyhow::bail!(
            "{name} is not cordoned, and is faulty: {fault}. To dismiss that, uncordon it again"
        ),
        None => anyhow::bail!(
            "{name} is not cordoned, and still gets no jobs: its status is {}",
            card.status
        ),
    }
}

fn deleted(record: &Accelerator, format: &Format) -> anyhow::Result<()> {
    format.one(record, || format!("deleted {} ({})", record.uuid, record.device.name))?;
    if record.discovered && record.status != AcceleratorStatus::Missing {
        note!("warning: its host still reports it, so it will be back as a new record");
    }
    Ok(())
}

async fn list(args: List, broker: &Broker) -> anyhow::Result<()> {
    let List { filter, project_only, sort_key, sort_dir, limit, marker, format } = args;
    let filters = filter.into_iter().map(|(field, value)| (field, json!(value))).collect();
    let sort_dir = if sort_dir.eq_ignore_ascii_case("desc") { SortDir::Desc } else { SortDir::Asc };
    let query = AcceleratorQuery { limit, marker, sort_key, sort_dir, project_only, filters };
    let page = match limit {
        Some(_) => broker.call::<ListAccelerators>(&query).await?,
        None => {
            AcceleratorPage { accelerators: accelerators(broker, &query).await?, next_marker: None }
        }
    };
    let owners = Owners::of(broker, &page.accelerators).await?;
    let header = ["ID", "NAME", "TYPE", "CAPABILITY", "MEMORY", "HOST", "OWNER", "STATUS", "UUID"];
    format.list(&page.accelerators, "There is no such accelerator.", header, |card| {
        [
            card.id.to_string(),
            card.device.name.clone(),
            card.device.device_type.clone(),
            card.device.acc_capability.clone(),
            or_dash(card.device.advertised_memory()),
            or_dash(card.host.as_ref()),
            owners.name(card),
            card.outage().map_or(card.status.to_string(), Into::into),
            card.uuid.to_string(),
        ]
    })?;
    if let Some(marker) = page.next_marker {
        note!("For the next page, add --marker {marker}");
    }
    Ok(())
}
