//! This service's migrations. A released one never changes.

use accelbus_store::schema::{Migration, Schema, key_value_table};
use sea_orm_migration::prelude::*;

/// It has no events, but a standby knows its leader's database by the outbox's generation.
pub const SCHEMA: Schema = Schema {
    service: crate::SERVICE,
    migrations: &[
        Migration("m0001_records", |manager| Box::pin(create_records(manager))),
        accelbus_store::audit::MIGRATION,
    ],
};

async fn create_records(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    manager.create_table(key_value_table("login", "name", "record")).await?;
    manager.create_table(key_value_table("webhook", "name", "record")).await
}
