//! How a command finds the broker, and calls it.

use std::{
    collections::BTreeSet,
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
    limits::IDS_PER_WAIT,
    operation::{Members, Paged, Route},
};
use anyhow::Context;
use tokio::time::{self, Instant};

use crate::{
    exit::{self, Exit},
    home::Home,
    print::note,
    typed::{Id, Ids},
};

pub const DEFAULT_PORT: u16 = 4222;
/// The longest page that there is.
pub const PAGE: Option<u32> = Some(1000);
/// How long one request waits at the broker. A request that died with a service costs this much.
pub const WAIT_SLICE: Duration = Duration::from_secs(5);
/// How long a command that does not wait tries again, which covers a service's restart.
const PATIENCE: Duration = Duration::from_secs(3);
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

impl Target {
    /// `local` is the credential to use if none was given, in the local deployment.
    pub fn access(&self, local: impl FnOnce(&Home) -> PathBuf) -> anyhow::Result<Access> {
        let read = |path: &Path| {
            Credentials::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let credentials = match &self.creds {
            Some(path) => Some(read(path)?),
            None if std::env::var_os("ACCELBUS_JOB_ID").is_some() => {
                anyhow::bail!(
                    "a job holds no credential; to reach the broker from inside one, give --creds"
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

    pub async fn connect(&self) -> anyhow::Result<Broker> {
        let saved = |home: &Home| Some(home.login()).filter(|login| login.exists());
        let access = self.access(|home| saved(home).unwrap_or_else(|| home.admin_credentials()))?;
        let caller = match access.credentials.as_ref().and_then(Credentials::role) {
            Some(Role::User(caller)) => caller,
            Some(other) => anyhow::bail!("this credential is for {}, not for a user", other.name()),
            None => Caller::admin(),
        };
        match Bus::connect(&access, &Role::User(caller.clone())).await {
            Ok(bus) => Ok(Broker { bus, caller, is_away: false.into() }),
            Err(error @ ConnectError::Unreachable { .. }) => {
                Err(Exit(exit::UNREACHABLE, format!("{error}. Is `accelbus up` running?")).into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

pub struct Broker {
    pub bus: Bus,
    pub caller: Caller,
    /// The user has been told that the broker does not answer.
    is_away: AtomicBool,
}

impl Broker {
    /// Every public operation can be repeated without harm, a submit thanks to its `request_id`.
    pub async fn call<O: Operation<Route: Route<Party = Caller>>>(
        &self,
        request: &O::Request,
    ) -> Result<O::Reply, Error> {
        let mut give_up = None;
        loop {
            match self.bus.call::<O>(&self.caller, request).await {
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
        if let Id::Number(id) = id {
            return Ok(id);
        }
        let Caller { project, user } = self.caller.clone();
        let (project, user) = (Some(project), Some(user));
        let newest = ListRequest {
            limit: Some(1),
            sort_dir: SortDir::Desc,
            project,
            user,
            ..Default::default()
        };
        let jobs = self.call::<List>(&newest).await?.jobs;
        jobs.first()
            .map(|job| job.id)
            .ok_or_else(|| Error::not_found("there is no last job: you have submitted none"))
    }

    /// In order, each once.
    pub async fn resolve_all(&self, typed: Vec<Ids>) -> Result<Vec<JobId>, Error> {
        let mut ids = BTreeSet::new();
        for part in typed {
            match part {
                Ids::One(id) => _ = ids.insert(self.resolve(id).await?),
                Ids::Range(range) => ids.extend(range.flat_map(JobId::try_from)),
            }
            if ids.len() > IDS_PER_WAIT {
                return Err(Error::invalid(format!(
                    "one command takes at most {IDS_PER_WAIT} jobs"
                )));
            }
        }
        Ok(ids.into_iter().collect())
    }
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
