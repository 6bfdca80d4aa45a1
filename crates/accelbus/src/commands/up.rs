//! `accelbus up`

use std::time::Duration;

use accelbus_bus::{Bus, credentials::Role};
use accelbus_deployment::{
    Deployment,
    agent_flags::AgentFlags,
    daily_backups::BackupFlags,
    database_flag::DatabaseFlag,
    farewell,
    home::Home,
    listen::ListenFlags,
    monitor::{Monitor, MonitorFlags},
    note,
    services::Kind,
    tracker_flags::TrackerFlags,
    web_flags::WebFlags,
};
use accelbus_protocol::{
    Caller,
    api::renter::{ListRentals, RentalsRequest},
    phrase::listed,
};
use clap::ValueEnum;

use crate::signals::Stop;

#[derive(clap::Args)]
pub struct Args {
    /// The port of the private nats-server; 0 takes any [default: the last one used, or 4222]
    #[arg(long, env = "ACCELBUS_PORT", value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    listen: ListenFlags,
    #[command(flatten)]
    tracker: TrackerFlags,
    #[command(flatten)]
    web: WebFlags,
    #[command(flatten)]
    database: DatabaseFlag,
    #[command(flatten)]
    backups: BackupFlags,
    /// Do not start these parts, so that you can run them with `serve` or `agent`
    #[arg(long, env = "ACCELBUS_WITHOUT", value_name = "PARTS", value_delimiter = ',')]
    without: Vec<Part>,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    pub(super) monitor: MonitorFlags,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Service(Kind),
    Agent,
}

impl ValueEnum for Part {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Service(Kind::Inventory),
            Self::Service(Kind::Tracker),
            Self::Service(Kind::Mapper),
            Self::Service(Kind::Renter),
            Self::Service(Kind::Web),
            Self::Agent,
        ]
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        match self {
            Self::Service(kind) => kind.to_possible_value(),
            Self::Agent => Some("agent".into()),
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    if args.runs(Part::Agent) {
        args.agent.check().await?;
    }
    let home = Home::find()?;
    args.database.for_all(&home)?;
    args.database.check_is_on_a_local_disk(&home)?;
    args.database.location(&home, Kind::Inventory)?.make_room_to_start();
    let monitor = args.monitor.start().await?;
    let mut deployment =
        Deployment::open(home.clone(), args.port, &args.listen, &args.tracker, &args.services())
            .await?;
    let ended = tokio::select! {
        () = stop.requested() => Ok(()),
        failed = serve(&mut deployment, &args, &home, &monitor) => failed,
    };
    warn_of_rentals(&deployment).await;
    let running = deployment.stop().await;
    if ended.is_ok() {
        note!("{}", farewell(running, "up"));
    }
    ended
}

impl Args {
    fn runs(&self, part: Part) -> bool {
        !self.without.contains(&part)
    }

    fn services(&self) -> Vec<Kind> {
        Kind::ALL.into_iter().filter(|&kind| self.runs(Part::Service(kind))).collect()
    }
}

async fn serve(
    deployment: &mut Deployment,
    args: &Args,
    home: &Home,
    monitor: &Monitor,
) -> anyhow::Result<()> {
    args.web.save(home, &args.listen)?;
    for kind in args.services() {
        deployment.start_service(kind, &args.database).await?;
    }
    args.database.remember(home)?;
    let ready = format!(
        "ready at {}, with the credential {}",
        deployment.url(),
        home.admin_credentials().display()
    );
    // The agent waits for the tracker, which may be started only once this is ready.
    let agent_first = args.runs(Part::Agent) && args.runs(Part::Service(Kind::Tracker));
    if !agent_first {
        note!("{ready}");
    }
    if args.runs(Part::Agent) {
        note!("{}", deployment.start_agent(&args.agent).await?);
    }
    monitor.started(deployment.parts());
    if agent_first {
        note!("{ready}");
    }
    if home.login().exists() {
        note!(
            "commands here use the saved login, not that credential; `accelbus logout` ends that"
        );
    }
    tokio::select! {
        error = deployment.broken() => Err(error),
        never = args.backups.keep_backing_up(home) => match never {},
    }
}

async fn warn_of_rentals(deployment: &Deployment) {
    let admin = Caller::admin();
    let open = async {
        let role = Role::User(admin.clone());
        let bus = Bus::connect(&deployment.access(&role)?, &role).await?;
        let request = RentalsRequest { since: Some(accelbus_bus::now()), ..Default::default() };
        anyhow::Ok(bus.call::<ListRentals>(&admin, &request).await?.rentals)
    };
    if let Ok(Ok(open)) = tokio::time::timeout(Duration::from_secs(1), open).await
        && !open.is_empty()
    {
        let names = open.iter().map(|it| format!("{} at {}", it.name, it.offer.provider));
        note!(
            "warning: still rented, and billed until the next `accelbus up` gives it back: {}",
            listed(names, "and")
        );
    }
}
