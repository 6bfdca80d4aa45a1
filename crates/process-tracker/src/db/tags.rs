//! The index by which jobs and arrays are found by their tags. An array has one row for each tag.

use std::{ops::RangeInclusive, sync::Arc};

use accelbus_protocol::{job::JobId, tags::Tags};
use accelbus_store::Writes;
use sea_orm::{
    ColumnTrait, EntityTrait, JoinType, Order, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
    sea_query::{Expr, ExprTrait, SelectStatement},
};

use super::tables::{job, tag};

/// The name under which a query of jobs joins the rows of its first tag.
const JOINED: &str = "first_tag";

pub fn write(writes: &mut Writes, tagged: &[(RangeInclusive<JobId>, Arc<Tags>)]) {
    let rows = tagged.iter().flat_map(|(ids, tags)| {
        tags.iter().map(|(name, value)| tag::Model {
            first_job: ids.start().get() as i64,
            name: name.clone(),
            value: value.clone(),
            last_job: ids.end().get() as i64,
        })
    });
    writes.insert(rows.collect());
}

/// Deletes the tags of these single jobs, and of the arrays whose ids `arrays` selects.
pub fn forget(writes: &mut Writes, jobs: &[i64], arrays: SelectStatement) {
    use tag::Column::{FirstJob, LastJob};
    let is_single = Expr::col(FirstJob).equals(LastJob);
    writes.add(
        tag::Entity::delete_many().filter(FirstJob.is_in(jobs.iter().copied())).filter(is_single),
    );
    writes.add(tag::Entity::delete_many().filter(FirstJob.in_subquery(arrays)));
}

/// The condition that the job or the array whose first id is `first_job` has this tag. An empty value is any.
pub fn has(first_job: Expr, (name, value): (&String, &String)) -> Expr {
    let rows = tag::Entity::find().select_only().column(tag::Column::Name);
    let rows = rows
        .filter(Expr::col((tag::Entity, tag::Column::FirstJob)).eq(first_job))
        .filter(tag::Column::Name.eq(name));
    let value = Some(value).filter(|value| !value.is_empty());
    Expr::exists(
        rows.apply_if(value, |rows, value| rows.filter(tag::Column::Value.eq(value))).into_query(),
    )
}

/// Narrows a query to the jobs that have all of these tags, and sorts it by id as far as they do. The search
/// starts from the index of the first tag, so it does not read a long history to find a few jobs.
pub fn narrow(mut query: Select<job::Entity>, tags: &Tags, order: Order) -> Select<job::Entity> {
    let mut tags = tags.iter();
    let Some((name, value)) = tags.next() else { return query };
    let joined = |column: tag::Column| Expr::col((JOINED, column));
    let is_tagged = Expr::col((job::Entity, job::Column::Id))
        .between(joined(tag::Column::FirstJob), joined(tag::Column::LastJob));
    QueryTrait::query(&mut query).join_as(JoinType::InnerJoin, tag::Entity, JOINED, is_tagged);
    query = query.filter(joined(tag::Column::Name).eq(name));
    if !value.is_empty() {
        query = query.filter(joined(tag::Column::Value).eq(value));
    }
    for other in tags {
        query = query.filter(has(joined(tag::Column::FirstJob), other));
    }
    query.order_by(joined(tag::Column::FirstJob), order)
}
