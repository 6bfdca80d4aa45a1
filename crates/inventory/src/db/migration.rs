//! The inventory's migrations. A released one never changes.

use accelbus_store::outbox::CreateOutbox;
use sea_orm_migration::{prelude::*, schema::*};

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(CreateOutbox), Box::new(CreateHardware)]
    }
}

struct CreateHardware;

impl MigrationName for CreateHardware {
    fn name(&self) -> &str {
        "m0001_hardware"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for CreateHardware {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let hosts = Table::create()
            .table("host")
            .col(text("name").primary_key())
            .col(text_null("machine"))
            .col(double("cpu"))
            .col(big_integer("memory_mib"))
            .col(text_null("discovery_error"))
            .col(big_integer("revision"))
            .col(big_integer("created_at"))
            .col(big_integer("updated_at"))
            .take();
        manager.create_table(hosts).await?;

        let accelerators = Table::create()
            .table("accelerator")
            .col(big_integer("id").primary_key())
            .col(text_uniq("uuid"))
            .col(text_null("host"))
            .col(text("name"))
            .col(text("device_type"))
            .col(text("acc_type"))
            .col(text("acc_capability"))
            .col(text("vendor_id"))
            .col(text("product_id"))
            .col(boolean("remotable"))
            .col(text_null("device_uuid"))
            .col(big_integer_null("device_index"))
            .col(text_null("pci_address"))
            .col(big_integer_null("memory_mib"))
            .col(big_integer_null("gpu_memory_gb"))
            .col(text_null("compute_capability"))
            .col(text_null("form_factor"))
            .col(boolean("simulated"))
            .col(text("status"))
            .col(big_integer("revision"))
            .col(big_integer("created_at"))
            .col(big_integer("updated_at"))
            .take();
        manager.create_table(accelerators).await?;

        let mut by_device = Index::create();
        by_device.name("accelerator_by_device").table("accelerator").unique();
        manager.create_index(by_device.col("host").col("device_uuid").take()).await
    }
}
