//! `accelbus exec`

use crate::{
    broker::Broker,
    exit::Status,
    session::{
        command::{self, Command},
        terminal,
    },
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, or `last`
    id: Id,
    /// Run it on a terminal, for a debugger or an editor; a shell has one anyway
    #[arg(short, long)]
    tty: bool,
    /// Give it no standard input, and leave yours unread
    #[arg(short, long)]
    no_stdin: bool,
    /// Which of the job's hosts, counted from 0
    #[arg(long, value_name = "R", default_value_t = 0)]
    node: u32,
    /// The program and its arguments [default: the job's shell]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub async fn run(
    Args { id, tty, no_stdin, node, command: words }: Args,
    broker: &Broker,
) -> Status {
    let id = broker.resolve(id).await?;
    let has_terminal = tty || (words.is_empty() && terminal::is_interactive());
    command::run(broker, Command { id, node, words, has_terminal, has_input: !no_stdin }).await
}
