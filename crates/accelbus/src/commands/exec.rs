//! `accelbus exec`

use accelbus_bus::user::{own_job, own_socket};

use crate::{
    broker::Target,
    exit::{Status, usage},
    session::{
        command::{self, Command},
        terminal,
    },
    typed::Id,
};

#[derive(clap::Args)]
pub struct Args {
    /// A number, `last`, or inside a job `self`
    id: Id,
    /// Run it on a terminal, for a debugger or an editor; a shell has one anyway
    #[arg(short, long)]
    tty: bool,
    /// Do not pass your standard input on to the job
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
    target: &Target,
) -> Status {
    let has_terminal = tty || (words.is_empty() && terminal::is_interactive());
    let command = |id| Command { id, node, words, has_terminal, has_input: !no_stdin };
    if let Some(socket) = own_socket().filter(|_| target.creds.is_none()) {
        let own = own_job()?;
        if id != Id::Number(own) {
            return Err(usage("a job holds no credential, so it can enter only `self`").into());
        }
        return command::run_from_inside(&socket, command(own), false).await;
    }
    let broker = &target.connect().await?;
    command::run(broker, command(broker.resolve(id).await?)).await
}
