//! `accelbus user`

use std::time::Duration;

use accelbus_bus::credentials::Role;
use accelbus_deployment::note;
use accelbus_protocol::{
    Caller, Error, ProjectName, UserName,
    api::inventory::{
        AddUser, ByUser, Departure, ListHosts, ListProjects, ListUsers, NewUser, RemoveUser,
        RevokeUser,
    },
    hardware::HostFacts,
    millis,
    operation::{Members, Route},
    people::User,
    phrase::{counted, listed},
};
use serde_json::json;

use super::{
    confirm::{confirm, confirm_reuse},
    credential::OutFile,
    project::is_unknown,
};
use crate::{
    broker::{Broker, Target},
    print::{self, Format, or_dash},
    selection::Selection,
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user, and their project if it is new, and write their credential
    #[command(
        after_help = "The file is an ordinary NATS credential, with the server's address and any CA after its seed. Run this again for another copy.\n\nExample: accelbus user add ann --project vision --out ann.creds"
    )]
    Add {
        #[command(flatten)]
        person: Person,
        /// Act with the signing keys in ACCELBUS_HOME, when no admin has a credential that works
        #[arg(long)]
        with_keys: bool,
        #[command(flatten)]
        file: OutFile,
        #[command(flatten)]
        format: Format,
    },
    /// Revoke all of a user's credentials at once, and hold their queued jobs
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
    /// Revoke a user, cancel their jobs, delete their bookings, and give their cards to their project
    #[command(
        alias = "delete",
        after_help = "Their finished jobs, logs and results stay, for admins and for whoever is added under the same name and project. `accelbus results --user NAME` lists the results.\n\nExample: accelbus user remove ann --project vision"
    )]
    Remove {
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

/// Who is to be added or invited.
#[derive(clap::Args)]
pub struct Person {
    /// The user's name
    pub name: UserName,
    /// Their project
    #[arg(long)]
    project: ProjectName,
    /// The Unix account under which an agent that is root runs their jobs [default: NAME, unless that is a system account; on a host without it, a private one]
    #[arg(long)]
    account: Option<String>,
    /// Revoke them after this long, such as 90d; or never [default: as it was, or never]
    #[arg(long, value_name = "DURATION", value_parser = expiry)]
    expires: Option<Duration>,
    /// Do not ask about a new project that is named nearly like another, or about a name that has been used before
    #[arg(long, short)]
    yes: bool,
}

/// The protocol writes "never" as 0.
fn expiry(text: &str) -> Result<Duration, String> {
    if ["never", "none"].contains(&text.trim().to_lowercase().as_str()) {
        return Ok(Duration::ZERO);
    }
    let span = typed::duration(text)?;
    if span.as_millis() == 0 { Err("must be more than 0, or never".into()) } else { Ok(span) }
}

impl Person {
    fn caller(&self) -> Caller {
        Caller { project: self.project.clone(), user: self.name.clone() }
    }

    /// Adds or invites them with `request`, once any doubt about their names has been cleared.
    pub async fn admit<T>(
        &self,
        broker: &Broker,
        request: impl AsyncFn(NewUser) -> Result<T, Error>,
    ) -> anyhow::Result<T> {
        let project = &self.project;
        let is_new_project = is_unknown(broker, project).await;
        if is_new_project && !self.yes {
            let known = broker.all::<ListProjects>().await?;
            if let Some(near) = known.iter().find(|known| project.is_nearly(&known.name)) {
                confirm(&format!("there is no project {project}, but there is {}", near.name))?;
            }
        }
        let new_user = |reuse_name| NewUser {
            project: project.clone(),
            name: self.name.clone(),
            account: self.account.clone(),
            expires_after_ms: self.expires.map(millis::of),
            reuse_name,
            request_id: None,
        };
        let reply = confirm_reuse(self.yes, async |reuse| request(new_user(reuse)).await).await?;
        if is_new_project {
            note!("The project {project} is new.");
        }
        Ok(reply)
    }

    /// Says where the jobs of a user who has just been added will not run, or not under their own account.
    pub async fn warn_of_limits(&self, broker: &Broker) {
        warn_of_closed_hosts(&self.caller(), broker).await;
        let users = broker.all::<ListUsers>().await.unwrap_or_default();
        let record = users.iter().find(|it| it.project == self.project && it.name == self.name);
        if record.is_some_and(|it| it.account.is_none()) && self.caller() != Caller::admin() {
            note!(
                "Another user has the Unix account {0}, so this one's jobs get a private account. If both are the same person, run this again with --account {0}.",
                self.name
            );
        }
    }
}

async fn remove(user: Caller, format: Format, broker: &Broker) -> anyhow::Result<()> {
    let Selection { jobs, arrays, .. } = Selection::unfinished_of(user.clone(), broker).await?;
    let which = ByUser { project: user.project.clone(), name: user.user.clone() };
    let Departure { bookings, accelerators } = broker.call::<RemoveUser>(&which).await?;
    if format.json {
        let arrays = Vec::from_iter(arrays.iter().map(|array| array.id));
        return print::json(
            &json!({"jobs": jobs, "arrays": arrays, "bookings": bookings, "accelerators": accelerators}),
        );
    }
    let ranges = arrays.iter().map(|array| format!("{}-{}", array.id, array.last()));
    let ids = Vec::from_iter(jobs.iter().map(ToString::to_string).chain(ranges));
    let Caller { project, user } = &user;
    print::lines(
        [
            Some(format!("removed {user} of project {project}, whose credentials no longer work")),
            (!ids.is_empty()).then(|| format!("cancelled their jobs: {}", listed(&ids, "and"))),
            (!bookings.is_empty())
                .then(|| format!("deleted their bookings: {}", listed(&bookings, "and"))),
            (!accelerators.is_empty()).then(|| {
                format!("gave their {} to project {project}", counted(accelerators.len(), "card"))
            }),
            Some(format!("their logs and results stay; see `accelbus results --user {user}`")),
        ]
        .into_iter()
        .flatten(),
    )
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let access = match command {
        Command::Add { with_keys: true, .. } => target.key_holder_access()?,
        _ => target.user_access()?,
    };
    let broker = &Target::connect_with(&access).await?;
    match command {
        Command::Add { person, with_keys: _, file, format } => {
            let caller = person.caller();
            file.check(&Role::User(caller.clone()), &access)?;
            let added =
                person.admit(broker, async |new| broker.call::<AddUser>(&new).await).await?;
            let server = file.write(added.creds, &access)?;
            person.warn_of_limits(broker).await;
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
        Command::Remove { name, project, format } => {
            remove(Caller { project, user: name }, format, broker).await?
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
    let state = match (user.revoked, user.expires_at) {
        (true, _) => "revoked".into(),
        (false, Some(time)) => format!("active until {}", print::local_time(time)),
        (false, None) => "active".into(),
    };
    let account = or_dash(user.account.as_ref());
    [user.project.to_string(), user.name.to_string(), account, state, user.uuid.to_string()]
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
