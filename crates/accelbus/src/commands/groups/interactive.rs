//! The commands that lead inside a running job.

use crate::{
    broker::Target,
    commands::{attach, exec, forward, hold, remote_shell, ssh},
    exit::{DONE, Status},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep cards for interactive work
    #[command(after_help = "Example: accelbus hold --gpu 1 --time-limit 4h")]
    Hold(hold::Args),
    /// Run a command or a shell inside a running job
    #[command(after_help = include_str!("../help/exec.txt"))]
    Exec(exec::Args),
    /// Run a command on a hold's cards, in your own folder
    #[command(after_help = include_str!("../help/attach.txt"))]
    Attach(attach::Args),
    /// Forward a local port to a job, such as a notebook
    #[command(after_help = include_str!("../help/forward.txt"))]
    Forward(forward::Args),
    /// Print the SSH settings for `ssh job-41`, rsync and VS Code
    #[command(after_help = include_str!("../help/ssh-config.txt"))]
    SshConfig,
    /// Run a command on another node of this job, as ssh would; for MPI
    #[command(hide = true)]
    RemoteShell(remote_shell::Args),
    /// The ProxyCommand of `ssh-config`
    #[command(hide = true)]
    SshProxy(ssh::ProxyArgs),
}

impl Command {
    pub async fn run(self, target: &Target) -> Status {
        match self {
            Self::Hold(args) => hold::run(args, target).await,
            Self::Exec(args) => return exec::run(args, target).await,
            Self::Attach(args) => return attach::run(args, &target.connect().await?).await,
            Self::Forward(args) => forward::run(args, &target.connect().await?).await,
            Self::SshConfig => ssh::config(target),
            Self::RemoteShell(args) => return remote_shell::run(args).await,
            Self::SshProxy(args) => ssh::proxy(args, &target.connect().await?).await,
        }?;
        Ok(DONE)
    }
}
