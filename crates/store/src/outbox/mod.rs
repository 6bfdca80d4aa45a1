//! A service's events, numbered without gaps and stored in the transaction that caused them.

mod large;
mod tables;

use accelbus_protocol::{
    Caller, Error, ErrorCode, Operation, ProjectName,
    event::{Cursor, Event, EventPage, EventsRequest, Feed, Sealed},
    limits,
    operation::Members,
    phrase::quoted,
};
use accelbus_service::Server;
pub use large::LargeEvents;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
};
use sea_orm_migration::SchemaManager;
use tables::{event, feed};
use tokio::{sync::watch, time};

use crate::{Database, Location, OpenError, Writes, from_json, unavailable};

/// A reader that is further behind than this gets `cursor_expired`.
const EVENTS_KEPT: u64 = 1_000_000;
const PRUNE_EVERY: u64 = 1000;

pub(crate) async fn head(connection: &impl ConnectionTrait) -> Result<Cursor, DbErr> {
    let feed = feed::Entity::find().one(connection).await?;
    let generation = feed.and_then(|feed| feed.generation.parse().ok());
    let last = event::Entity::find().order_by_desc(event::Column::Sequence).one(connection).await?;
    Ok(Cursor {
        generation: generation
            .ok_or_else(|| DbErr::RecordNotFound("the feed's generation".into()))?,
        sequence: last.map_or(0, |event| event.sequence as u64),
    })
}

/// Where the feed stands in a database that this process need not lead. `None` if that is still empty.
pub async fn head_at(location: &Location, service: &str) -> Result<Option<Cursor>, OpenError> {
    let Some(connection) = location.look(service).await? else { return Ok(None) };
    let has_feed =
        SchemaManager::new(&connection).has_table("feed").await.map_err(location.blame())?;
    let head =
        if has_feed { Some(head(&connection).await.map_err(location.blame())?) } else { None };
    connection.close().await.map_err(location.blame())?;
    Ok(head)
}

/// Begins a new generation, which sends every follower back to a snapshot.
pub(crate) fn start_over(writes: &mut Writes) {
    writes.add(event::Entity::delete_many());
    writes.add(feed::Entity::delete_many());
    writes.insert(vec![feed::Model { generation: uuid::Uuid::new_v4().to_string() }]);
}

pub(crate) fn append(writes: &mut Writes, events: &[Sealed]) {
    let row = |event: &Sealed| event::Model {
        sequence: event.sequence as i64,
        project: event.project.to_string(),
        event_type: event.event_type.clone(),
        body: event.json.clone(),
    };
    writes.insert(events.iter().map(row).collect());
    if let Some(round) = events.iter().rfind(|event| event.sequence % PRUNE_EVERY == 0) {
        let expired = event::Column::Sequence.lte(expired_by(round.sequence) as i64);
        writes.add(event::Entity::delete_many().filter(expired));
    }
}

/// The newest event that may be gone once the feed has reached `head`.
fn expired_by(head: u64) -> u64 {
    head.saturating_sub(EVENTS_KEPT)
}

/// Serves the reliable feed.
#[derive(Clone)]
pub struct Outbox {
    database: Database,
    head: watch::Receiver<Cursor>,
}

impl Outbox {
    pub(crate) fn new(database: Database, head: watch::Receiver<Cursor>) -> Self {
        Self { database, head }
    }

    /// The newest position. All up to it is committed.
    pub fn head(&self) -> watch::Receiver<Cursor> {
        self.head.clone()
    }

    /// Serves the feed: to members as the operation `O`, and to the services that follow it.
    pub async fn mount<F: Feed, O>(&self, server: &mut Server) -> Result<(), Error>
    where
        O: Operation<Route = Members, Request = EventsRequest, Reply = EventPage>,
    {
        let read = |outbox: Self, caller: Caller, request| async move {
            outbox.read::<F>(&caller, request).await
        };
        server.handle::<O, _, _>(self, read).await?;
        let catch_up = move |outbox, (), request| read(outbox, Caller::admin(), request);
        server.handle::<F::CatchUp, _, _>(self, catch_up).await
    }

    /// How many events of these projects and types come after `cursor`. No types means all.
    pub async fn count(
        &self,
        cursor: Cursor,
        projects: &[ProjectName],
        types: &[String],
    ) -> Result<u64, Error> {
        let mut query = event::Entity::find()
            .filter(event::Column::Sequence.gt(cursor.sequence as i64))
            .filter(event::Column::Project.is_in(projects.iter().map(ProjectName::as_str)));
        if !types.is_empty() {
            query = query.filter(event::Column::EventType.is_in(types));
        }
        let count = query.select_only().expr(event::Column::Sequence.count()).into_tuple::<i64>();
        Ok(count.one(self.database.reader()).await.map_err(unavailable)?.unwrap_or(0) as u64)
    }

    /// The events that `caller` may see, waiting if there is none yet.
    pub async fn read<F: Feed>(
        &self,
        caller: &Caller,
        request: EventsRequest,
    ) -> Result<EventPage, Error> {
        let deadline = time::Instant::now() + limits::timeout(request.timeout_ms)?;
        let length = limits::page_length(request.limit)?;
        let types = check_types::<F>(request.types)?;
        let mut heads = self.head();
        let mut head = *heads.borrow_and_update();
        let mut cursor = match request.after.as_deref() {
            // A little short of the very oldest, which the next commit may prune.
            None => Cursor { sequence: expired_by(head.sequence + PRUNE_EVERY), ..head },
            Some("now") => head,
            Some(cursor) => cursor.parse()?,
        };
        loop {
            let mut query = event::Entity::find()
                .filter(event::Column::Sequence.gt(cursor.sequence as i64))
                .filter(event::Column::Sequence.lte(head.sequence as i64));
            if !caller.is_admin() {
                let projects = [caller.project.to_string(), ProjectName::shared().to_string()];
                query = query.filter(event::Column::Project.is_in(projects));
            }
            if !types.is_empty() {
                query = query.filter(event::Column::EventType.is_in(types.clone()));
            }
            let query = query.order_by_asc(event::Column::Sequence).limit(length as u64 + 1);
            let rows = query.all(self.database.reader()).await.map_err(unavailable)?;
            // After the read, since a commit may have pruned events during it.
            check_cursor(cursor, *heads.borrow())?;

            let events: Result<Vec<Event>, _> =
                rows.iter().map(|row| from_json(&row.body)).collect();
            let (events, more) = limits::fill_page(events.map_err(unavailable)?, length);
            let last = if more { rows[events.len() - 1].sequence as u64 } else { head.sequence };
            // A live event is published just before the head moves, so a cursor can be a little ahead.
            cursor.sequence = cursor.sequence.max(last);
            let timed_out = events.is_empty()
                && !matches!(time::timeout_at(deadline, heads.changed()).await, Ok(Ok(())));
            if timed_out || !events.is_empty() {
                return Ok(EventPage { events, next: cursor.to_string(), timed_out });
            }
            head = *heads.borrow_and_update();
        }
    }
}

fn check_cursor(cursor: Cursor, head: Cursor) -> Result<(), Error> {
    let cause = if cursor.generation != head.generation {
        "this cursor is from another database"
    } else if cursor.sequence < expired_by(head.sequence) {
        "the events after this cursor are no longer kept"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorCode::CursorExpired, format!("{cause}; leave `after` out to start over"))
        .at("after"))
}

/// A misspelt type would wait for ever. The prefix `accelbus.` may be left out.
fn check_types<F: Feed>(mut types: Vec<String>) -> Result<Vec<String>, Error> {
    types.sort();
    types.dedup();
    let full_name = |name: &String| {
        F::event_types()
            .find(|known| known == name || *known == format!("accelbus.{name}"))
            .ok_or_else(|| {
                let known = F::event_types().collect::<Vec<_>>().join(", ");
                Error::field(
                    "types",
                    format!("has {}; this feed's types are {known}", quoted(name)),
                )
            })
    };
    types.iter().map(full_name).collect()
}
