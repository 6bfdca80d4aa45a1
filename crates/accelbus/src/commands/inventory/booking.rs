//! `accelbus booking`

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    BookingName, Empty, HostName, ProjectName, Timestamp, UserName,
    api::inventory::{
        AcceleratorQuery, ByName, CreateBooking, DeleteBooking, GetProject, ListBookings,
        NewBooking,
    },
    booking::{Booked, CardBooking},
    hardware::{Accelerator, describe_cards},
    labels::Labels,
    phrase::{counted, listed},
    resources::Resources,
};
use uuid::Uuid;

use super::{accelerators, holders};
use crate::{
    broker::Broker,
    exit::usage,
    print::{self, Format, local_time, or_dash},
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep cards for a project, or for one of its users, between two times
    #[command(
        alias = "add",
        after_help = include_str!("../help/booking-create.txt")
    )]
    Create(Box<New>),
    /// List the bookings
    #[command(after_help = "Example: accelbus booking list")]
    List(Format),
    /// Delete a booking, which opens its cards to all
    #[command(alias = "cancel", after_help = "Example: accelbus booking delete deadline")]
    Delete {
        /// The booking's name
        name: BookingName,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("end").required(true))]
pub struct New {
    /// The booking's name
    name: BookingName,
    /// Whose jobs may use the cards
    #[arg(long)]
    project: ProjectName,
    /// Only this user of the project
    #[arg(long)]
    user: Option<UserName>,
    /// Whole cards, which may be on several hosts: 4, H100:8, 80GB:2
    #[arg(long, value_name = "SPEC")]
    gpu: String,
    /// The only hosts from which to take them
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    host: Vec<HostName>,
    /// Labels that each card, or its host, must have
    #[arg(long, value_name = "NAME[=VALUE]", value_delimiter = ',')]
    label: Vec<String>,
    /// A local time such as '2027-03-01 09:00', a day, or +2h [default: now]
    #[arg(long, value_name = "TIME", value_parser = typed::start)]
    from: Option<Timestamp>,
    /// The end, in the same forms as --from; a day alone means the end of that day
    #[arg(long, group = "end", visible_alias = "to", value_name = "TIME", value_parser = typed::end)]
    until: Option<Timestamp>,
    /// Its length, such as 2d, in place of --until
    #[arg(long = "for", group = "end", value_name = "DURATION", value_parser = typed::duration)]
    length: Option<Duration>,
    /// A few words about it, for lists
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(command: Command, broker: &Broker) -> anyhow::Result<()> {
    match command {
        Command::Create(new) => create(*new, broker).await,
        Command::Delete { name, format } => {
            let booking = broker.call::<DeleteBooking>(&ByName { name }).await?;
            format.one(&booking, || format!("deleted booking {}", booking.name))
        }
        Command::List(format) => {
            let bookings = broker.call::<ListBookings>(&Empty {}).await?.bookings;
            let (cards, now) =
                (accelerators(broker, &AcceleratorQuery::default()).await?, Timestamp::now());
            let header = ["BOOKING", "FOR", "STATE", "FROM", "UNTIL", "CARDS", "DESCRIPTION"];
            format.list(&bookings, "You can see no bookings. `accelbus gpus` marks the cards that other projects have booked.", header, |booking| {
                let Booked { starts_at, ends_at, .. } = booking.booked;
                let state = if now < starts_at {
                    "coming"
                } else if now < ends_at {
                    "active"
                } else {
                    "over"
                };
                [
                    booking.name.to_string(),
                    whose(booking),
                    state.into(),
                    local_time(starts_at),
                    local_time(ends_at),
                    places(booking, &cards),
                    or_dash(booking.description.as_ref()),
                ]
            })
        }
    }
}

async fn create(new: New, broker: &Broker) -> anyhow::Result<()> {
    let New { name, project, user, gpu, host, label, from, until, length, description, format } =
        new;
    let labels = Labels::from_pairs(label.iter().map(String::as_str));
    let labels = labels.map_err(|error| usage(format!("--label: {error}")))?;
    let after_length =
        length.and_then(|span| from.unwrap_or_else(Timestamp::now).checked_add(span).ok());
    let request = NewBooking {
        name,
        description,
        project,
        user,
        resources: Resources { gpu: Some(gpu), hosts: host, labels, ..Resources::default() },
        starts_at: from,
        ends_at: until.or(after_length).ok_or_else(|| usage("--for is too long"))?,
        request_id: Some(Uuid::new_v4().to_string()),
    };
    let booking = broker.call::<CreateBooking>(&request).await?;

    let mut cards = accelerators(broker, &AcceleratorQuery::default()).await?;
    cards.retain(|card| booking.booked.accelerators.contains(&card.uuid));
    format.one(&booking, || {
        let (from, until) =
            (local_time(booking.booked.starts_at), local_time(booking.booked.ends_at));
        format!(
            "booked {} for {}, from {from} until {until}",
            places(&booking, &cards),
            whose(&booking)
        )
    })?;
    // The booking is made, so a tracker that is away costs only the warning.
    let holders = holders(broker, &cards).await.unwrap_or_default();
    let firm = holders.iter().filter(|holder| !holder.preemptible);
    let jobs: Vec<_> = firm.filter_map(|holder| holder.job).collect();
    if !jobs.is_empty() {
        print::warn(&[format!(
            "a booking stops no job, and its cards have {}: {}",
            counted(jobs.len(), "job"),
            listed(jobs, "and")
        )]);
    }
    let project = broker.call::<GetProject>(&ByName { name: booking.project }).await?;
    if let Some(quota) = project.policy.quota.filter(|&quota| (quota as usize) < cards.len()) {
        print::warn(&[format!("booked cards count against the project's quota, which is {quota}")]);
    }
    Ok(())
}

fn whose(CardBooking { project, user, .. }: &CardBooking) -> String {
    user.as_ref().map_or(project.to_string(), |user| format!("{user} in {project}"))
}

/// "4 x H100 on gpu-1 and 1 x T4 on gpu-2"
fn places(booking: &CardBooking, cards: &[Accelerator]) -> String {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for card in cards.iter().filter(|card| booking.booked.accelerators.contains(&card.uuid)) {
        by_host.entry(or_dash(card.host.as_ref())).or_default().push(&card.device);
    }
    let place =
        |(host, devices): (_, Vec<_>)| format!("{} on {host}", describe_cards(devices.into_iter()));
    listed(by_host.into_iter().map(place), "and")
}

/// Says what has become of the bookings whose cards have just been deleted.
pub async fn tell_of_changes(before: &[CardBooking], broker: &Broker) -> anyhow::Result<()> {
    let after = broker.call::<ListBookings>(&Empty {}).await?.bookings;
    for CardBooking { name, booked, .. } in before {
        let had = booked.accelerators.len();
        match after.iter().find(|it| it.name == *name).map(|it| &it.booked.accelerators) {
            Some(cards) if *cards == booked.accelerators => {}
            Some(cards) if cards.len() == had => {
                accelbus_deployment::note!("booking {name} has got other cards of the same model")
            }
            Some(cards) => print::warn(&[format!(
                "booking {name} now has {} of its {had} cards, since no more of their model are free at that time",
                cards.len()
            )]),
            None => print::warn(&[format!(
                "booking {name} is deleted, since no other cards of its model are free at that time"
            )]),
        }
    }
    Ok(())
}
