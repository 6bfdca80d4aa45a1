//! What is noted of a job's two streams together: their order, and their end for the diagnosis.

use std::{cell::RefCell, rc::Rc};

use accelbus_diagnosis::LogEnd;
use accelbus_protocol::{diagnosis::LogClue, job::Stream};
use tokio::time::Instant;

use super::wire::Launch;
use crate::logs::OrderWriter;

/// The two streams of one attempt share it.
pub struct Transcript {
    start: Instant,
    order: RefCell<Option<OrderWriter>>,
    end: RefCell<LogEnd>,
}

impl Transcript {
    pub fn start(launch: &Launch) -> Rc<Self> {
        let offsets = [launch.stdout.offset, launch.stderr.offset];
        let order = launch.log_order.clone().map(|file| OrderWriter::new(file, offsets));
        Rc::new(Self { start: Instant::now(), order: order.into(), end: RefCell::default() })
    }

    /// Notes any bytes that are about to go into a log.
    pub fn note_order(&self, stream: Stream, length: usize) {
        if let Some(order) = self.order.borrow_mut().as_mut() {
            order.note(stream, length);
        }
    }

    /// Notes what the job itself has printed. Accelbus's own lines say nothing of its failure.
    pub fn note_output(&self, stream: Stream, data: &[u8]) {
        self.end.borrow_mut().push(stream, self.start.elapsed(), data);
    }

    /// For a command that ended at this time.
    pub fn diagnose(&self, ended_at: Instant) -> Option<LogClue> {
        self.end.borrow().diagnose(ended_at - self.start)
    }
}
