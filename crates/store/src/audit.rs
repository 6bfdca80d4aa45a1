//! A service's audit trail: who changed what. An entry is stored in the transaction of its change.
//!
//! Unlike the outbox, which keeps a number of events, it keeps every entry for a year, and is in backups.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use accelbus_protocol::{
    Caller, Error, Operation, ProjectName, Timestamp,
    api::tracker::SortDir,
    audit::{AuditEntry, AuditPage, AuditRequest, POLICY_PREFIX},
    limits,
    operation::Members,
};
use accelbus_service::Server;
use sea_orm::{
    ColumnTrait, Condition, DbErr, EntityTrait, Order, QueryFilter, QueryOrder, QuerySelect,
    sea_query::{Expr, ExprTrait, LikeExpr},
};
use sea_orm_migration::{
    prelude::{SchemaManager, Table},
    schema::{big_integer, text},
};

use crate::{
    Database, Writes, from_json, from_text, schema::Migration, table, to_json, unavailable,
};

const KEPT_MS: i64 = 366 * 24 * 3600 * 1000;
const PRUNE_EVERY: i64 = 1000;
/// The low bits of a position tell apart the entries of one millisecond.
const COUNTER_BITS: u32 = 21;
/// One request looks at no more entries than this, so that a search of a busy year holds up no commit.
const MOST_SEARCHED: u64 = 50_000;

static WRITTEN: AtomicI64 = AtomicI64::new(0);

table! {
    row = "audit" {
        /// Its time in milliseconds, followed by a counter. So the primary key is the order in time.
        #[sea_orm(primary_key, auto_increment = false)]
        pub position: i64,
        pub project: String,
        pub authid: String,
        pub action: String,
        pub record_id: String,
        pub changes: String,
    }
}

/// Each service has this among its migrations.
pub const MIGRATION: Migration =
    Migration("m1000_audit", |manager| Box::pin(create_table(manager)));

async fn create_table(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let mut table = Table::create();
    table.table("audit").col(big_integer("position").primary_key());
    for column in ["project", "authid", "action", "record_id", "changes"] {
        table.col(text(column));
    }
    manager.create_table(table).await
}

/// The first position of this millisecond.
fn position_at(milliseconds: i64) -> i64 {
    milliseconds.clamp(0, i64::MAX >> COUNTER_BITS) << COUNTER_BITS
}

/// Adds entries to a commit.
pub fn append(writes: &mut Writes, entries: &[AuditEntry]) -> Result<(), DbErr> {
    let mut rows = Vec::new();
    for AuditEntry { time, authid, action, id, project, changes } in entries {
        let (time, count) = (time.as_millisecond(), WRITTEN.fetch_add(1, Relaxed));
        if count % PRUNE_EVERY == 0 {
            let is_expired = row::Column::Position.lt(position_at(time - KEPT_MS));
            writes.add(row::Entity::delete_many().filter(is_expired));
        }
        rows.push(row::Model {
            position: position_at(time) + count % (1 << COUNTER_BITS),
            project: project.to_string(),
            authid: authid.to_string(),
            action: action.clone(),
            record_id: id.clone(),
            changes: to_json(changes)?,
        });
    }
    writes.insert(rows);
    Ok(())
}

/// Serves the trail as the operation `O`.
pub async fn mount<O>(server: &mut Server, database: &Database) -> Result<(), Error>
where
    O: Operation<Route = Members, Request = AuditRequest, Reply = AuditPage>,
{
    server.handle::<O, _, _>(database, list).await
}

async fn list(
    database: Database,
    caller: Caller,
    request: AuditRequest,
) -> Result<AuditPage, Error> {
    let (length, position) = (limits::page_length(request.limit)?, row::Column::Position);
    let is_ascending = request.sort_dir == SortDir::Asc;
    let beyond = |place: i64| if is_ascending { position.gt(place) } else { position.lt(place) };
    let mut range =
        row::Entity::find().order_by(position, if is_ascending { Order::Asc } else { Order::Desc });
    if let Some(marker) = &request.marker {
        let unknown = |_| Error::field("marker", "must be an earlier `next_marker`");
        range = range.filter(beyond(marker.parse().map_err(unknown)?));
    }
    if let Some(since) = request.since {
        range = range.filter(position.gte(position_at(since.as_millisecond())));
    }
    if let Some(until) = request.until {
        range = range.filter(position.lt(position_at(until.as_millisecond() + 1)));
    }

    let last_searched = range.clone().select_only().column(position).offset(MOST_SEARCHED);
    let last_searched: Option<i64> =
        last_searched.into_tuple().one(database.reader()).await.map_err(unavailable)?;
    if let Some(last) = last_searched {
        range = range.filter(if is_ascending { position.lte(last) } else { position.gte(last) });
    }
    let query = range.filter(condition(&caller, &request)?).limit(length as u64 + 1);
    let rows = query.all(database.reader()).await.map_err(unavailable)?;
    let entries: Result<Vec<_>, _> = rows.iter().map(entry).collect();
    let (entries, more) = limits::fill_page(entries.map_err(unavailable)?, length);
    let next_marker = if more { Some(rows[entries.len() - 1].position) } else { last_searched };
    Ok(AuditPage { entries, next_marker: next_marker.map(|it| it.to_string()) })
}

/// Selects the entries that the caller sees and has asked for.
fn condition(caller: &Caller, request: &AuditRequest) -> Result<Condition, Error> {
    use row::Column::{Action, Authid, Project, RecordId};
    limits::check_size("actions", &request.actions, limits::TEXT_BYTES)?;
    let mut texts = request.actions.iter().chain(&request.authid).chain(&request.id);
    if texts.any(|text| text.contains('\0')) {
        return Err(Error::invalid("a filter cannot hold a NUL character"));
    }
    let like = |column: row::Column, before: &str, text: &str, after: &str| {
        let text = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        Expr::col(column).like(LikeExpr::new(format!("{before}{text}{after}")).escape('!'))
    };
    let visible = [caller.project.to_string(), ProjectName::shared().to_string()];
    let of_user =
        |user| like(Authid, "%.", user, "").and(like(Authid, "", POLICY_PREFIX, "%").not());
    let of_action = |action: &String| Action.eq(action).or(like(Action, "", action, ".%"));
    // A sweep's submits would crowd out all else.
    let hides_submits = request.actions.is_empty() && request.id.is_none();
    Ok(Condition::all()
        .add_option(hides_submits.then(|| Action.is_not_in(["job.submitted", "array.submitted"])))
        .add_option((!caller.is_admin()).then(|| Project.is_in(visible)))
        .add_option(request.project.as_ref().map(|project| Project.eq(project.as_str())))
        .add_option(request.authid.as_ref().map(|authid| Authid.eq(authid)))
        .add_option(request.user.as_ref().map(|user| of_user(user.as_str())))
        .add_option(request.id.as_ref().map(|id| RecordId.eq(id)))
        .add_option(request.actions.iter().map(of_action).reduce(Expr::or)))
}

fn entry(row: &row::Model) -> Result<AuditEntry, DbErr> {
    let time = Timestamp::from_millisecond(row.position >> COUNTER_BITS);
    Ok(AuditEntry {
        time: time.map_err(|error| DbErr::Type(error.to_string()))?,
        authid: from_text(row.authid.clone())?,
        action: row.action.clone(),
        id: row.record_id.clone(),
        project: from_text(row.project.clone())?,
        changes: from_json(&row.changes)?,
    })
}
