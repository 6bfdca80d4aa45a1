//! How a command finds the broker, and calls it.

use std::{convert::Infallible, io, ops::Deref, path::PathBuf, time::Duration};

pub use accelbus_bus::user::{DEFAULT_PORT, PAGE, WAIT_SLICE, all_pages, in_slices};
use accelbus_bus::{
    Access, Bus, ConnectError,
    credentials::{Credentials, Role},
    user::{self, Client},
};
use accelbus_deployment::{files::read_credentials, home::Home, note, services};
use accelbus_inventory::Authority;
use accelbus_protocol::{
    Caller, Error, ErrorCode, Operation, ProjectName, UserName,
    api::{
        inventory::ListUsers,
        mapper::{Cause, Explain, ExplainRequest, Explanation},
        tracker::{ById, Failures, GetFailures, List, ListRequest, SortDir},
    },
    array::Array,
    job::{Job, JobId},
    operation::Route,
};

use crate::{
    exit::{self, Exit},
    print::plain,
    project_flag::ProjectChoice,
    typed::Id,
};

/// How long a command that does not wait tries again, which covers a service's restart.
const RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// A job that is still queued after this long gets a word on why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
/// For a call whose answer can be done without.
pub const BRIEFLY: Duration = Duration::from_secs(2);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// The NATS server [default: the one that the credential names]
    #[arg(long, env = "NATS_URL", global = true, value_name = "URL", hide_env_values = true)]
    pub server: Option<String>,
    /// A NATS credential [default: the saved login, or else the local deployment's]
    #[arg(long, env = "NATS_CREDS", global = true, value_name = "FILE")]
    pub creds: Option<PathBuf>,
    #[arg(skip)]
    pub project: Option<ProjectChoice>,
}

/// Whether a server's URL, or the first of a cluster's, names this machine.
pub fn is_on_loopback(server: &str) -> bool {
    let host = server.split_once("://").map_or(server, |(_, host)| host);
    ["127.", "localhost:", "[::1]"].iter().any(|start| host.starts_with(start))
        || host == "localhost"
}

/// For a server that cannot be reached. `up --listen` may have moved it off loopback.
fn advice(access: &Access) -> String {
    let is_usual_address = |url: &str| url.contains("127.0.0.1:");
    let local =
        Home::find().ok().and_then(|home| Credentials::read(&home.admin_credentials()).ok());
    match local.as_ref().filter(|local| local.ca().is_some()).and_then(Credentials::server) {
        Some(now) if is_usual_address(&access.server) && !is_usual_address(now) => format!(
            "The deployment here listens only at {now}; a file made before that needs replacing, with `accelbus user add`"
        ),
        _ => "Is `accelbus up` running?".into(),
    }
}

impl Target {
    /// `local` is the credential to use if none was given, in the local deployment.
    pub fn access(&self, local: impl FnOnce(&Home) -> PathBuf) -> anyhow::Result<Access> {
        let credentials = match &self.creds {
            Some(path) => Some(read_credentials(path)?),
            None if user::is_a_job() => {
                anyhow::bail!(
                    "a job holds no credential: it can use `submit`, `jobs` and `progress`, and act on `self` and on the jobs that it has submitted. For more, give --creds"
                )
            }
            None => {
                let home = Home::find()?;
                match read_credentials(&local(&home)) {
                    Err(error) if exit::io_kind(&error) == Some(io::ErrorKind::NotFound) => {
                        let message = format!(
                            "there is no deployment in {}; start one with `accelbus up`, or use one with `accelbus join TOKEN` or `accelbus login FILE`",
                            home.path().display()
                        );
                        self.server.as_ref().ok_or(Exit(exit::UNREACHABLE, message))?;
                        None
                    }
                    credentials => Some(credentials?),
                }
            }
        };
        let named = self.server.as_deref().or(credentials.as_ref().and_then(Credentials::server));
        let server = named.map_or_else(|| format!("nats://127.0.0.1:{DEFAULT_PORT}"), Into::into);
        Ok(Access { server, credentials })
    }

    pub fn user_access(&self) -> anyhow::Result<Access> {
        let saved = |home: &Home| Some(home.login()).filter(|login| login.exists());
        let usual = self.access(|home| saved(home).unwrap_or_else(|| home.admin_credentials()))?;
        match &self.project {
            Some(choice) => choice.pick(self, usual),
            None => Ok(usual),
        }
    }

    /// The same server, with the credential in this file.
    pub fn with_creds(&self, creds: Option<PathBuf>) -> Self {
        Self { creds, ..self.clone() }
    }

    pub async fn connect(&self) -> anyhow::Result<Broker> {
        Self::connect_with(&self.user_access()?).await
    }

    /// Access as the first admin, revoked or not, for whoever can read the deployment's signing keys.
    pub fn key_holder_access(&self) -> anyhow::Result<Access> {
        let keys = Authority::open(&services::keys_in(&Home::find()?))?;
        let access = self.access(Home::admin_credentials)?;
        let mut credentials =
            keys.issue_for_key_holder(&Role::User(Caller::admin()))?.with_ca(access.ca());
        if let Some(url) = access.credentials.as_ref().and_then(Credentials::public_server) {
            credentials = credentials.with_public_server(url);
        }
        Ok(access.with(credentials))
    }

    pub async fn connect_with(access: &Access) -> anyhow::Result<Broker> {
        let caller = match access.credentials.as_ref().and_then(Credentials::role) {
            Some(Role::User(caller)) => caller,
            Some(other) => anyhow::bail!("this credential is for {}, not for a user", other.name()),
            None => Caller::admin(),
        };
        match Bus::connect(access, &Role::User(caller.clone())).await {
            Ok(bus) => Ok(Broker::new(Client::on(bus, caller))),
            Err(error @ ConnectError::Unreachable { .. }) => {
                Err(Exit(exit::UNREACHABLE, format!("{error}. {}", advice(access))).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// For the commands that a job may run too, with no credential.
    pub async fn connect_even_inside(&self) -> anyhow::Result<Broker> {
        match user::own_socket().filter(|_| self.creds.is_none()) {
            Some(_) if self.project.as_ref().is_some_and(|choice| choice.is_binding) => {
                Err(exit::usage("a job always acts in its own project; leave --project out").into())
            }
            Some(socket) => Ok(Broker::new(Client::inside(socket))),
            None => self.connect().await,
        }
    }
}

/// The library's client, as the command line uses it.
pub struct Broker(Client);

impl Deref for Broker {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Broker {
    /// `None` if none of the array's jobs has failed.
    pub async fn failures(&self, array: &Array) -> Result<Option<Failures>, Error> {
        match array.tally.failures() {
            0 => Ok(None),
            _ => self.call::<GetFailures>(&ById { id: array.id }).await.map(Some),
        }
    }

    fn new(client: Client) -> Self {
        let tell = |error: &Error| note!("{error}; still waiting, and running jobs go on");
        Self(client.with_patience(RETRY_TIMEOUT).on_outage(tell))
    }

    pub async fn resolve(&self, id: Id) -> Result<JobId, Error> {
        match id {
            Id::Number(id) => Ok(id),
            Id::Member { array, index } => self.member(array, index).await,
            Id::Last => {
                let job = self.last_job().await?;
                if let Some(array) = job.array.filter(|array| array.count > 1) {
                    note!(
                        "`last` is job {} alone here, the last of array {}-{0}",
                        job.id,
                        array.id
                    );
                }
                Ok(job.id)
            }
        }
    }

    pub async fn job_named(&self, id: Id) -> Result<Job, Error> {
        self.job(self.resolve(id).await?).await
    }

    /// Repeats a request that is answered `busy` while a host's files are being saved.
    pub async fn call_until_saved<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        let mut has_said = false;
        loop {
            match self.call::<O>(request).await {
                Err(error) if error.code == ErrorCode::Busy => {
                    if !std::mem::replace(&mut has_said, true) {
                        note!("{error}; waiting for that. To give them up, add --force");
                    }
                    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                }
                answer => return answer,
            }
        }
    }

    /// Why the job waits.
    pub async fn explain(&self, id: JobId) -> Result<Explanation, Error> {
        self.call::<Explain>(&ExplainRequest { id: Some(id), ..Default::default() }).await
    }

    /// Says once why the job waits, if it still does after a moment.
    pub async fn explain_wait(&self, id: JobId) -> Infallible {
        tokio::time::sleep(EXPLAIN_AFTER).await;
        if let Ok(why) = self.explain(id).await
            && !matches!(
                why.cause,
                Cause::Fits | Cause::NotQueued | Cause::NeverFits | Cause::Backoff
            )
        {
            note!("{}", plain(&why.reasons.join(" ")));
        }
        std::future::pending().await
    }

    /// Fails as `forbidden` unless the caller may stop and change the job. The tracker gives a job's
    /// properties to exactly those callers.
    pub async fn check_control(&self, id: JobId) -> Result<(), Error> {
        self.properties(id).await.map(drop)
    }

    /// The projects that have a user of this name, among those that the caller sees.
    pub async fn projects_with(&self, user: &UserName) -> Result<Vec<ProjectName>, Error> {
        let users = self.all::<ListUsers>().await?;
        Ok(users.into_iter().filter(|it| it.name == *user).map(|it| it.project).collect())
    }

    /// Every job of these arrays.
    pub async fn members(&self, arrays: &[Array]) -> Result<Vec<Job>, Error> {
        let mut jobs = Vec::new();
        for array in arrays {
            jobs.extend(
                self.jobs(ListRequest { array: Some(array.id), ..Default::default() }).await?,
            );
        }
        Ok(jobs)
    }

    pub async fn last_job(&self) -> Result<Job, Error> {
        let (project, user) = self.own_user().map(|it| (it.project, it.user)).unzip();
        let newest = ListRequest {
            limit: Some(1),
            sort_dir: SortDir::Desc,
            project,
            user,
            ..Default::default()
        };
        let job = self.call::<List>(&newest).await?.jobs.pop();
        job.ok_or_else(|| Error::not_found("there is no last job: you have submitted none"))
    }
}

/// Makes the user's `--timeout` hold even if the broker does not answer.
pub async fn within<T>(
    timeout: Option<Duration>,
    waiting: impl Future<Output = Result<T, Error>>,
) -> anyhow::Result<T> {
    let late = || Exit(exit::TIMED_OUT, "timed out, and the broker does not answer".into());
    Ok(user::within(timeout, waiting).await.ok_or_else(late)??)
}
