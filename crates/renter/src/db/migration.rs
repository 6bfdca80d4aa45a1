//! The renter's migrations. A released one never changes.

use accelbus_store::outbox::CreateOutbox;
use sea_orm_migration::{prelude::*, schema::*};

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(CreateOutbox), Box::new(CreateBooks)]
    }
}

struct CreateBooks;

impl MigrationName for CreateBooks {
    fn name(&self) -> &str {
        "m0001_books"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for CreateBooks {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for (name, key) in [("provider", "name"), ("budget", "project")] {
            let mut table = Table::create();
            table.table(name).col(text(key).primary_key()).col(text("record"));
            manager.create_table(table).await?;
        }
        let rentals = Table::create()
            .table("rental")
            .col(text("name").primary_key())
            .col(big_integer("number"))
            .col(text("project"))
            .col(big_integer_null("ended_ms"))
            .col(text("record"))
            .take();
        manager.create_table(rentals).await?;
        manager
            .create_index(
                Index::create().name("rental_by_number").table("rental").col("number").take(),
            )
            .await
    }
}
