//! The tables of a service's database, as the migrations that make them.
//!
//! A released migration never changes, and none uses a type of the running code.

use std::pin::Pin;

use sea_orm_migration::{
    MigratorTraitSelf,
    prelude::*,
    schema::{big_integer, text},
};

/// The database of one service.
pub struct Schema {
    pub service: &'static str,
    /// Oldest first. The outbox's migration runs before them.
    pub migrations: &'static [Migration],
}

type Migrating<'a> = Pin<Box<dyn Future<Output = Result<(), DbErr>> + Send + 'a>>;

/// A migration's name, which databases store, and its work, which is done in one transaction.
#[derive(Clone, Copy)]
pub struct Migration(pub &'static str, pub for<'a> fn(&'a SchemaManager<'a>) -> Migrating<'a>);

impl MigratorTraitSelf for Schema {
    fn migrations(&self) -> Vec<Box<dyn MigrationTrait>> {
        let all = [CREATE_OUTBOX].into_iter().chain(self.migrations.iter().copied());
        all.map(|migration| Box::new(migration) as _).collect()
    }
}

impl MigrationName for Migration {
    fn name(&self) -> &str {
        self.0
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        self.1(manager).await
    }
}

/// A table that keeps one text under each key.
pub fn key_value_table(
    name: &'static str,
    key: &'static str,
    value: &'static str,
) -> TableCreateStatement {
    Table::create().table(name).col(text(key).primary_key()).col(text(value)).take()
}

/// The first migration of every service's database.
const CREATE_OUTBOX: Migration =
    Migration("m0000_outbox", |manager| Box::pin(create_outbox(manager)));

async fn create_outbox(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let mut events = Table::create();
    events.table("event").col(big_integer("sequence").primary_key());
    events.col(text("project")).col(text("event_type")).col(text("body"));
    manager.create_table(events).await?;

    let mut feeds = Table::create();
    feeds.table("feed").col(text("generation").primary_key());
    manager.create_table(feeds).await?;
    let mut row = Query::insert();
    row.into_table("feed")
        .columns(["generation"])
        .values_panic([uuid::Uuid::new_v4().to_string().into()]);
    manager.execute(row).await
}
