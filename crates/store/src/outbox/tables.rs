//! The outbox's two tables.

use sea_orm::{ActiveValue::Set, EntityTrait};
use sea_orm_migration::{
    prelude::*,
    schema::{big_integer, text},
};

use crate::{schema::Migration, table};

table! {
    event = "event" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub sequence: i64,
        pub project: String,
        pub event_type: String,
        pub body: String,
    }
}

table! {
    /// One row, made with the database.
    feed = "feed" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub generation: String,
    }
}

/// The first migration of every service's database.
pub const CREATE_OUTBOX: Migration = Migration("m0000_outbox", |manager| Box::pin(create(manager)));

async fn create(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let mut events = Table::create();
    events.table("event").col(big_integer("sequence").primary_key());
    events.col(text("project")).col(text("event_type")).col(text("body"));
    manager.create_table(events).await?;

    let mut feeds = Table::create();
    feeds.table("feed").col(text("generation").primary_key());
    manager.create_table(feeds).await?;
    let row = feed::ActiveModel { generation: Set(uuid::Uuid::new_v4().to_string()) };
    feed::Entity::insert(row).exec_without_returning(manager.get_connection()).await.map(drop)
}
