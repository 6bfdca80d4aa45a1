//! The parts of imports that are too large for one message, until their last has come.

use std::collections::VecDeque;

use accelbus_protocol::{Error, ErrorCode, limits::ROWS_PER_IMPORT, people::Owner};
use uuid::Uuid;

use crate::state::Row;

/// Past this many, the one that was added to longest ago counts as given up.
const MOST_OPEN: usize = 4;

/// The open imports, by their caller and their id.
#[derive(Default)]
pub struct Batches(VecDeque<((Owner, Uuid), Vec<Row>)>);

impl Batches {
    /// Gives all the rows, unless `more` follow. A part may be repeated.
    pub fn add(
        &mut self,
        batch: (Owner, Uuid),
        offset: usize,
        part: Vec<Row>,
        more: bool,
    ) -> Result<Option<Vec<Row>>, Error> {
        let open = self.0.iter().position(|(open, _)| *open == batch);
        let mut rows = open.and_then(|at| self.0.remove(at)).map_or(Vec::new(), |(_, rows)| rows);
        if offset > rows.len() {
            let complaint =
                "follows rows that the inventory does not hold; import again from the start";
            return Err(Error::field("offset", complaint));
        }
        rows.truncate(offset);
        rows.extend(part);
        if rows.len() > ROWS_PER_IMPORT {
            let message = format!("one import takes at most {ROWS_PER_IMPORT} rows");
            return Err(Error::new(ErrorCode::TooLarge, message).at("rows"));
        }
        if !more {
            return Ok(Some(rows));
        }
        self.0.truncate(MOST_OPEN - 1);
        self.0.push_front((batch, rows));
        Ok(None)
    }
}
