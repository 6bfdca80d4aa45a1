//! Adds the tables of the file store, and notes which hosts have the results of earlier jobs.
//!
//! The files that are in the database move later, while the tracker runs: see `files::migration`.

use accelbus_store::from_json;
use sea_orm_migration::{prelude::*, schema::*};
use serde_json::Value;

const JOBS_AT_A_TIME: u64 = 1000;

pub async fn migrate(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    create_tables(manager).await?;
    let mut after = 0;
    while let Some(last) = note_outputs(manager, after).await? {
        after = last;
    }
    Ok(())
}

async fn create_tables(manager: &SchemaManager<'_>) -> Result<(), DbErr> {
    let host_copies = Table::create()
        .table("host_copy")
        .col(big_integer("job"))
        .col(big_integer("node"))
        .col(text("host"))
        .col(text("kind"))
        .col(text("project"))
        .col(text("user_name"))
        .col(big_integer("attempt"))
        .col(big_integer_null("files"))
        .col(big_integer("bytes"))
        .col(text("presence"))
        .col(text_null("task"))
        .col(boolean("is_leaving"))
        .col(text_null("gone_reason"))
        .primary_key(Index::create().col("job").col("node").col("host").col("kind"))
        .take();
    let sets = Table::create()
        .table("file_set")
        .col(text("id").primary_key())
        .col(text("kind"))
        .col(text("project"))
        .col(text("user_name"))
        .col(text("name"))
        .col(big_integer_null("job"))
        .col(big_integer("node"))
        .col(big_integer("attempt"))
        .col(text("manifest"))
        .col(big_integer("files"))
        .col(big_integer("bytes"))
        .col(text("completeness"))
        .col(text("state"))
        .col(big_integer("used_ms"))
        .take();
    let blocks = Table::create()
        .table("set_block")
        .col(text("set_id"))
        .col(text("block"))
        .primary_key(Index::create().col("set_id").col("block"))
        .take();
    let continued = Table::create()
        .table("continued_attempt")
        .col(big_integer("job"))
        .col(big_integer("node"))
        .col(big_integer("attempt"))
        .primary_key(Index::create().col("job").col("node").col("attempt"))
        .take();
    for table in [host_copies, sets, blocks, continued] {
        manager.create_table(table).await?;
    }
    let has_task = Expr::col("task").is_not_null();
    let is_large = Expr::cust("length(body) > 8192");
    for (name, table, columns, condition) in [
        ("host_copy_by_host", "host_copy", &["host", "job"][..], None),
        ("host_copy_by_task", "host_copy", &["host", "job"], Some(has_task)),
        ("file_set_by_job", "file_set", &["job"], None),
        ("file_set_by_name", "file_set", &["name"], None),
        ("file_set_by_use", "file_set", &["state", "kind", "used_ms"], None),
        ("set_block_by_block", "set_block", &["block"], None),
        ("large_event", "event", &["sequence"], Some(is_large)),
    ] {
        let mut index = Index::create();
        index.name(name).table(table).and_where_option(condition);
        for column in columns {
            index.col(*column);
        }
        manager.create_index(index).await?;
    }
    Ok(())
}

/// Notes the output folders of the next jobs after `after`. Gives the last of those jobs, if there is any.
async fn note_outputs(manager: &SchemaManager<'_>, after: i64) -> Result<Option<i64>, DbErr> {
    let database = manager.get_connection();
    let mut query = Query::select();
    query.columns(["id", "project", "user_name", "record"]).from("job");
    query.and_where(Expr::col("id").gt(after));
    query.and_where(Expr::col("record").like(r#"%"output":{%"#));
    let rows = database.query_all(query.order_by("id", Order::Asc).limit(JOBS_AT_A_TIME)).await?;

    let hosts = database.query_all(Query::select().column("name").from("host")).await?;
    let hosts: Vec<String> =
        hosts.iter().map(|row| row.try_get("", "name")).collect::<Result<_, _>>()?;
    let mut last = None;
    for row in rows {
        let (id, record): (i64, String) = (row.try_get("", "id")?, row.try_get("", "record")?);
        last = Some(id);
        let record: Value = from_json(&record)?;
        let Some(host) = record["output"]["host"].as_str() else { continue };
        let earlier = record["earlier_attempts"].as_array().into_iter().flatten();
        let attempt = match record["host"] == host && record["started_at"].is_string() {
            true => record["attempt"].as_i64(),
            false => earlier
                .filter(|it| it["host"] == host)
                .filter_map(|it| it["attempt"].as_i64())
                .max(),
        };
        // A job has a cost only if it ran on a rented machine.
        let (is_there, was_rented) =
            (hosts.iter().any(|it| it == host), record["cost"].is_number());
        let mut insert = Query::insert();
        insert.into_table("host_copy");
        insert.columns([
            "job",
            "node",
            "host",
            "kind",
            "project",
            "user_name",
            "attempt",
            "bytes",
            "presence",
            "task",
            "is_leaving",
        ]);
        insert.values_panic([
            id.into(),
            0_i64.into(),
            host.into(),
            "results".into(),
            row.try_get::<String>("", "project")?.into(),
            row.try_get::<String>("", "user_name")?.into(),
            attempt.unwrap_or(1).into(),
            0_i64.into(),
            if is_there { "present" } else { "gone" }.into(),
            is_there.then_some(if was_rented { "save" } else { "count" }).into(),
            was_rented.into(),
        ]);
        database.execute(&insert).await?;
    }
    Ok(last)
}
