//! The GPU time of attempts that have ended. It outlasts their jobs.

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
use crate::usage::{Account, GpuTime};

/// The statements that add `time` to what is there.
pub fn additions(time: &GpuTime) -> Vec<impl QueryTrait + use<>> {
    let row = |(account, ms): (&Account, &u64)| Model {
        day: account.day.to_string(),
        project: account.project.to_string(),
        user_name: account.user.to_string(),
        model: account.model.clone(),
        gpu_ms: *ms as i64,
    };
    let all: Vec<ActiveModel> = time.0.iter().map(row).map(Model::into_active_model).collect();
    let sum = Expr::col((Entity, Column::GpuMs)).add(Expr::col(("excluded", Column::GpuMs)));
    let mut add =
        OnConflict::columns([Column::Day, Column::Project, Column::UserName, Column::Model]);
    add.value(Column::GpuMs, sum);
    let insert = |rows: &[ActiveModel]| Insert::many(rows.to_vec()).on_conflict(add.clone());
    all.chunks(ROWS_PER_STATEMENT).map(insert).collect()
}

pub async fn read(reader: &DatabaseConnection, request: &UsageRequest) -> Result<GpuTime, DbErr> {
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
        Ok((account, row.gpu_ms as u64))
    })?;
    Ok(GpuTime(accounts.into_iter().collect()))
}
