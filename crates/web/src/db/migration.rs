//! This service's migrations. A released one never changes.

use accelbus_store::outbox::CreateOutbox;
use sea_orm_migration::{prelude::*, schema::text};

pub struct Migrator;

impl MigratorTrait for Migrator {
    /// It has no events, but a standby knows its leader's database by the outbox's generation.
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(CreateOutbox), Box::new(CreateRecords)]
    }
}

struct CreateRecords;

impl MigrationName for CreateRecords {
    fn name(&self) -> &str {
        "m0001_records"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for CreateRecords {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for name in ["login", "webhook"] {
            let mut table = Table::create();
            table.table(name).col(text("name").primary_key()).col(text("record"));
            manager.create_table(table).await?;
        }
        Ok(())
    }
}
