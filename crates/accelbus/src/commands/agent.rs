//! `accelbus agent`

use crate::{
    broker::Target,
    exit::{DONE, Status},
    home::Home,
    local::agent::{self, AgentFlags, Started, farewell},
    print::note,
    signals::Stop,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: AgentFlags,
}

pub async fn run(Args { flags }: Args, target: &Target) -> Status {
    let mut stop = Stop::listen()?;
    flags.check().await?;
    let (home, access) = (Home::find()?, target.access(Home::admin_credentials)?);
    let Started { mut agent, description } = tokio::select! {
        () = stop.requested() => return Ok(DONE),
        started = agent::start(&flags, &home, &access) => started?,
    };
    note!("the agent is ready: {description}");
    tokio::select! {
        () = stop.requested() => {}
        error = agent.broken() => return Err(error.into()),
    }
    note!("{}", farewell(Some(agent.stop().await?), "agent"));
    Ok(DONE)
}
