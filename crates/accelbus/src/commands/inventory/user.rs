//! `accelbus user`

use accelbus_bus::credentials::Role;
use accelbus_deployment::note;
use accelbus_protocol::{
    Caller, ProjectName, UserName,
    api::inventory::{AddUser, ByUser, ListHosts, ListUsers, NewUser, RevokeUser},
    hardware::HostFacts,
    operation::{Members, Route},
    people::User,
    phrase::listed,
};
use serde_json::json;

use super::{credential::OutFile, project::is_unknown};
use crate::{
    broker::{Broker, Target},
    print::{self, Format, or_dash},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user, and their project if it is new, and write their credential
    #[command(
        after_help = "The file is an ordinary NATS credential, with the server's address and any CA after its seed. Run this again for another copy.\n\nExample: accelbus user add ann --project vision --out ann.creds"
    )]
    Add {
        /// The user's name
        name: UserName,
        /// Their project
        #[arg(long)]
        project: ProjectName,
        /// The Unix account under which an agent that is root runs their jobs [default: NAME, unless that is a system account; on a host without it, a private one]
        #[arg(long)]
        account: Option<String>,
        /// Act with the signing keys in ACCELBUS_HOME, when no admin has a credential that works
        #[arg(long)]
        with_keys: bool,
        #[command(flatten)]
        file: OutFile,
        #[command(flatten)]
        format: Format,
    },
    /// Void all of a user's credentials at once, and hold their queued jobs
    #[command(after_help = "Example: accelbus user revoke ann --project vision")]
    Revoke {
        /// The user's name
        name: UserName,
        /// Their project
        #[arg(long)]
        project: ProjectName,
        #[command(flatten)]
        format: Format,
    },
    /// List the users
    #[command(after_help = "Example: accelbus user list")]
    List(Format),
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let access = match command {
        Command::Add { with_keys: true, .. } => target.key_holder_access()?,
        _ => target.user_access()?,
    };
    let broker = &Target::connect_with(&access).await?;
    match command {
        Command::Add { name, project, account, with_keys: _, file, format } => {
            let caller = Caller { project: project.clone(), user: name.clone() };
            file.check(&Role::User(caller.clone()), &access)?;
            if is_unknown(broker, &project).await {
                note!("The project {project} is new.");
            }
            let added = broker
                .call::<AddUser>(&NewUser { project, name, account, request_id: None })
                .await?;
            let server = file.write(added.creds, &access)?;
            warn_of_closed_hosts(&caller, broker).await;
            if added.record.account.is_none() && caller != Caller::admin() {
                note!(
                    "Another user has the Unix account {0}, so this one's jobs get a private account. If both are the same person, run this again with --account {0}.",
                    caller.user
                );
            }
            let ca = access.ca().map(|_| file.ca_file().to_string_lossy().into_owned());
            if format.json {
                return print::json(&added.record);
            }
            print::lines(directions(&caller, &file.out.to_string_lossy(), &server, ca).lines())?;
        }
        Command::Revoke { name, project, format } => {
            let user = broker.call::<RevokeUser>(&ByUser { project, name }).await?;
            format.one(&user, || format!("revoked {} of project {}", user.name, user.project))?;
            note!(
                "Their running jobs go on, and the others are held. `accelbus cancel --user {}` cancels both.",
                user.name
            );
        }
        Command::List(format) => {
            let header = ["PROJECT", "USER", "ACCOUNT", "STATE", "UUID"];
            format.list(&broker.all::<ListUsers>().await?, "There are no users.", header, row)?;
        }
    }
    Ok(())
}

/// Names the hosts that will not run the new user's jobs.
async fn warn_of_closed_hosts(user: &Caller, broker: &Broker) {
    let mut hosts = broker.all::<ListHosts>().await.unwrap_or_default();
    hosts.retain(|host| !host.facts.serves(user.owner()));
    if !hosts.is_empty() {
        print::warn(&[format!(
            "the agent on {} cannot keep users apart, so it will not run the jobs of {}. {}",
            listed(hosts.iter().map(|host| &host.name), "and"),
            user.user,
            HostFacts::WAYS_TO_SERVE_ALL,
        )]);
    }
}

fn row(user: &User) -> [String; 5] {
    let state = if user.revoked { "revoked" } else { "active" };
    let account = or_dash(user.account.as_ref());
    [user.project.to_string(), user.name.to_string(), account, state.into(), user.uuid.to_string()]
}

fn directions(caller: &Caller, path: &str, server: &str, ca: Option<String>) -> String {
    let (inbox, subject) = (Role::User(caller.clone()).inbox(), Members::prefix(caller));
    let (file, in_python) = (print::command(&[path.into()]), json!(path));
    let (tls_flag, tls_option) = ca.map_or_else(Default::default, |ca| {
        let option = format!(", tls=ssl.create_default_context(cafile={})", json!(ca));
        (format!(" --tlsca {}", print::command(&[ca])), option)
    });
    format!(
        "With accelbus:
  accelbus login {file}
With the nats CLI:
  nats --server {server} --creds {file}{tls_flag} --inbox-prefix {inbox} request {subject}.tracker.list '{{}}'
With a client library, such as nats-py. Without the inbox prefix, no reply arrives:
  client = await nats.connect(\"{server}\", user_credentials={in_python}, inbox_prefix=\"{inbox}\"{tls_option})
  reply = await client.request(\"{subject}.tracker.list\", b\"{{}}\")"
    )
}
