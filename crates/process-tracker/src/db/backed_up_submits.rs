//! The durable submits that were waiting when a backup was made. After a restore, each row stays until its
//! submit has become a job or a refusal. The commit loop never reads or writes them.

use accelbus_protocol::{Caller, trace::Trace};
use accelbus_service::headers::RequestHeaders;
use accelbus_store::{Database, from_text};
use sea_orm::{DbErr, EntityTrait, QueryOrder};

use super::{Reader, rows, tables::backed_up_submit};
use crate::queued::QueuedSubmit;

pub(super) fn row(position: i64, submit: QueuedSubmit) -> backed_up_submit::Model {
    let QueuedSubmit { caller, body, headers, fallback_request_id } = submit;
    backed_up_submit::Model {
        position,
        project: caller.project.to_string(),
        user_name: caller.user.to_string(),
        body,
        message_id: headers.message_id.map(String::into_bytes),
        traceparent: headers.trace.parent.map(|parent| parent.to_string()),
        tracestate: headers.trace.state.map(|state| state.to_string()),
        fallback_request_id,
    }
}

/// Each submit with its position, in order.
pub async fn all(reader: &Reader) -> Result<Vec<(i64, QueuedSubmit)>, DbErr> {
    let query = backed_up_submit::Entity::find().order_by_asc(backed_up_submit::Column::Position);
    rows(query.all(reader).await?, |row| {
        let submit = QueuedSubmit {
            caller: Caller { project: from_text(row.project)?, user: from_text(row.user_name)? },
            body: row.body,
            headers: RequestHeaders {
                message_id: row.message_id.map(|id| String::from_utf8_lossy(&id).into_owned()),
                trace: Trace::from_texts(row.traceparent.as_deref(), row.tracestate.as_deref()),
            },
            fallback_request_id: row.fallback_request_id,
        };
        Ok((row.position, submit))
    })
}

pub async fn delete(database: &Database, position: i64) -> Result<(), DbErr> {
    let mut writes = database.writes();
    writes.delete::<backed_up_submit::Entity>(&[position]);
    database.commit(writes).await
}
