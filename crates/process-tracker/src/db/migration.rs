//! The tracker's migrations. A released one never changes.

use accelbus_store::outbox::CreateOutbox;
use sea_orm_migration::{prelude::*, schema::*};

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(CreateOutbox), Box::new(CreateJobs)]
    }
}

struct CreateJobs;

impl MigrationName for CreateJobs {
    fn name(&self) -> &str {
        "m0001_jobs"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for CreateJobs {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let jobs = Table::create()
            .table("job")
            .col(big_integer("id").primary_key())
            .col(text("project"))
            .col(text("user_name"))
            .col(text("state"))
            .col(text_null("outcome"))
            .col(text_uniq("request_key"))
            .col(text("record"))
            .col(text("detail"))
            .take();
        manager.create_table(jobs).await?;
        manager
            .create_index(
                Index::create().name("job_by_state").table("job").col("state").col("id").take(),
            )
            .await?;

        for (table, key, value) in [
            ("host", "name", "record"),
            ("inventory", "name", "record"),
            ("environment", "digest", "variables"),
        ] {
            manager
                .create_table(
                    Table::create()
                        .table(table)
                        .col(text(key).primary_key())
                        .col(text(value))
                        .take(),
                )
                .await?;
        }
        Ok(())
    }
}
