//! Webhooks: the operations on them, and a task for each, so that a dead receiver delays no other.

mod delivery;
mod message;
mod post;
mod reach;
mod source;

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Arc, Mutex},
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Caller, Error, ErrorCode,
    api::{
        feeds::{Source, full_type_names},
        inventory::{ByName, GetProject, Page, ProjectDeletion},
        web::*,
    },
    audit::{AuditEntry, FieldChanges, changed_fields},
    event::{Cursor, Draft},
    limits,
    name::WebhookName,
};
use accelbus_service::metrics::Gauges;
use accelbus_store::commit::Writer;
use delivery::Courier;
use post::Poster;
use reach::Reach;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::{
    BaseUrl,
    db::{Stored, Write},
    directory::Directory,
    lock, random_secret,
};

/// Those of admins and those of members each have this limit, so members cannot crowd the admins' out.
const MOST_WEBHOOKS: usize = 200;
const MOST_PER_MEMBER: usize = 10;
const USUAL_TYPES: [&str; 2] = ["job.completed", "array.completed"];

/// A webhook as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hook {
    pub shown: Webhook,
    url: String,
    key: [u8; 32],
    /// The delivery cursor in each feed that has any of the webhook's types. `None` is the feed's start.
    positions: BTreeMap<Source, Option<String>>,
    /// Digests of the `request_id` that created it, and of that whole request.
    ticket: Option<(Uuid, Uuid)>,
    /// How often the member who added it had been revoked. One more revocation ends it for good, since a stolen
    /// credential may have added it.
    #[serde(default)]
    owner_revocations: u32,
}

struct Running {
    hook: Arc<Mutex<Hook>>,
    /// Dropping it ends the task.
    task: JoinSet<()>,
}

/// All webhooks, each with its delivery task.
pub struct Webhooks {
    running: Mutex<BTreeMap<WebhookName, Running>>,
    /// Held for the whole of a change.
    changing: tokio::sync::Mutex<()>,
    courier: Arc<Courier>,
}

impl Webhooks {
    pub fn start(
        stored: Vec<Hook>,
        bus: Bus,
        site: BaseUrl,
        writer: Writer<Stored>,
        directory: Directory,
    ) -> Self {
        let poster =
            Poster::new(Reach::new(&bus.client().server_info().host, bus.access().ca().is_some()));
        let courier = Arc::new(Courier { bus, site, writer, poster, directory });
        let webhooks = Self { running: Mutex::default(), changing: Default::default(), courier };
        stored.into_iter().for_each(|hook| webhooks.run(hook));
        webhooks
    }

    fn run(&self, hook: Hook) {
        let (name, hook) = (hook.shown.name.clone(), Arc::new(Mutex::new(hook)));
        let mut task = JoinSet::new();
        task.spawn(self.courier.clone().deliver(hook.clone()));
        lock(&self.running).insert(name, Running { hook, task });
    }

    /// The webhook, if the caller may change it.
    fn find(&self, caller: &Caller, name: &WebhookName) -> Result<Hook, Error> {
        let hook = lock(&self.running).get(name).map(|running| lock(&running.hook).clone());
        let hook = hook.filter(|hook| caller.sees(&hook.shown.project)).ok_or_else(|| {
            Error::not_found(format!("there is no webhook {name}; see `accelbus webhook list`"))
        })?;
        if !caller.is_admin() && hook.shown.user.as_ref() != Some(&caller.user) {
            let message =
                format!("webhook {name} is not yours; only its owner and admins may use it");
            return Err(Error::new(ErrorCode::Forbidden, message));
        }
        Ok(hook)
    }

    /// Stops a webhook's task, and returns its final state. No write of that task can come after this.
    async fn halt(&self, caller: &Caller, name: &WebhookName) -> Result<Hook, Error> {
        self.find(caller, name)?;
        let task =
            lock(&self.running).get_mut(name).map(|running| std::mem::take(&mut running.task));
        task.unwrap_or_default().shutdown().await;
        self.find(caller, name)
    }

    /// Checks a destination, and gives what anyone may know of it.
    fn origin(&self, url: &str, is_member_webhook: bool) -> Result<String, Error> {
        let origin = post::origin(url)?;
        if is_member_webhook {
            self.courier
                .poster
                .reach
                .check_url(url)
                .map_err(|cause| Error::new(ErrorCode::Forbidden, cause).at("url"))?;
        }
        Ok(origin)
    }

    /// Commits a change that the caller has made to a webhook, with its entry in the audit trail.
    async fn commit(
        &self,
        write: Write,
        caller: &Caller,
        hook: &Webhook,
        what: &str,
        changes: FieldChanges,
    ) -> Result<(), Error> {
        let subject = ("webhook", &hook.name, what);
        let entry =
            AuditEntry::new(caller.into(), hook.project.clone(), subject, accelbus_bus::now());
        self.courier.writer.apply(Write::Audited(write.into(), entry.with_changes(changes))).await
    }

    async fn positions_now(
        &self,
        hook: &Webhook,
    ) -> Result<BTreeMap<Source, Option<String>>, Error> {
        let mut positions = BTreeMap::new();
        for source in Source::of(&hook.types) {
            let page = source::read(source, &self.courier.bus, hook, Some("now".into())).await?;
            positions.insert(source, Some(page.next));
        }
        Ok(positions)
    }

    pub async fn create(
        self: Arc<Self>,
        caller: Caller,
        new: NewWebhook,
    ) -> Result<CreatedWebhook, Error> {
        limits::check_request_id(new.request_id.as_ref())?;
        let digest = |bytes: &[u8]| Uuid::new_v5(&caller.owner().user_id, bytes);
        let body = serde_json::to_vec(&new).map_err(Error::internal)?;
        let ticket = new.request_id.as_ref().map(|id| (digest(id.as_bytes()), digest(&body)));
        let NewWebhook { name, project, url, format, mut types, .. } = new;
        let project = project.unwrap_or_else(|| caller.project.clone());
        if !caller.sees(&project) {
            let message = "only admins may add a webhook to another project";
            return Err(Error::new(ErrorCode::Forbidden, message).at("project"));
        }
        let user = Some(caller.user.clone()).filter(|_| !caller.is_admin());
        let origin = self.origin(&url, user.is_some())?;
        if format == WebhookFormat::Unknown {
            return Err(Error::field("format", "must be cloudevents, slack or ntfy"));
        }
        if types.is_empty() {
            types = USUAL_TYPES.map(Into::into).into();
        }
        let mut types = full_type_names(&types)?;
        let is_of_jobs = |name: &&String| {
            name.split('.').nth(1).is_some_and(|kind| source::OWN_KINDS.contains(&kind))
        };
        if let Some(other) = types.iter().find(|name| user.is_some() && !is_of_jobs(name)) {
            let message = format!(
                "a member's webhook tells of their own jobs, so only an admin's can have {other}"
            );
            return Err(Error::new(ErrorCode::Forbidden, message).at("types"));
        }
        // These tell of an array's jobs only through the array.
        if format != WebhookFormat::Cloudevents
            && types.iter().any(|it| it.ends_with(USUAL_TYPES[0]))
        {
            types.push(USUAL_TYPES[1].into());
            types = full_type_names(&types)?;
        }

        let _changing = self.changing.lock().await;
        if let Some(first) = self.check_is_new(&caller, &name, ticket)? {
            return Ok(first.created());
        }
        let known = ByName { name: project.clone() };
        self.courier.bus.call_as::<GetProject>(&caller, &known, source::CALL_TIMEOUT).await?;
        let (created_at, delivered) = (accelbus_bus::now(), 0);
        let (delivered_at, failing_since, problem) = (None, None, None);
        let shown = Webhook {
            name,
            project,
            user,
            origin,
            format,
            types,
            created_at,
            delivered,
            delivered_at,
            failing_since,
            problem,
        };
        let positions = self.positions_now(&shown).await?;
        let welcome = match shown.user {
            Some(_) => self.courier.directory.await_welcome(&caller).await?,
            None => None,
        };
        let owner_revocations = welcome.map_or(0, |it| it.revocations);
        let hook = Hook { shown, url, key: random_secret()?, positions, ticket, owner_revocations };
        self.commit(hook.write(), &caller, &hook.shown, "created", FieldChanges::new()).await?;
        self.run(hook.clone());
        Ok(hook.created())
    }

    /// Gives the webhook that the same request has made before, if any.
    fn check_is_new(
        &self,
        caller: &Caller,
        name: &WebhookName,
        ticket: Option<(Uuid, Uuid)>,
    ) -> Result<Option<Hook>, Error> {
        let conflict = |message: String| Error::new(ErrorCode::Conflict, message);
        let running = lock(&self.running);
        let (mut of_its_kind, mut own) = (0, 0);
        for hook in running.values().map(|running| lock(&running.hook)) {
            let Webhook { project, user, .. } = &hook.shown;
            of_its_kind += usize::from(user.is_none() == caller.is_admin());
            own += usize::from(*project == caller.project && user.as_ref() == Some(&caller.user));
            match hook.ticket.zip(ticket) {
                Some((first, this)) if first == this => return Ok(Some(hook.clone())),
                Some((first, this)) if first.0 == this.0 => {
                    return Err(conflict("this `request_id` was used for another request".into())
                        .at("request_id"));
                }
                _ => {}
            }
        }
        match of_its_kind {
            _ if running.contains_key(name) => Err(conflict(format!(
                "webhook {name} exists already; all projects share these names, so choose another"
            ))
            .at("name")),
            _ if own >= MOST_PER_MEMBER => {
                Err(conflict(format!("you have {own} webhooks, which is the most; remove one")))
            }
            MOST_WEBHOOKS.. => Err(conflict(format!(
                "there are {MOST_WEBHOOKS} webhooks, which is the most; remove one"
            ))),
            _ => Ok(None),
        }
    }

    pub async fn list(
        self: Arc<Self>,
        caller: Caller,
        page: Page<WebhookName>,
    ) -> Result<WebhookPage, Error> {
        let (length, running) = (limits::page_length(page.limit)?, lock(&self.running));
        let after = running
            .range((page.marker.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let shown = after.map(|(_, running)| lock(&running.hook).shown.clone());
        let (webhooks, more) =
            limits::fill_page(shown.filter(|hook| caller.sees(&hook.project)), length);
        Ok(WebhookPage {
            next_marker: webhooks.last().filter(|_| more).map(|hook| hook.name.clone()),
            webhooks,
        })
    }

    pub async fn update(
        self: Arc<Self>,
        caller: Caller,
        update: WebhookUpdate,
    ) -> Result<Webhook, Error> {
        let WebhookUpdate { name, url, skip } = update;
        let _changing = self.changing.lock().await;
        let shown = self.find(&caller, &name)?.shown;
        let moved = url
            .map(|url| self.origin(&url, shown.user.is_some()).map(|origin| (url, origin)))
            .transpose()?;
        let skipped = if skip { Some(self.positions_now(&shown).await?) } else { None };

        let old = self.halt(&caller, &name).await?;
        let mut hook = old.clone();
        if let Some(moved) = moved {
            (hook.url, hook.shown.origin) = moved;
        }
        if let Some(positions) = skipped {
            (hook.positions, hook.shown.failing_since, hook.shown.problem) =
                (positions, None, None);
        }
        let changes = changed_fields(&old.shown, &hook.shown);
        let saved = self.commit(hook.write(), &caller, &hook.shown, "updated", changes).await;
        self.run(if saved.is_ok() { hook.clone() } else { old });
        saved.map(|()| hook.shown)
    }

    pub async fn test(
        self: Arc<Self>,
        caller: Caller,
        ByName { name }: ByName<WebhookName>,
    ) -> Result<Tested, Error> {
        let hook = self.find(&caller, &name)?;
        let draft = Draft::new(
            hook.shown.project.clone(),
            ("webhook", &name, "tested"),
            accelbus_bus::now(),
            &hook.shown,
        );
        let sealed = draft.seal(crate::SERVICE, Cursor { generation: Uuid::new_v4(), sequence: 1 });
        let event = serde_json::from_str(&sealed.json).map_err(Error::internal)?;
        // Its caller must get the answer before giving up, or it would ask again.
        let posted = self.courier.post(&hook, &event, source::CALL_TIMEOUT).await;
        let problem = posted.err().map(|failure| failure.problem);
        Ok(Tested { delivered: problem.is_none(), problem })
    }

    pub async fn delete(
        self: Arc<Self>,
        caller: Caller,
        ByName { name }: ByName<WebhookName>,
    ) -> Result<Webhook, Error> {
        let _changing = self.changing.lock().await;
        let hook = self.halt(&caller, &name).await?;
        if let Err(error) = self
            .commit(
                Write::DeleteHook(name.clone()),
                &caller,
                &hook.shown,
                "deleted",
                FieldChanges::new(),
            )
            .await
        {
            self.run(hook);
            return Err(error);
        }
        lock(&self.running).remove(&name);
        Ok(hook.shown)
    }

    pub async fn delete_all_of(
        self: Arc<Self>,
        (): (),
        ProjectDeletion { project, by }: ProjectDeletion,
    ) -> Result<Vec<WebhookName>, Error> {
        let mut names = Vec::new();
        for (name, running) in lock(&self.running).iter() {
            if lock(&running.hook).shown.project == project {
                names.push(name.clone());
            }
        }
        for name in &names {
            self.clone().delete(by.clone(), ByName { name: name.clone() }).await?;
        }
        Ok(names)
    }

    pub fn measure(&self, gauges: &mut Gauges) {
        let help = "For how long a webhook's next event has been failing";
        let (mut failing, now) =
            (gauges.gauge("webhook_failing_seconds", help), accelbus_bus::now());
        for (name, running) in lock(&self.running).iter() {
            let since = lock(&running.hook).shown.failing_since.unwrap_or(now);
            failing.add(&[("webhook", name)], now.duration_since(since).as_secs_f64());
        }
    }
}

impl Hook {
    fn write(&self) -> Write {
        Write::Hook(self.shown.name.clone(), serde_json::json!(self))
    }

    fn created(self) -> CreatedWebhook {
        CreatedWebhook { secret: post::secret(&self.key), webhook: self.shown }
    }
}
