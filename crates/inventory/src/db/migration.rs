//! The inventory's migrations. A released one never changes.

use accelbus_protocol::{api::inventory::InventoryFeed, event::Feed};
use accelbus_store::schema::{Migration, Schema, key_value_table};
use sea_orm_migration::{prelude::*, schema::*};

pub const SCHEMA: Schema = Schema {
    service: InventoryFeed::SERVICE,
    migrations: &[
        Migration("m0001_records", |manager| Box::pin(create_records(manager))),
        accelbus_store::audit::MIGRATION,
    ],
};

async fn create_records(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let sort_keys = [
        text("uuid"),
        text("name"),
        text_null("description"),
        text_null("project_id"),
        text_null("user_id"),
        text_null("host"),
        text("device_type"),
        text("acc_type"),
        text("acc_capability"),
        text("vendor_id"),
        text("product_id"),
        boolean("remotable"),
        text_null("device_uuid"),
        big_integer_null("index"),
        text_null("pci_address"),
        text_null("partition"),
        big_integer_null("memory_mib"),
        big_integer_null("gpu_memory_gb"),
        double_null("compute_capability"),
        text_null("form_factor"),
        boolean("simulated"),
        text("status"),
        boolean("discovered"),
        boolean("retiring"),
        big_integer("revision"),
        big_integer("created_at"),
        big_integer("updated_at"),
    ];
    let mut table = Table::create();
    table.table("accelerator").col(big_integer("id").primary_key());
    sort_keys.iter().cloned().for_each(|column| _ = table.col(column));
    table.col(text("labels")).col(text("seen_by")).col(text("record")).col(text_null("found"));
    manager.create_table(table).await?;

    for column in sort_keys.iter().map(ColumnDef::get_column_name) {
        // An entry of PostgreSQL's indexes is too small for the longest description.
        if column == "description" && manager.get_database_backend() == sea_orm::DbBackend::Postgres
        {
            continue;
        }
        let mut index = Index::create();
        index.name(format!("accelerator_by_{column}")).table("accelerator");
        manager.create_index(index.col(column).col("id").take()).await?;
    }

    manager.create_table(key_value_table("entry", "name", "record")).await
}
