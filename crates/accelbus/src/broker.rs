//! How a command finds the broker, and calls it.

use std::{
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use accelbus_bus::{
    Access, Bus, ConnectError,
    credentials::{Credentials, Role},
};
use accelbus_protocol::{
    Caller, Error, Operation,
    api::inventory::Page,
    api::tracker::{List, ListRequest, SortDir},
    job::{Job, JobId},
    operation::{Members, Paged, Route},
};
use anyhow::Context;
use tokio::time::{self, Instant};

use crate::{
    exit::{self, Exit},
    home::Home,
    inside::{self, Keeper},
    print::note,
    typed::Id,
};

pub const DEFAULT_PORT: u16 = 4222;
/// The longest page that there is.
pub const PAGE: Option<u32> = Some(1000);
/// How long one request waits at the broker. A request that died with a service costs this much.
pub const WAIT_SLICE: Duration = Duration::from_secs(5);
/// How long a command that does not wait tries again, which covers a service's restart.
const PATIENCE: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// The NATS server [default: the one that the credential names]
    #[arg(long, env = "NATS_URL", global = true, value_name = "URL", hide_env_values = true)]
    pub server: Option<String>,
    /// A NATS credential [default: the saved login, or else the local deployment's]
    #[arg(long, env = "NATS_CREDS", global = true, value_name = "FILE")]
    pub creds: Option<PathBuf>,
}

/// For a server that cannot be reached. `up --listen` may have moved it off loopback.
fn advice(access: &Access) -> String {
    let local =
        Home::find().ok().and_then(|home| Credentials::read(&home.admin_credentials()).ok());
    let is_on_loopback = |url: &str| url.contains("127.0.0.1:");
    match local.as_ref().filter(|local| local.ca().is_some()).and_then(Credentials::server) {
        Some(now) if is_on_loopback(&access.server) && !is_on_loopback(now) => format!(
            "The deployment here listens only at {now}; a file made before that needs replacing, with `accelbus user add`"
        ),
        _ => "Is `accelbus up` running?".into(),
    }
}

impl Target {
    /// `local` is the credential to use if none was given, in the local deployment.
    pub fn access(&self, local: impl FnOnce(&Home) -> PathBuf) -> anyhow::Result<Access> {
        let read = |path: &Path| {
            Credentials::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let credentials = match &self.creds {
            Some(path) => Some(read(path)?),
            None if inside::is_a_job() => {
                anyhow::bail!(
                    "a job holds no credential: it can use `progress`, and `property`, `show` and `cancel` on `self`. For more, give --creds"
                )
            }
            None => {
                let home = Home::find()?;
                match read(&local(&home)) {
                    Err(error)
                        if error
                            .downcast_ref()
                            .is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::NotFound) =>
                    {
                        let message = format!(
                            "there is no deployment in {}; start one with `accelbus up`, or use one with `accelbus login FILE`",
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
        self.access(|home| saved(home).unwrap_or_else(|| home.admin_credentials()))
    }

    pub async fn connect(&self) -> anyhow::Result<Broker> {
        let access = self.user_access()?;
        let caller = match access.credentials.as_ref().and_then(Credentials::role) {
            Some(Role::User(caller)) => caller,
            Some(other) => anyhow::bail!("this credential is for {}, not for a user", other.name()),
            None => Caller::admin(),
        };
        match Bus::connect(&access, &Role::User(caller.clone())).await {
            Ok(bus) => Ok(Broker { line: Line::Bus(bus), caller, is_away: false.into() }),
            Err(error @ ConnectError::Unreachable { .. }) => {
                Err(Exit(exit::UNREACHABLE, format!("{error}. {}", advice(&access))).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// For the commands that a job may run about itself, with no credential.
    pub async fn connect_even_inside(&self) -> anyhow::Result<Broker> {
        match inside::own_socket().filter(|_| self.creds.is_none()) {
            // The tracker knows whose job it is, so the caller here is never sent.
            Some(socket) => Ok(Broker {
                line: Line::Job(socket),
                caller: Caller::admin(),
                is_away: false.into(),
            }),
            None => self.connect().await,
        }
    }
}

pub struct Broker {
    line: Line,
    pub caller: Caller,
    /// The user has been told that the broker does not answer.
    is_away: AtomicBool,
}

enum Line {
    Bus(Bus),
    /// The socket of the job that this process belongs to.
    Job(PathBuf),
}

impl Broker {
    /// The address that was given. A job is told none.
    pub fn server(&self) -> &str {
        match &self.line {
            Line::Bus(bus) => bus.server(),
            Line::Job(_) => "",
        }
    }

    /// Tries once.
    pub async fn call_within<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
        timeout: Duration,
    ) -> Result<O::Reply, Error> {
        match &self.line {
            Line::Bus(bus) => bus.call_within::<O>(&self.caller, request, timeout).await,
            Line::Job(socket) => {
                let gone = |error| {
                    Error::not_found(format!(
                        "cannot reach the job's keeper at {}: {error}",
                        socket.display()
                    ))
                };
                let call = async {
                    Keeper::connect(socket).await.map_err(gone)?.call(O::NAME, request).await
                };
                let late = |_| Error::unavailable(format!("`{}` got no answer in time", O::NAME));
                time::timeout(timeout, call).await.map_err(late)?
            }
        }
    }

    /// Every public operation can be repeated without harm, a submit thanks to its `request_id`.
    pub async fn call<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        let mut give_up = None;
        loop {
            match self.call_within::<O>(request, CALL_TIMEOUT).await {
                Err(error)
                    if error.is_passing()
                        && Instant::now() < *give_up.get_or_insert(Instant::now() + PATIENCE) =>
                {
                    time::sleep(RETRY).await;
                }
                result => return result,
            }
        }
    }

    /// For waits, which ride out an outage of any length.
    pub async fn persist<O: Operation<Route = Members>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        loop {
            match self.call::<O>(request).await {
                Err(error) if error.is_passing() => {
                    if !self.is_away.swap(true, Ordering::Relaxed) {
                        note!("{error}; still waiting, and running jobs go on");
                    }
                }
                result => {
                    self.is_away.store(false, Ordering::Relaxed);
                    return result;
                }
            }
        }
    }

    pub async fn call_or_persist<O: Operation<Route = Members>>(
        &self,
        request: &O::Request,
        persists: bool,
    ) -> Result<O::Reply, Error> {
        if persists { self.persist::<O>(request).await } else { self.call::<O>(request).await }
    }

    /// Every record of a list.
    pub async fn all<O: Paged<Route = Members>>(&self) -> Result<Vec<O::Record>, Error> {
        all_pages(async |marker| self.call::<O>(&Page { limit: PAGE, marker }).await.map(O::open))
            .await
    }

    /// Every job that `request` selects.
    pub async fn jobs(&self, request: ListRequest) -> Result<Vec<Job>, Error> {
        let page = async |marker| {
            let page =
                self.call::<List>(&ListRequest { marker, limit: PAGE, ..request.clone() }).await?;
            Ok((page.jobs, page.next_marker))
        };
        all_pages(page).await
    }

    pub async fn resolve(&self, id: Id) -> Result<JobId, Error> {
        match id {
            Id::Number(id) => Ok(id),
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

    pub async fn last_job(&self) -> Result<Job, Error> {
        let Caller { project, user } = self.caller.clone();
        let (project, user) = (Some(project), Some(user));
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

/// Waits until `deadline`, a slice at a time. `wait` takes a `timeout_ms`, and says whether that ran out.
pub async fn in_slices<T>(
    deadline: Option<Instant>,
    wait: impl AsyncFn(Option<u64>) -> Result<(bool, T), Error>,
) -> Result<T, Error> {
    loop {
        let left = deadline
            .map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let (timed_out, answer) = wait(Some(left.min(WAIT_SLICE).as_millis() as u64)).await?;
        if !timed_out || left <= WAIT_SLICE {
            return Ok(answer);
        }
    }
}

/// Makes the user's `--timeout` hold even if the broker does not answer.
pub async fn within<T>(
    timeout: Option<Duration>,
    waiting: impl Future<Output = Result<T, Error>>,
) -> anyhow::Result<T> {
    /// How long after the timeout a broker that does not answer is given up on.
    const LAST_WORD: Duration = Duration::from_secs(2);
    let Some(timeout) = timeout else { return Ok(waiting.await?) };
    let waited = time::timeout(timeout + LAST_WORD, waiting).await;
    Ok(waited
        .map_err(|_| Exit(exit::TIMED_OUT, "timed out, and the broker does not answer".into()))??)
}

/// `page` gives the records after a marker, and the next marker.
pub async fn all_pages<T, M>(
    page: impl AsyncFn(Option<M>) -> Result<(Vec<T>, Option<M>), Error>,
) -> Result<Vec<T>, Error> {
    let (mut all, mut marker) = page(None).await?;
    while marker.is_some() {
        let (records, next) = page(marker).await?;
        all.extend(records);
        marker = next;
    }
    Ok(all)
}
