//! The tracker's migrations. A released one never changes, and none uses a type of the running code.

mod file_store;

use accelbus_protocol::{api::tracker::TrackerFeed, event::Feed};
use accelbus_store::{
    from_json,
    schema::{Migration, Schema, key_value_table},
};
use sea_orm_migration::{prelude::*, schema::*};
use uuid::Uuid;

pub const SCHEMA: Schema = Schema {
    service: TrackerFeed::SERVICE,
    migrations: &[
        Migration("m0001_jobs", |manager| Box::pin(create_jobs(manager))),
        Migration("m0002_arrays_properties_files", |manager| {
            Box::pin(add_arrays_and_files(manager))
        }),
        Migration("m0003_restores", |manager| Box::pin(add_restores(manager))),
        Migration("m0004_usage", |manager| Box::pin(add_usage(manager))),
        Migration("m0005_history_indexes", |manager| Box::pin(index_history(manager))),
        Migration("m0006_deployment", |manager| Box::pin(add_deployment(manager))),
        Migration("m0007_file_store", |manager| Box::pin(file_store::migrate(manager))),
        Migration("m0008_tags_subscriptions", |manager| {
            Box::pin(add_tags_and_subscriptions(manager))
        }),
        Migration("m0009_backed_up_submits", |manager| Box::pin(add_backed_up_submits(manager))),
        Migration("m0010_user_completion_index", |manager| {
            Box::pin(index_completions_by_user(manager))
        }),
        Migration("m0011_scripts_and_usage", |manager| Box::pin(add_scripts_and_usage(manager))),
        accelbus_store::audit::MIGRATION,
    ],
};

async fn create_jobs(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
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
    let by_state = Index::create().name("job_by_state").table("job").col("state").col("id").take();
    manager.create_index(by_state).await?;
    manager.create_table(key_value_table("host", "name", "record")).await?;
    manager.create_table(key_value_table("inventory", "name", "record")).await?;
    manager.create_table(key_value_table("environment", "digest", "variables")).await
}

async fn add_arrays_and_files(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    for column in ["array_id", "completed_ms"] {
        let alter = Table::alter().table("job").add_column(big_integer_null(column)).take();
        manager.alter_table(alter).await?;
    }
    let arrays = Table::create()
        .table("job_array")
        .col(big_integer("id").primary_key())
        .col(big_integer("last_id"))
        .col(text("project"))
        .col(boolean("is_complete"))
        .col(text("standing"))
        .col(text("template"))
        .take();
    let properties = Table::create()
        .table("property")
        .col(big_integer("job"))
        .col(text("name"))
        .col(big_integer("version"))
        .col(big_integer("size"))
        .col(text("request_key"))
        .col(text("value"))
        .primary_key(Index::create().col("job").col("name"))
        .take();
    let files = Table::create()
        .table("file")
        .col(text("name").primary_key())
        .col(text_null("awaited_from"))
        .col(big_integer("size"))
        .col(boolean("is_whole"))
        .col(big_integer("used_ms"))
        .take();
    let parts = Table::create()
        .table("file_part")
        .col(text("file"))
        .col(big_integer("start"))
        .col(blob("data"))
        .primary_key(Index::create().col("file").col("start"))
        .take();
    for table in [arrays, properties, files, parts] {
        manager.create_table(table).await?;
    }
    for (name, table, column) in [
        ("job_by_completion", "job", "completed_ms"),
        ("file_by_host", "file", "awaited_from"),
        ("file_by_use", "file", "used_ms"),
    ] {
        let mut index = Index::create();
        index.name(name).table(table).col(column).and_where(Expr::col(column).is_not_null());
        manager.create_index(index).await?;
    }
    Ok(())
}

async fn add_restores(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let mut restores = Table::create();
    restores.table("restore").col(big_integer("next_id").primary_key()).col(boolean("holds"));
    manager.create_table(restores).await
}

async fn add_usage(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let (mut table, mut key) = (Table::create(), Index::create());
    for column in ["day", "project", "user_name", "model"] {
        table.col(text(column));
        key.col(column);
    }
    table.table("gpu_usage").col(big_integer("gpu_ms")).primary_key(&mut key);
    manager.create_table(table).await
}

async fn index_history(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    for column in ["project", "user_name", "outcome"] {
        let mut index = Index::create();
        index.name(format!("job_by_{column}")).table("job").col(column).col("id");
        index.and_where(Expr::col(column).is_not_null());
        manager.create_index(index).await?;
    }
    Ok(())
}

/// A deployment that exists already must get the same id as its older backups do. So its id is
/// derived from the time at which it was created.
async fn add_deployment(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let mut table = Table::create();
    table.table("deployment").col(text("id").primary_key()).col(boolean("is_upgraded"));
    manager.create_table(table).await?;

    let mut query = Query::select();
    query.column("record").from("inventory").and_where(Expr::col("name").eq("project.admin"));
    let first_project = manager.get_connection().query_one(&query).await?;
    let id = match &first_project {
        Some(row) => {
            let record: serde_json::Value = from_json(&row.try_get::<String>("", "record")?)?;
            let created_at = record["project"]["created_at"].to_string();
            Uuid::new_v5(&Uuid::NAMESPACE_OID, created_at.as_bytes())
        }
        None => Uuid::new_v4(),
    };
    let mut insert = Query::insert();
    insert.into_table("deployment").columns(["id", "is_upgraded"]);
    insert.values_panic([id.to_string().into(), first_project.is_some().into()]);
    manager.get_connection().execute(&insert).await.map(drop)
}

async fn add_tags_and_subscriptions(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let tags = Table::create()
        .table("job_tag")
        .col(big_integer("first_job"))
        .col(text("name"))
        .col(text("value"))
        .col(big_integer("last_job"))
        .primary_key(Index::create().col("first_job").col("name"))
        .take();
    manager.create_table(tags).await?;
    let mut by_value = Index::create();
    by_value.name("job_tag_by_value").table("job_tag").col("name").col("value").col("first_job");
    manager.create_index(by_value).await?;
    manager.create_table(key_value_table("subscriptions", "project", "record")).await
}

async fn add_backed_up_submits(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let submits = Table::create()
        .table("backed_up_submit")
        .col(big_integer("position").primary_key())
        .col(text("project"))
        .col(text("user_name"))
        .col(blob("body"))
        .col(blob_null("message_id"))
        .col(text_null("traceparent"))
        .col(text_null("tracestate"))
        .col(text("fallback_request_id"))
        .take();
    manager.create_table(submits).await
}

/// For `squeue` and `sacct`, which ask for one user's unfinished or recent jobs.
async fn index_completions_by_user(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let mut index = Index::create();
    index
        .name("job_by_user_completion")
        .table("job")
        .col("user_name")
        .col("completed_ms")
        .col("id");
    manager.create_index(index).await
}

async fn add_scripts_and_usage(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    for column in ["measured_gpu_ms", "used_gpu_ms", "core_ms", "used_core_ms", "waiting_ms"] {
        let mut alter = Table::alter();
        alter.table("gpu_usage").add_column(big_integer(column).default(0).take());
        manager.alter_table(alter).await?;
    }
    let scripts = Table::create()
        .table("kept_for_rerun")
        .col(big_integer("first_job").primary_key())
        .col(big_integer("last_job"))
        .col(text_null("script"))
        .col(text("variables"))
        .take();
    manager.create_table(scripts).await?;
    let histories = Table::create()
        .table("usage_history")
        .col(big_integer("job"))
        .col(big_integer("node"))
        .col(big_integer("attempt"))
        .col(text("record"))
        .primary_key(Index::create().col("job").col("node").col("attempt"))
        .take();
    manager.create_table(histories).await
}
