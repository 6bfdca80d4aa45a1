//! `accelbus remote-shell`, which MPI runs inside a job in place of `ssh`.

use accelbus_bus::user::{own_job, own_socket};
use anyhow::Context;

use crate::{
    exit::Status,
    session::command::{self, Command},
};

/// MPI starts its ranks in the folder that `mpirun` is in, which is `$0` here. Where that is missing, Open MPI
/// silently takes the home folder, and what the ranks write there is lost.
const CHECK_FOLDER: &str = r#"[ -d "$0" ] || { echo "accelbus: node $ACCELBUS_NODE_RANK has no folder $0, in which mpirun starts its ranks. Submit from a shared folder, or give all agents the same --outputs" >&2; exit 125; }"#;

#[derive(clap::Args)]
pub struct Args {
    /// Any options of ssh that take no value, a node's address, and the words of a command line
    #[arg(required = true)]
    words: Vec<String>,
}

pub async fn run(Args { words }: Args) -> Status {
    let socket = own_socket().context("this works only inside a job")?;
    let mut words = words.into_iter().skip_while(|word| word.starts_with('-'));
    let host = words.next().context("no host is named")?;
    let addresses = std::env::var("ACCELBUS_NODE_ADDRESSES").unwrap_or_default();
    let node = (0..).zip(addresses.split(',')).find(|(_, address)| *address == host);
    let (node, _) =
        node.with_context(|| format!("{host} is none of the job's nodes, which are {addresses}"))?;
    // Like ssh, it joins the words and has a shell split them again.
    let line = format!("{CHECK_FOLDER}; {}", Vec::from_iter(words).join(" "));
    let folder = std::env::current_dir()?.to_string_lossy().into();
    let words = vec!["/bin/sh".into(), "-c".into(), line, folder];
    let command = Command { id: own_job()?, node, words, has_terminal: false, has_input: true };
    command::run_from_inside(&socket, command, true).await
}
