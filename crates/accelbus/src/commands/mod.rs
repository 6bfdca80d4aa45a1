//! The commands, one to a file. Each ends its help with an example, and `help/` has the longer texts.

#[cfg(agent)]
mod agent;
mod attach;
mod audit;
mod backup;
mod cancel;
mod completions;
#[cfg(agent)]
mod demo;
#[cfg(agent)]
mod discover;
#[cfg(agent)]
mod doctor;
mod download;
mod events;
#[cfg(all(test, agent))]
mod examples;
mod exec;
mod forward;
mod gpus;
mod hold;
mod init;
mod inventory;
mod job_flags;
mod jobs;
mod join;
mod logs;
mod manual;
mod nats_setup;
#[cfg(agent)]
mod pretend_cloud;
mod prices;
mod progress;
mod property;
mod remote_shell;
mod renting;
mod replay;
mod requeue;
mod rerun;
mod restore;
mod results;
mod run;
mod serve;
mod show;
pub mod slurm;
mod ssh;
mod submit;
mod subscription;
mod up;
mod update;
mod upload;
mod usage;
mod wait;
mod web;
mod webhook;
mod why;

use std::ffi::OsString;

use accelbus_deployment::logging::LogFlags;
use clap::{CommandFactory, FromArgMatches};

use crate::{
    broker::Target,
    exit::{DONE, Status},
    print::Format,
    project_flag::{self, ProjectChoice},
};

/// A GPU broker on NATS: it knows your GPUs, runs each job on the right one, and says when it is done
#[derive(clap::Parser)]
#[command(
    version,
    arg = project_flag::argument(),
    mut_subcommands = project_flag::add_to,
    after_help = "Start with `accelbus demo`, or with `accelbus up` in a terminal of its own.\n\nExample: accelbus run --gpu 1 -- nvidia-smi"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a job and show its output; Ctrl-C cancels it
    #[command(after_help = include_str!("help/run.txt"))]
    Run(run::Args),
    /// Queue a job and print its id
    #[command(after_help = include_str!("help/submit.txt"))]
    Submit(submit::Args),
    /// Wait for jobs to complete; the status is 0 if all succeeded
    #[command(after_help = "Example: accelbus wait 7-12 --timeout 1h")]
    Wait(wait::Args),
    /// Stop jobs, or take them out of the queue
    #[command(after_help = "Example: accelbus cancel last")]
    Cancel(cancel::Args),
    /// Submit completed jobs again, with any flags changed
    #[command(after_help = include_str!("help/rerun.txt"))]
    Rerun(rerun::Args),
    /// Stop running jobs, and queue them again with their results
    #[command(after_help = "Example: accelbus requeue 7")]
    Requeue(requeue::RequeueArgs),
    /// Send a signal to running jobs
    #[command(after_help = "Example: accelbus signal 7 USR1")]
    Signal(requeue::SignalArgs),
    /// Show one job
    #[command(after_help = include_str!("help/show.txt"))]
    #[command(alias = "status")]
    Show(show::Args),
    /// Print a job's standard output and error
    #[command(after_help = include_str!("help/logs.txt"))]
    Logs(logs::Args),
    /// List the jobs that are not complete
    #[command(
        after_help = "An array is one line, but with --json each of its jobs is listed.\n\nExample: accelbus jobs --array 3 --outcome failed"
    )]
    Jobs(jobs::Args),
    /// Change the time limit or the priority of jobs, running ones too, or hold them
    #[command(after_help = "Example: accelbus update 7 --time-limit +2h")]
    Update(update::Args),
    /// Fetch or list jobs' results, or their uploaded code
    #[command(after_help = include_str!("help/download.txt"))]
    Download(download::Args),
    /// List the jobs that have results, with their sizes and where the copies are
    #[command(after_help = "Example: accelbus results --host gpu-2")]
    Results(results::ListArgs),
    /// Delete every copy of completed jobs' results; their records and logs stay
    #[command(after_help = "Example: accelbus clean 7-106")]
    Clean(results::CleanArgs),
    /// Send a folder as --upload does, and print the digest that a program's submit names
    #[command(after_help = "Example: accelbus upload project")]
    Upload(upload::Args),
    /// Set, read and wait for a job's properties
    #[command(subcommand, after_help = include_str!("help/property.txt"))]
    Property(property::Command),
    /// From inside a job, say how far it has come
    #[command(after_help = include_str!("help/progress.txt"))]
    Progress(progress::Args),
    /// Keep cards for interactive work, and print the hold's id
    #[command(after_help = "Example: accelbus hold --gpu 1 --time-limit 4h")]
    Hold(hold::Args),
    /// Run a command or a shell inside a running job, from any machine
    #[command(after_help = include_str!("help/exec.txt"))]
    Exec(exec::Args),
    /// Run a command on another node of this job, as ssh would; for MPI
    #[command(hide = true)]
    RemoteShell(remote_shell::Args),
    /// Run a command on the cards of a hold, in your own folder if you are on its host
    #[command(after_help = include_str!("help/attach.txt"))]
    Attach(attach::Args),
    /// Forward a local port to a port of a job, such as a notebook's
    #[command(after_help = include_str!("help/forward.txt"))]
    Forward(forward::Args),
    /// Print the lines of ~/.ssh/config with which `ssh job-41`, scp, rsync and VS Code work
    #[command(after_help = include_str!("help/ssh-config.txt"))]
    SshConfig,
    /// The ProxyCommand of `ssh-config`
    #[command(hide = true)]
    SshProxy(ssh::ProxyArgs),
    /// Use Slurm's commands, and the scripts and tools that were written for them
    #[command(subcommand, after_help = "Example: accelbus slurm install ~/.local/bin")]
    Slurm(slurm::Command),
    /// List the cards, and who holds them
    #[command(after_help = include_str!("help/gpus.txt"))]
    Gpus(gpus::Args),
    /// List the hosts
    #[command(after_help = "Example: accelbus hosts")]
    Hosts(Format),
    /// Say why a job waits, when it may start, and what would start now
    #[command(after_help = include_str!("help/why.txt"))]
    Why(why::Args),
    /// Give GPU-hours by day, project, user and model
    #[command(after_help = include_str!("help/usage.txt"))]
    Usage(usage::Args),
    /// Run the planner on a trace, and say what it allocates and strands; needs no broker
    #[command(after_help = include_str!("help/replay.txt"))]
    Replay(replay::Args),
    /// Print a one-time link that signs you in to the dashboard
    #[command(after_help = include_str!("help/web.txt"))]
    Web(Format),
    /// Post a project's events to Slack, ntfy or a URL of your own
    #[command(
        subcommand,
        after_help = "Example: accelbus webhook add ci --project vision --url https://ci.example/gpus"
    )]
    Webhook(webhook::Command),
    /// Print the latest events, and follow new ones
    #[command(after_help = "Example: accelbus events --type job.completed --json")]
    Events(events::Args),
    /// Give a project's events to workers, through a JetStream pull consumer
    #[command(
        subcommand,
        after_help = "Example: accelbus subscription create evaluate --type job.completed"
    )]
    Subscription(subscription::Command),
    /// List who changed what, in time order
    #[command(after_help = audit::help())]
    Audit(audit::Args),
    /// List machines for rent, cheapest first; needs no broker
    #[command(after_help = include_str!("help/offers.txt"))]
    Offers(prices::offers::Args),
    /// Give a provider's tier and its estimated price; needs no broker
    #[command(after_help = include_str!("help/map.txt"))]
    Map(prices::map::Args),
    /// Manage the catalogs that offers come from
    #[command(subcommand, after_help = include_str!("help/catalog.txt"))]
    Catalog(prices::catalog::Command),
    /// Manage the tiers that `map` uses
    #[command(subcommand, after_help = "Example: accelbus tiers set acme tiers.csv")]
    Tiers(prices::tiers::Command),
    /// List the rented machines and what they cost, or give one back
    #[command(after_help = include_str!("help/rentals.txt"))]
    Rentals(renting::rentals::Args),
    /// Show and set what projects may spend on renting
    #[command(after_help = "Example: accelbus budget set 200 --project vision --per month")]
    Budget(renting::budget::Args),
    /// Add, list and remove the providers that machines are rented from
    #[command(
        subcommand,
        after_help = "Example: accelbus provider add lambda --key-file lambda.key"
    )]
    Provider(Box<renting::provider::Command>),
    /// Read and change the records of accelerators
    #[command(subcommand, after_help = include_str!("help/accelerator.txt"))]
    Accelerator(Box<inventory::accelerator::Command>),
    /// Add, label, cordon, drain and remove hosts, and plan their maintenance
    #[command(subcommand, after_help = "Example: accelbus host add gpu-2 --out gpu-2.creds")]
    Host(inventory::host::Command),
    /// Add, revoke and remove users
    #[command(
        subcommand,
        after_help = "Example: accelbus user add ann --project vision --out ann.creds"
    )]
    User(inventory::user::Command),
    /// List, add and delete projects, and set their quotas and limits
    #[command(subcommand, after_help = "Example: accelbus project update vision --quota 8")]
    Project(inventory::project::Command),
    /// Keep cards for a user or a project between two times
    #[command(
        subcommand,
        after_help = "Example: accelbus booking create class --project course --gpu 4 --for 2h"
    )]
    Booking(inventory::booking::Command),
    /// Manage named resource specs
    #[command(
        subcommand,
        after_help = "Example: accelbus profile create train --gpu A100:2 --cpus 16"
    )]
    Profile(Box<inventory::profile::Command>),
    /// Print a token with which a person or a host can join
    #[command(subcommand, after_help = include_str!("help/invite.txt"))]
    Invite(inventory::invite::Command),
    /// Log in, or become a host, with the token of an invitation
    #[command(after_help = include_str!("help/join.txt"))]
    Join(join::Args),
    /// Use this credential from now on
    #[command(after_help = "Example: accelbus login ann.creds")]
    Login(inventory::login::Args),
    /// Forget the saved logins
    #[command(after_help = "Example: accelbus logout")]
    Logout,
    /// Print a shell's script for completing commands and flags
    #[command(after_help = "Example: source <(accelbus completions bash)")]
    Completions(completions::Args),
    /// Print the manual page, or write one for each command
    #[command(after_help = "Example: accelbus manual --out ~/.local/share/man/man1")]
    Manual(manual::Args),
    /// List this machine's accelerators; needs no broker
    #[command(after_help = include_str!("help/discover.txt"))]
    #[cfg(agent)]
    Discover(discover::Args),
    /// Check this machine: the broker, its cards, which limits hold, and containers
    #[command(after_help = include_str!("help/doctor.txt"))]
    #[cfg(agent)]
    Doctor(doctor::Args),
    /// Take a tour on a throw-away deployment
    #[command(after_help = "Example: accelbus demo")]
    #[cfg(agent)]
    Demo,
    /// The demo's provider
    #[command(hide = true)]
    #[cfg(agent)]
    PretendCloud(pretend_cloud::Args),
    /// Run a whole deployment on this machine, in the foreground
    #[command(after_help = include_str!("help/up.txt"))]
    Up(Box<up::Args>),
    /// Make the keys, passwords and credentials of a deployment in containers; safe to repeat
    #[command(after_help = "Example: accelbus init /var/lib/accelbus --agent gpu-1")]
    Init(init::Args),
    /// Write the deployment's records and keys to one file, while it runs
    #[command(after_help = include_str!("help/backup.txt"))]
    Backup(backup::Args),
    /// Put a backup in place, on SQLite or PostgreSQL; the services must be stopped
    #[command(after_help = include_str!("help/restore.txt"))]
    Restore(restore::Args),
    /// Let the jobs that a restore or a revocation has held go on
    #[command(after_help = "Example: accelbus release")]
    Release(Format),
    /// Run one service alone; a second copy is a standby
    #[command(after_help = include_str!("help/serve.txt"))]
    Serve(serve::Args),
    /// Prepare a deployment on a NATS server that you already run
    #[command(
        after_help = "Example: accelbus nats-setup tls://nats.example:4222 --ca ca.pem > accelbus.conf"
    )]
    NatsSetup(nats_setup::Args),
    /// Run one host's agent alone
    #[command(after_help = "Example: accelbus agent join gpu-2.creds")]
    #[cfg(agent)]
    Agent(agent::Args),
}

impl Cli {
    /// Exits with a message if the arguments are wrong, or ask for help.
    pub fn read(arguments: Vec<OsString>) -> Self {
        let mut matches = Self::command().get_matches_from(arguments);
        let project = ProjectChoice::find(&matches);
        let read = Self::from_arg_matches_mut(&mut matches);
        let mut cli = read.unwrap_or_else(|error| error.format(&mut Self::command()).exit());
        cli.target.project = project;
        cli
    }

    /// Whether its exit status is that of a command in a job.
    pub fn runs_a_command(&self) -> bool {
        matches!(self.command, Command::Run(_) | Command::Exec(_) | Command::RemoteShell(_))
    }

    pub fn log_flags(&self) -> Option<&LogFlags> {
        match &self.command {
            Command::Up(args) => Some(&args.monitor.log),
            Command::Serve(args) => Some(&args.monitor.log),
            #[cfg(agent)]
            Command::Agent(args) => Some(&args.monitor.log),
            _ => None,
        }
    }

    /// The commands that choose their own exit status return it. For the others it is [`DONE`].
    pub async fn run(self) -> Status {
        let target = &self.target;
        // Neither connects until it is awaited.
        let (broker, broker_or_keeper) = (target.connect(), target.connect_even_inside());
        match self.command {
            Command::Run(args) => return run::run(args, target).await,
            Command::Submit(args) => return submit::run(args, target).await,
            Command::Slurm(command) => return slurm::run(command, target).await,
            Command::Wait(args) => return wait::run(args, &broker_or_keeper.await?).await,
            Command::Cancel(args) => cancel::run(args, &broker_or_keeper.await?).await,
            Command::Requeue(args) => requeue::requeue(args, &broker_or_keeper.await?).await,
            Command::Signal(args) => requeue::signal(args, &broker_or_keeper.await?).await,
            Command::Show(args) => show::run(args, &broker_or_keeper.await?).await,
            Command::Logs(args) => logs::run(args, &broker_or_keeper.await?).await,
            Command::Jobs(args) => jobs::run(args, &broker_or_keeper.await?).await,
            Command::Update(args) => update::run(args, &broker_or_keeper.await?).await,
            Command::Download(args) => download::run(args, &broker.await?).await,
            Command::Results(args) => results::list(args, &broker.await?).await,
            Command::Clean(args) => results::clean(args, &broker.await?).await,
            Command::Upload(args) => upload::run(args, &broker.await?).await,
            Command::Property(command) => property::run(command, &broker_or_keeper.await?).await,
            Command::Progress(args) => progress::run(args, target).await,
            Command::Hold(args) => hold::run(args, target).await,
            Command::Exec(args) => return exec::run(args, target).await,
            Command::RemoteShell(args) => return remote_shell::run(args).await,
            Command::Attach(args) => return attach::run(args, &broker.await?).await,
            Command::Forward(args) => forward::run(args, &broker.await?).await,
            Command::SshConfig => ssh::config(target),
            Command::SshProxy(args) => ssh::proxy(args, &broker.await?).await,
            #[cfg(agent)]
            Command::Doctor(args) => return doctor::run(args, target).await,
            Command::Gpus(args) => gpus::run(args, &broker.await?).await,
            Command::Rerun(args) => rerun::run(args, &broker.await?).await,
            Command::Why(args) => why::run(args, &broker.await?).await,
            Command::Usage(args) => usage::run(args, &broker.await?).await,
            Command::Replay(args) => replay::run(args),
            Command::Booking(command) => inventory::booking::run(command, &broker.await?).await,
            Command::Web(format) => web::run(format, &broker.await?).await,
            Command::Webhook(command) => {
                return webhook::run(command, &broker.await?).await;
            }
            Command::Events(args) => events::run(args, &broker.await?).await,
            Command::Subscription(command) => subscription::run(command, target).await,
            Command::Audit(args) => audit::run(args, &broker.await?).await,
            Command::Offers(args) => return prices::offers::run(args, target).await,
            Command::Map(args) => prices::map::run(args, target).await,
            Command::Catalog(command) => return prices::catalog::run(command, target).await,
            Command::Tiers(command) => prices::tiers::run(command, target).await,
            Command::Rentals(args) => renting::rentals::run(args, &broker.await?).await,
            Command::Budget(args) => renting::budget::run(args, &broker.await?).await,
            Command::Provider(command) => renting::provider::run(*command, target).await,
            Command::Hosts(format) => inventory::hosts::run(format, &broker.await?).await,
            Command::Accelerator(command) => inventory::accelerator::run(*command, target).await,
            Command::Host(command) => inventory::host::run(command, target).await,
            Command::User(command) => inventory::user::run(command, target).await,
            Command::Project(command) => inventory::project::run(command, &broker.await?).await,
            Command::Profile(command) => inventory::profile::run(*command, &broker.await?).await,
            Command::Invite(command) => inventory::invite::run(command, target).await,
            Command::Join(args) => join::run(args, target).await,
            Command::Login(args) => inventory::login::login(args, target).await,
            Command::Logout => inventory::login::logout(),
            Command::Completions(args) => completions::run(args),
            Command::Manual(args) => manual::run(args),
            #[cfg(agent)]
            Command::Discover(args) => discover::run(args).await,
            #[cfg(agent)]
            Command::Demo => demo::run().await,
            #[cfg(agent)]
            Command::PretendCloud(args) => pretend_cloud::run(args),
            Command::Init(args) => init::run(args),
            Command::Up(args) => up::run(*args).await,
            Command::Backup(args) => backup::run(args, target).await,
            Command::Restore(args) => restore::run(args, target).await,
            Command::Release(format) => restore::release(format, &broker.await?).await,
            Command::Serve(args) => serve::run(args, target).await,
            Command::NatsSetup(args) => nats_setup::run(args).await,
            #[cfg(agent)]
            Command::Agent(args) => agent::run(args, target).await,
        }?;
        Ok(DONE)
    }
}
