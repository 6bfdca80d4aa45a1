//! `accelbus profile`

use accelbus_protocol::{ProfileName, api::inventory::*, profile::Profile, resources::Resources};
use itertools::Itertools;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    broker::Broker,
    commands::job_flags::HardwareFlags,
    print::{self, Format, or_dash},
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the profiles
    #[command(after_help = "Example: accelbus profile list")]
    List(Format),
    /// Show one profile
    #[command(alias = "show", after_help = "Example: accelbus profile get recommended")]
    Get(Named),
    /// Add a profile, for jobs to name with --profile
    #[command(
        after_help = "Example: accelbus profile create train --gpu A100:2 --cpus 16 --memory 128G"
    )]
    Create(Spec),
    /// Change what the flags name; --gpu replaces all that was said of cards
    #[command(after_help = "Example: accelbus profile update train --memory 256G")]
    Update(Spec),
    /// Delete a profile. Jobs that named it keep what they got.
    #[command(after_help = "Example: accelbus profile delete train")]
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The profile's name
    name: ProfileName,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Spec {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    resources: HardwareFlags,
    /// Disk space, such as 100G; it is recorded, and not reserved
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    storage: Option<accelbus_protocol::amount::Mebibytes>,
    /// A few words about it, for lists
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

impl Spec {
    fn into_parts(self) -> anyhow::Result<(Named, Resources, Option<String>)> {
        let storage_gb = self.storage.map(|size| size.as_gb());
        let resources = Resources { storage_gb, ..self.resources.into_resources()? };
        Ok((self.named, resources, self.description))
    }
}

pub async fn run(command: Command, broker: &Broker) -> anyhow::Result<()> {
    let (profile, format) = match command {
        Command::List(format) => {
            let (profiles, header) =
                (broker.all::<ListProfiles>().await?, ["PROFILE", "RESOURCES", "DESCRIPTION"]);
            return format.list(&profiles, "There are no profiles.", header, row);
        }
        Command::Delete(Named { name, format }) => {
            let profile = broker.call::<DeleteProfile>(&ByName { name }).await?;
            return format.one(&profile, || format!("deleted profile {}", profile.name));
        }
        Command::Get(Named { name, format }) => {
            (broker.call::<GetProfile>(&ByName { name }).await?, format)
        }
        Command::Create(spec) => {
            let (Named { name, format }, resources, description) = spec.into_parts()?;
            let request_id = Some(Uuid::new_v4().to_string());
            let new = NewProfile { name, description, resources, request_id };
            (broker.call::<CreateProfile>(&new).await?, format)
        }
        Command::Update(spec) => {
            let (Named { name, format }, resources, description) = spec.into_parts()?;
            let known = broker.call::<GetProfile>(&ByName { name: name.clone() }).await?;
            let resources = Some(Some(resources.over(&known.resources)?));
            let changes = ProfileFields { resources, description: description.map(Some) };
            let update = ProfileUpdate { name, changes, revision: Some(known.revision) };
            (broker.call::<UpdateProfile>(&update).await?, format)
        }
    };
    if format.json { print::json(&profile) } else { print::table([row(&profile)]) }
}

fn row(profile: &Profile) -> [String; 3] {
    let fields = json!(profile.resources);
    let fields = fields.as_object().into_iter().flatten().filter(|(_, value)| **value != false);
    let pair = |(field, value): (&String, &Value)| match value.as_f64() {
        Some(number) => format!("{field}={number}"),
        None => format!("{field}={}", value.to_string().replace('"', "")),
    };
    let description = profile.description.as_deref().or(profile.built_in.then_some("built in"));
    [profile.name.to_string(), fields.map(pair).join(" "), or_dash(description)]
}
