//! `accelbus rentals`

use std::time::Duration;

use accelbus_protocol::{
    HostName, ProjectName, Timestamp,
    api::renter::{ListRentals, RentalsRequest, ReturnRental, ReturnRequest},
    phrase::span,
};

use crate::{
    broker::{Broker, PAGE, all_pages},
    commands::inventory::project::why_none,
    print::{Format, or_dash},
};

const RECENT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only those that have not ended [default: also those of the last week]
    #[arg(long, conflicts_with = "all")]
    open: bool,
    /// All that there have been
    #[arg(long)]
    all: bool,
    /// Only this project's
    #[arg(long)]
    project: Option<ProjectName>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save its results and logs, and give a machine back; its running jobs are lost
    #[command(after_help = "Example: accelbus rentals return accelbus-370c2bcb-75c078d3")]
    Return {
        /// As `accelbus rentals` lists it
        name: HostName,
        /// At once, without saving anything
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { command, open, all, project, format } = args;
    let now = Timestamp::now();
    if let Some(Command::Return { name, force, format }) = command {
        let rental =
            broker.call_until_saved::<ReturnRental>(&ReturnRequest { name, force }).await?;
        return format.one(&rental, || format!("{} {}", rental.name, rental.state));
    }
    let since = (!all).then(|| if open { Timestamp::MAX } else { now - RECENT });
    let rentals = all_pages(async |marker| {
        let request = RentalsRequest { limit: PAGE, marker, project: project.clone(), since };
        let page = broker.call::<ListRentals>(&request).await?;
        Ok((page.rentals, page.next_marker))
    })
    .await?;
    let project = project.filter(|_| rentals.is_empty());
    let none = why_none(broker, project.as_ref(), "Nothing is rented.").await;
    let header = [
        "RENTAL", "STATE", "USER", "PROJECT", "MACHINE", "PER HOUR", "TIME", "COST", "RESERVED",
        "NOTE",
    ];
    format.list(&rentals, &none, header, |it| {
        let time = it
            .started_at
            .and_then(|start| it.ended_at.unwrap_or(now).duration_since(start).try_into().ok());
        [
            it.name.to_string(),
            it.state.to_string(),
            it.user.to_string(),
            it.project.to_string(),
            format!(
                "{} {}{}",
                it.offer.provider,
                it.offer.instance_type,
                if it.offer.spot { " (spot)" } else { "" }
            ),
            it.offer.hourly_cost.to_string(),
            or_dash(time.map(span)),
            it.cost.rounded().to_string(),
            or_dash((it.reserved.0 > 0).then(|| it.reserved.rounded())),
            it.message.clone().unwrap_or_default(),
        ]
    })
}
