//! `accelbus up`

use clap::ValueEnum;

use crate::{
    exit::{DONE, Status},
    home::Home,
    local::{
        Deployment,
        agent::{AgentFlags, farewell},
        service::{Kind, SharedPaths},
    },
    print::note,
    signals::Stop,
};

#[derive(clap::Args)]
pub struct Args {
    /// The port of the private nats-server, on loopback; 0 takes any [default: the last one used, or 4222]
    #[arg(long, env = "ACCELBUS_PORT", value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    shared_paths: SharedPaths,
    /// Leave parts out, to be run with `serve` or `agent`
    #[arg(long, env = "ACCELBUS_WITHOUT", value_name = "PARTS", value_delimiter = ',')]
    without: Vec<Part>,
    #[command(flatten)]
    agent: AgentFlags,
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

pub async fn run(args: Args) -> Status {
    let mut stop = Stop::listen()?;
    if args.runs(Part::Agent) {
        args.agent.check().await?;
    }
    let home = Home::find()?;
    let mut deployment =
        Deployment::open(home.clone(), args.port, &args.shared_paths.absolute()?).await?;
    let ended = tokio::select! {
        () = stop.requested() => Ok(DONE),
        failed = serve(&mut deployment, &args, &home) => failed,
    };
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
}

async fn serve(deployment: &mut Deployment, args: &Args, home: &Home) -> Status {
    for kind in Kind::ALL.into_iter().filter(|&kind| args.runs(Part::Service(kind))) {
        deployment.start_service(kind).await?;
    }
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
    if agent_first {
        note!("{ready}");
    }
    Err(deployment.broken().await)
}
