//! `accelbus attach`

#[cfg(agent)]
mod here;

use accelbus_deployment::note;
use accelbus_protocol::job::State;
use anyhow::ensure;

use crate::{
    broker::Broker,
    exit::Status,
    session::{
        command::{self, Command},
        terminal,
    },
    typed::Id,
    words::summary,
};

#[derive(clap::Args)]
pub struct Args {
    /// A hold, or any other job: a number, or `last`
    id: Id,
    /// The program and its arguments [default: your shell]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(Args { id, command: words }: Args, broker: &Broker) -> Status {
    let id = broker.resolve(id).await?;
    let job = tokio::select! {
        waited = broker.wait_until(id, State::Running, None) => waited?.job,
        never = broker.explain_wait(id) => match never {},
    };
    ensure!(job.outcome.is_none(), "there is nothing to attach to: job {}", summary(&job));
    #[cfg(agent)]
    if let Some(keeper) = here::connect(&job).await {
        return here::run(broker, id, keeper, words).await;
    }
    let has_terminal = terminal::is_interactive();
    if has_terminal {
        note!("attaching inside job {id}, with its folder and variables in place of yours");
    }
    command::run(broker, Command { id, node: 0, words, has_terminal, has_input: true }).await
}
