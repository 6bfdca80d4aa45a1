//! The statements that store one commit's changes.

use accelbus_protocol::job::State;
use accelbus_store::{Writes, to_json};
use sea_orm::{ColumnTrait, DbErr, EntityTrait, QueryFilter, sea_query::Expr};

use super::{
    host_copies, json_error, rows,
    tables::{array, host, inventory, job, property, restore, text},
};
use crate::{
    job::{JobRecord, Template},
    state::Changes,
    stored,
};

pub fn write(writes: &mut Writes, changes: &Changes) -> Result<(), DbErr> {
    for id in &changes.new_arrays {
        add_untouched_jobs(writes, &changes.templates[id]);
    }
    write_arrays(writes, changes)?;
    let fixed = [
        job::Column::Project,
        job::Column::UserName,
        job::Column::RequestKey,
        job::Column::ArrayId,
    ];
    writes.upsert(rows(changes.jobs.values(), job_row)?, &fixed);
    host_copies::write(writes, changes);
    super::tags::write(writes, &changes.tagged);
    super::kept::write(writes, &changes.kept)?;
    super::usage_history::write(writes, &changes.histories)?;
    accelbus_store::audit::append(writes, &changes.audit)?;

    for insert in super::usage::additions(&changes.usage) {
        writes.add(insert);
    }

    let properties = rows(&changes.properties, |((id, name), record)| {
        Ok(property::Model {
            job: id.get() as i64,
            name: name.clone(),
            version: record.mark.version as i64,
            size: record.mark.size as i64,
            request_key: record.mark.request_key.clone(),
            value: to_json(&record.property.value)?,
        })
    })?;
    writes.upsert(properties, &[]);
    writes.mirror(&changes.hosts, |name, host| {
        Ok(host::Model { name: name.to_string(), record: to_json(host)? })
    })?;
    writes.mirror(&changes.texts, |digest, text| {
        Ok(text::Model { digest: digest.to_string(), text: text.clone() })
    })?;
    if changes.releases {
        writes.add(
            restore::Entity::update_many().col_expr(restore::Column::Holds, Expr::value(false)),
        );
    }
    if changes.replaces_inventory {
        writes.add(inventory::Entity::delete_many());
    }
    writes.mirror(&changes.inventory, |key, item| {
        Ok(inventory::Model { name: key.to_string(), record: to_json(item)? })
    })
}

fn job_row(job: &JobRecord) -> Result<job::Model, DbErr> {
    Ok(job::Model {
        id: job.id.get() as i64,
        project: job.owner.project.to_string(),
        user_name: job.owner.user.to_string(),
        state: job.state().to_string(),
        outcome: job.outcome().map(|outcome| outcome.to_string()),
        request_key: job.receipt.key.clone(),
        record: stored::write_job(job).map_err(json_error)?,
        detail: String::new(),
        array_id: job.array.map(|array| array.id.get() as i64),
        completed_ms: job.completion().map(|completion| completion.at.as_millisecond()),
    })
}

/// The database counts them out by itself, which takes a fraction of the time of sending them.
fn add_untouched_jobs(writes: &mut Writes, template: &Template) {
    const SQL: &str = "\
        INSERT INTO job (id, project, user_name, state, request_key, record, detail, array_id) \
        WITH RECURSIVE member (id, request_key) AS \
            (SELECT ?, ? UNION ALL SELECT id + 1, CAST(id + 1 AS TEXT) FROM member WHERE id < ?) \
        SELECT id, ?, ?, 'queued', request_key, '', '', ? FROM member";
    let (owner, request_key) = (&template.first.owner, &template.first.receipt.key);
    let (first, last) = (template.id().get() as i64, template.last().get() as i64);
    let (project, user) = (owner.project.as_str(), owner.user.as_str());
    writes.add_sql(
        SQL,
        [first.into(), request_key.into(), last.into(), project.into(), user.into(), first.into()],
    );
}

fn write_arrays(writes: &mut Writes, changes: &Changes) -> Result<(), DbErr> {
    let mut whole = Vec::new();
    for (id, status) in &changes.array_statuses {
        let Some(template) = changes.templates.get(id) else {
            let update = array::Entity::update_many().filter(array::Column::Id.eq(id.get() as i64));
            writes.add(update.col_expr(array::Column::Standing, Expr::value(to_json(status)?)));
            continue;
        };
        whole.push(array::Model {
            id: id.get() as i64,
            last_id: template.last().get() as i64,
            project: template.first.owner.project.to_string(),
            is_complete: status.tally.state == State::Completed,
            standing: to_json(status)?,
            template: stored::write_template(template).map_err(json_error)?,
        });
    }
    writes.upsert(whole, &[]);
    Ok(())
}
