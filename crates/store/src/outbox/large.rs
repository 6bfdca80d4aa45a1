//! Bounds the space that large events take.
//!
//! To delete them would leave gaps in the feed, and would let one user's long commands expire everyone's
//! cursors. So only the newest large events are kept whole, and the older ones are abridged.

use std::collections::VecDeque;

use sea_orm::{
    ColumnTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    sea_query::{Expr, ExprTrait},
};
use serde_json::Value;

use super::tables::event::{Column, Entity, Model};
use crate::{Database, from_json, to_json};

/// A database that has large events has an index with this very condition.
const IS_LARGE: &str = "length(body) > 8192";
/// The most that the large events which are still whole may take together.
const MOST_WHOLE_BYTES: i64 = 16 << 20;
const EVENTS_PER_COMMIT: usize = 20;

/// The large events of a feed that have been seen and not abridged.
#[derive(Default)]
pub struct LargeEvents {
    /// The sequence number and the size of each, the oldest first.
    whole: VecDeque<(i64, i64)>,
    last_seen: i64,
}

impl LargeEvents {
    /// Abridges the oldest until the others are within their bound. `abridge` shortens an event's record.
    pub async fn abridge_oldest(
        &mut self,
        database: &Database,
        abridge: fn(&mut Value),
    ) -> Result<(), DbErr> {
        let new =
            Entity::find().filter(Expr::cust(IS_LARGE)).filter(Column::Sequence.gt(self.last_seen));
        let new = new
            .select_only()
            .column(Column::Sequence)
            .expr(Expr::cust("length(body)").cast_as("BIGINT"));
        self.whole.extend(
            new.order_by_asc(Column::Sequence)
                .into_tuple::<(i64, i64)>()
                .all(database.reader())
                .await?,
        );
        self.last_seen = self.whole.back().map_or(self.last_seen, |(sequence, _)| *sequence);

        let mut excess = self.whole.iter().map(|(_, size)| size).sum::<i64>() - MOST_WHOLE_BYTES;
        while excess > 0 {
            let oldest: Vec<_> = self.whole.iter().take(EVENTS_PER_COMMIT).copied().collect();
            let rows = Entity::find()
                .filter(Column::Sequence.is_in(oldest.iter().map(|(sequence, _)| *sequence)));
            let mut writes = database.writes();
            for Model { sequence, body, .. } in rows.all(database.reader()).await? {
                let mut event: Value = from_json(&body)?;
                abridge(&mut event["data"]);
                event["abridged"] = true.into();
                let row = Entity::update_many().filter(Column::Sequence.eq(sequence));
                writes.add(row.col_expr(Column::Body, Expr::value(to_json(&event)?)));
            }
            database.commit(writes).await?;
            excess -= self.whole.drain(..oldest.len()).map(|(_, size)| size).sum::<i64>();
        }
        Ok(())
    }
}
