//! Database plumbing: connect and migrate, commit in groups, and keep each service's outbox.

pub mod commit;
mod database;
pub mod outbox;

use std::collections::BTreeMap;

pub use database::{Database, OpenError};
use sea_orm::{
    ColumnTrait, QueryFilter, DatabaseTransaction, DbErr, EntityTrait, IdenStatic, IntoActiveModel, Iterable, ModelTrait,
    PrimaryKeyToColumn, sea_query::OnConflict,
};

/// Rows in one statement, which keeps even a wide table under SQLite's limit on bound values.
pub const ROWS_PER_STATEMENT: usize = 500;

/// How a database fault looks to a caller.
pub fn unavailable(error: DbErr) -> accelbus_protocol::Error {
    accelbus_protocol::Error::unavailable(format!("the database failed: {error}"))
}

/// For a column that holds a record as JSON.
pub fn to_json(record: &impl serde::Serialize) -> Result<String, DbErr> {
    serde_json::to_string(record).map_err(|error| DbErr::Json(error.to_string()))
}

pub fn from_json<T: serde::de::DeserializeOwned>(column: &str) -> Result<T, DbErr> {
    serde_json::from_str(column).map_err(|error| DbErr::Json(error.to_string()))
}

/// Reads a column that holds a value's text on the wire.
pub fn from_text<T: serde::de::DeserializeOwned>(text: String) -> Result<T, DbErr> {
    serde_json::from_value(text.into()).map_err(|error| DbErr::Type(error.to_string()))
}

pub fn to_text(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

/// Makes a table whose primary key is text agree with `changes`, in which `None` deletes.
pub async fn mirror<K: ToString, R, M>(
    transaction: &DatabaseTransaction,
    changes: &BTreeMap<K, Option<R>>,
    row: fn(&K, &R) -> Result<M, DbErr>,
) -> Result<(), DbErr>
where
    M: ModelTrait + IntoActiveModel<<M::Entity as EntityTrait>::ActiveModel>,
    M::Entity: EntityTrait<Model = M>,
{
    let (mut kept, mut gone) = (Vec::new(), Vec::new());
    for (key, record) in changes {
        match record {
            Some(record) => kept.push(row(key, record)?),
            None => gone.push(key.to_string()),
        }
    }
    delete::<M::Entity, _>(transaction, &gone).await?;
    upsert(transaction, kept).await
}

/// Deletes the rows with these primary keys.
pub async fn delete<E: EntityTrait, K: Clone + Into<sea_orm::Value>>(
    transaction: &DatabaseTransaction,
    keys: &[K],
) -> Result<(), DbErr> {
    for keys in keys.chunks(ROWS_PER_STATEMENT) {
        let is_named = E::PrimaryKey::iter().map(|key| key.into_column().is_in(keys.iter().cloned()));
        is_named.fold(E::delete_many(), QueryFilter::filter).exec(transaction).await?;
    }
    Ok(())
}

/// Inserts rows, or replaces those that have the same primary key.
pub async fn upsert<M>(
    transaction: &DatabaseTransaction,
    rows: impl IntoIterator<Item = M>,
) -> Result<(), DbErr>
where
    M: ModelTrait + IntoActiveModel<<M::Entity as EntityTrait>::ActiveModel>,
    M::Entity: EntityTrait<Model = M>,
{
    let key = || <M::Entity as EntityTrait>::PrimaryKey::iter().map(|key| key.into_column());
    let others = <M::Entity as EntityTrait>::Column::iter()
        .filter(|column| key().all(|key| key.as_str() != column.as_str()));
    let replace = OnConflict::columns(key()).update_columns(others).to_owned();

    let mut rows = rows.into_iter().map(M::into_active_model).peekable();
    while rows.peek().is_some() {
        let insert = M::Entity::insert_many(rows.by_ref().take(ROWS_PER_STATEMENT));
        insert.on_conflict(replace.clone()).exec_without_returning(transaction).await?;
    }
    Ok(())
}
