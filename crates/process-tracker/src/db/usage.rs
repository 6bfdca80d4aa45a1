//! The usage of attempts that have ended. It outlasts their jobs.

use accelbus_protocol::api::tracker::UsageRequest;
use accelbus_store::{ROWS_PER_STATEMENT, from_text};
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, Insert, IntoActiveModel, QueryFilter,
    QueryTrait,
    sea_query::{Expr, ExprTrait, OnConflict},
};

use super::{
    rows,
    tables::usage::{ActiveModel, Column, Entity, Model},
};
use crate::usage::{Account, Times, UsageTotals};

/// The statements that add `time` to what is there.
pub fn additions(time: &UsageTotals) -> Vec<impl QueryTrait + use<>> {
    let row = |(account, times): (&Account, &Times)| Model {
        day: account.day.to_string(),
        project: account.project.to_string(),
        user_name: account.user.to_string(),
        model: account.model.clone(),
        gpu_ms: times.gpu as i64,
        measured_gpu_ms: times.measured_gpu as i64,
        used_gpu_ms: times.used_gpu as i64,
        core_ms: times.core as i64,
        used_core_ms: times.used_core as i64,
        waiting_ms: times.waiting as i64,
    };
    let all: Vec<ActiveModel> = time.0.iter().map(row).map(Model::into_active_model).collect();
    let mut add =
        OnConflict::columns([Column::Day, Column::Project, Column::UserName, Column::Model]);
    for column in [
        Column::GpuMs,
        Column::MeasuredGpuMs,
        Column::UsedGpuMs,
        Column::CoreMs,
        Column::UsedCoreMs,
        Column::WaitingMs,
    ] {
        add.value(column, Expr::col((Entity, column)).add(Expr::col(("excluded", column))));
    }
    let insert = |rows: &[ActiveModel]| Insert::many(rows.to_vec()).on_conflict(add.clone());
    all.chunks(ROWS_PER_STATEMENT).map(insert).collect()
}

pub async fn read(
    reader: &DatabaseConnection,
    request: &UsageRequest,
) -> Result<UsageTotals, DbErr> {
    let query = Entity::find()
        .apply_if(request.from, |query, day| query.filter(Column::Day.gte(day.to_string())))
        .apply_if(request.to, |query, day| query.filter(Column::Day.lte(day.to_string())));
    let accounts = rows(query.all(reader).await?, |row| {
        let account = Account {
            day: from_text(row.day)?,
            project: from_text(row.project)?,
            user: from_text(row.user_name)?,
            model: row.model,
        };
        let times = Times {
            gpu: row.gpu_ms as u64,
            measured_gpu: row.measured_gpu_ms as u64,
            used_gpu: row.used_gpu_ms as u64,
            core: row.core_ms as u64,
            used_core: row.used_core_ms as u64,
            waiting: row.waiting_ms as u64,
        };
        Ok((account, times))
    })?;
    Ok(UsageTotals(accounts.into_iter().collect()))
}
