//! Durable subscriptions: each is a JetStream pull consumer that is fed from the services' SQL outboxes.
//!
//! JetStream is only the means of delivery. SQL has each subscription's place in the feeds, both as far as it
//! was fed and as far as workers have acknowledged. So after an outage it goes on from the first, and after
//! the loss of JetStream's files from the second. Either may repeat events, and neither skips any.

mod feeds;
mod project;
mod record;
mod stream;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use accelbus_bus::{Bus, now};
use accelbus_protocol::{
    Caller, Empty, Error, ErrorCode, ProjectName,
    api::{
        feeds::full_type_names,
        inventory::ProjectDeletion,
        tracker::{self, *},
    },
    audit::AuditEntry,
    jetstream::{SUBSCRIPTION_PREFIX, project_stream},
    limits::SUBSCRIPTIONS_PER_PROJECT,
    name::SubscriptionName,
};
use accelbus_service::{Server, jetstream::JetStream};
use accelbus_store::{Database, outbox::Outbox};
use feeds::Feeds;
use project::{CHECK_INTERVAL, ProjectFeeder};
use record::{ProjectRecord, SubscriptionRecord};
use tokio::{
    sync::{Mutex, Notify},
    time,
};

use crate::{
    db::{self, DbErr},
    submission::check_span,
};

const DEFAULT_ACK_WAIT_MS: u64 = 30_000;
const SHORTEST_ACK_WAIT_MS: u64 = 100;
/// Under load, events gather for this long between two rounds, since each round costs a query and a commit.
const BATCH_INTERVAL: Duration = Duration::from_millis(100);

/// The subscriptions of all projects.
pub struct Subscriptions {
    feeds: Feeds,
    jetstream: JetStream,
    database: Database,
    /// Those that have a subscription.
    projects: Mutex<BTreeMap<ProjectName, ProjectFeeder>>,
    created: Notify,
}

impl Subscriptions {
    pub async fn load(
        bus: &Bus,
        jetstream: &JetStream,
        database: &Database,
        outbox: &Outbox,
    ) -> Result<Arc<Self>, DbErr> {
        let stored = db::subscriptions::all(database.reader()).await?.into_iter();
        let projects = stored.map(|(name, record)| {
            (name.clone(), ProjectFeeder::new(name, record, jetstream, database))
        });
        Ok(Arc::new(Self {
            feeds: Feeds::new(bus, outbox),
            jetstream: jetstream.clone(),
            database: database.clone(),
            projects: Mutex::new(projects.collect()),
            created: Notify::new(),
        }))
    }

    pub async fn mount(self: &Arc<Self>, server: &mut Server) -> Result<(), Error> {
        server.handle::<CreateSubscription, _, _>(self, Self::create).await?;
        server.handle::<ListSubscriptions, _, _>(self, Self::list).await?;
        server.handle::<DeleteProjectSubscriptions, _, _>(self, Self::delete_all_of).await?;
        server.handle::<DeleteSubscription, _, _>(self, Self::delete).await
    }

    /// Deletes the streams of projects whose subscriptions a restore has forgotten. Their workers then get an
    /// error, where they would otherwise wait for ever.
    async fn delete_forgotten_streams(&self) {
        let delete = async || {
            let streams = self.jetstream.stream_names(&format!("{SUBSCRIPTION_PREFIX}.>")).await?;
            let projects = self.projects.lock().await;
            let on_record: Vec<_> = projects.keys().map(project_stream).collect();
            for stream in streams.iter().filter(|stream| !on_record.contains(stream)) {
                self.jetstream.call_if_exists(&format!("STREAM.DELETE.{stream}")).await?;
            }
            Ok::<_, Error>(())
        };
        while delete().await.is_err_and(|error| error.is_transient()) {
            time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Runs for as long as the tracker does.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.delete_forgotten_streams(), self.feed());
    }

    async fn feed(&self) {
        let mut head = self.feeds.outbox.head();
        loop {
            head.mark_unchanged();
            let names = Vec::from_iter(self.projects.lock().await.keys().cloned());
            if names.is_empty() {
                self.created.notified().await;
            }
            let mut is_busy = false;
            // The lock is given up between projects, so that requests get their turn.
            for name in names {
                if let Some(project) = self.projects.lock().await.get_mut(&name) {
                    is_busy |= project.feed(&self.feeds).await;
                }
            }
            time::sleep(BATCH_INTERVAL).await;
            if !is_busy {
                let _ = time::timeout(CHECK_INTERVAL, head.changed()).await;
            }
        }
    }

    async fn create(
        self: Arc<Self>,
        caller: Caller,
        new: NewSubscription,
    ) -> Result<Subscription, Error> {
        let NewSubscription { name, project: owner, types, ack_wait_ms } = new;
        let owner = project_of(&caller, owner)?;
        check_span("ack_wait_ms", ack_wait_ms, SHORTEST_ACK_WAIT_MS)?;
        if db::project(self.database.reader(), &owner)
            .await
            .map_err(accelbus_store::unavailable)?
            .is_none()
            && owner != caller.project
        {
            return Err(Error::not_found(format!("there is no project {owner}")).at("project"));
        }
        let mut subscription = SubscriptionRecord {
            types: full_type_names(&types)?,
            ack_wait: Duration::from_millis(ack_wait_ms.unwrap_or(DEFAULT_ACK_WAIT_MS)),
            created_at: now(),
            fed: Default::default(),
            last_sequence: 0,
            acknowledged: Default::default(),
            missed_events_at: None,
        };
        subscription.fed = self.feeds.heads(subscription.sources()).await;
        subscription.acknowledged.clone_from(&subscription.fed);

        let mut projects = self.projects.lock().await;
        let new_project = || {
            ProjectFeeder::new(owner.clone(), ProjectRecord::new(), &self.jetstream, &self.database)
        };
        let project = projects.entry(owner.clone()).or_insert_with(new_project);
        let conflict = |message| Err(Error::new(ErrorCode::Conflict, message));
        let added = match project.record.subscriptions.get(&name) {
            Some(known)
                if (&known.types, known.ack_wait)
                    == (&subscription.types, subscription.ack_wait) =>
            {
                Ok(())
            }
            Some(_) => conflict(format!(
                "the subscription {name} exists already, with other settings; delete it first"
            )),
            None if project.record.subscriptions.len() >= SUBSCRIPTIONS_PER_PROJECT => {
                conflict(format!(
                    "project {owner} has {SUBSCRIPTIONS_PER_PROJECT} subscriptions, which is the most; delete one"
                ))
            }
            None => {
                let entry = AuditEntry::new(
                    (&caller).into(),
                    owner.clone(),
                    ("subscription", &name, "created"),
                    now(),
                );
                project.add(&name, subscription, entry).await
            }
        };
        self.created.notify_one();
        let created = async {
            added?;
            project.check().await?;
            Ok(project.view(&name, &self.feeds).await)
        };
        let created = created.await;
        projects.retain(|_, project| !project.record.subscriptions.is_empty());
        created
    }

    async fn list(
        self: Arc<Self>,
        caller: Caller,
        _: Empty,
    ) -> Result<tracker::Subscriptions, Error> {
        let (mut projects, mut subscriptions) = (self.projects.lock().await, Vec::new());
        for (_, project) in projects.iter_mut().filter(|(name, _)| caller.sees(name)) {
            project.refresh().await;
            for name in project.record.subscriptions.keys() {
                subscriptions.push(project.view(name, &self.feeds).await);
            }
        }
        Ok(tracker::Subscriptions { subscriptions })
    }

    async fn delete(
        self: Arc<Self>,
        caller: Caller,
        BySubscription { name, project }: BySubscription,
    ) -> Result<Subscription, Error> {
        let owner = project_of(&caller, project)?;
        let mut projects = self.projects.lock().await;
        let project =
            projects.get_mut(&owner).filter(|it| it.record.subscriptions.contains_key(&name));
        let project = project.ok_or_else(|| {
            Error::not_found(format!(
                "project {owner} has no subscription {name}; see `accelbus subscription list`"
            ))
        })?;
        project.refresh().await;
        let deleted = project.view(&name, &self.feeds).await;
        let entry =
            AuditEntry::new((&caller).into(), owner, ("subscription", &name, "deleted"), now());
        project.remove(&name, entry).await?;
        projects.retain(|_, project| !project.record.subscriptions.is_empty());
        Ok(deleted)
    }

    async fn delete_all_of(
        self: Arc<Self>,
        (): (),
        ProjectDeletion { project, by }: ProjectDeletion,
    ) -> Result<Vec<SubscriptionName>, Error> {
        let names = match self.projects.lock().await.get(&project) {
            Some(feeder) => Vec::from_iter(feeder.record.subscriptions.keys().cloned()),
            None => Vec::new(),
        };
        for name in &names {
            let which = BySubscription { name: name.clone(), project: Some(project.clone()) };
            self.clone().delete(by.clone(), which).await?;
        }
        Ok(names)
    }
}

/// The project that a request is about.
fn project_of(caller: &Caller, named: Option<ProjectName>) -> Result<ProjectName, Error> {
    match named.unwrap_or_else(|| caller.project.clone()) {
        project if caller.sees(&project) => Ok(project),
        _ => Err(Error::new(
            ErrorCode::Forbidden,
            "only admins may use another project's subscriptions",
        )
        .at("project")),
    }
}
