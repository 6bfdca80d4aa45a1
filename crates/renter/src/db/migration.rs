//! The renter's migrations. A released one never changes.

use accelbus_protocol::{api::renter::RenterFeed, event::Feed};
use accelbus_store::schema::{Migration, Schema, key_value_table};
use sea_orm_migration::{prelude::*, schema::*};

pub const SCHEMA: Schema = Schema {
    service: RenterFeed::SERVICE,
    migrations: &[
        Migration("m0001_books", |manager| Box::pin(create_ledger(manager))),
        accelbus_store::audit::MIGRATION,
    ],
};

async fn create_ledger(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    manager.create_table(key_value_table("provider", "name", "record")).await?;
    manager.create_table(key_value_table("budget", "project", "record")).await?;
    let rentals = Table::create()
        .table("rental")
        .col(text("name").primary_key())
        .col(big_integer("number"))
        .col(text("project"))
        .col(big_integer_null("ended_ms"))
        .col(text("record"))
        .take();
    manager.create_table(rentals).await?;
    let by_number = Index::create().name("rental_by_number").table("rental").col("number").take();
    manager.create_index(by_number).await
}
