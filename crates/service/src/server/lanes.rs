//! Keeps one caller's flood of requests from delaying other callers. No I/O.
//!
//! Each caller has a lane for each operation. Only a few requests of a lane are worked on at a time, so
//! another caller waits behind those few at most. The rest queue in the lane, and once it is full they are
//! answered `busy`. A service that is full still takes a request from a caller who has few open.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
};

use accelbus_protocol::{
    Caller, Error, ErrorCode, Operation,
    limits::*,
    operation::{Class, Route},
};
use async_nats::Subject;

/// The limits of each lane of one operation.
#[derive(Clone, Copy)]
pub struct LaneLimits {
    /// How many of one caller's requests are worked on at a time.
    turns: usize,
    most_open: usize,
    /// How many times each byte of a body counts towards [`OpenBytes`].
    weight: usize,
}

impl LaneLimits {
    pub fn of<O: Operation>() -> Self {
        let free = Self { turns: usize::MAX, most_open: OPEN_REQUESTS_PER_USER, weight: 1 };
        match O::CLASS {
            _ if !O::Route::TAKES_TURNS => free,
            Class::Ordinary => Self { turns: REQUESTS_AT_ONCE, ..free },
            Class::Write => Self { turns: WRITES_AT_ONCE, ..free },
            Class::Wait => free,
            Class::BulkWait => Self { weight: WAIT_MANY_WEIGHT, ..free },
            Class::FeedRead => Self { most_open: OPEN_FEED_READS_PER_USER, ..free },
        }
    }

    /// The weight of a message of `length` bytes, of which `body` are its body.
    pub fn weight(self, length: usize, body: usize) -> usize {
        Some(length + body * (self.weight - 1)).filter(|&it| it > SMALL_REQUEST_BYTES).unwrap_or(0)
    }
}

struct Lane<R> {
    /// How many requests are open, including the queued ones.
    open: usize,
    queued: VecDeque<R>,
}

/// The lanes of one operation. They are keyed by subject, which names the caller.
pub struct Lanes<R> {
    operation: &'static str,
    pub limits: LaneLimits,
    lanes: BTreeMap<Subject, Lane<R>>,
    open: usize,
}

/// When a request that has entered a lane is worked on.
pub enum Admitted<'a, R> {
    Now,
    /// The caller pushes the request onto this queue, and [`Lanes::leave`] gives it back in its turn.
    Later(&'a mut VecDeque<R>),
}

impl<R> Lanes<R> {
    pub fn new(operation: &'static str, limits: LaneLimits) -> Self {
        Self { operation, limits, lanes: BTreeMap::new(), open: 0 }
    }

    pub fn enter(&mut self, subject: &Subject) -> Result<Admitted<'_, R>, Error> {
        let (operation, LaneLimits { turns, most_open, .. }) = (self.operation, self.limits);
        let lane = self.lanes.entry(subject.clone());
        let lane = lane.or_insert_with(|| Lane { open: 0, queued: VecDeque::new() });
        if lane.open >= most_open {
            return Err(busy(format!(
                "you have {most_open} `{operation}` requests open, which is the limit"
            )));
        }
        if self.open >= OPEN_REQUESTS && lane.open >= FEW_OPEN_REQUESTS {
            return Err(busy(format!(
                "over {OPEN_REQUESTS} `{operation}` requests are open, so each user's limit is {FEW_OPEN_REQUESTS}"
            )));
        }
        (self.open, lane.open) = (self.open + 1, lane.open + 1);
        Ok(if lane.open <= turns { Admitted::Now } else { Admitted::Later(&mut lane.queued) })
    }

    /// Notes that a request has been answered, and returns the queued one whose turn it is now.
    pub fn leave(&mut self, subject: &Subject) -> Option<R> {
        let lane = self.lanes.get_mut(subject)?;
        (self.open, lane.open) = (self.open - 1, lane.open - 1);
        let next = lane.queued.pop_front();
        if lane.open == 0 {
            self.lanes.remove(subject);
        }
        next
    }
}

/// The bytes of the users' open requests, through all operations of a service. A small request weighs
/// nothing, so whoever is at the limit can still cancel what they wait for.
#[derive(Default)]
pub struct OpenBytes(Mutex<HashMap<Caller, usize>>);

impl OpenBytes {
    fn lock(&self) -> MutexGuard<'_, HashMap<Caller, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, caller: Option<&Caller>, weight: usize) -> Result<(), Error> {
        let Some(caller) = caller.filter(|_| weight > 0) else { return Ok(()) };
        let mut all = self.lock();
        let (own, total) = (all.get(caller).copied().unwrap_or(0), all.values().sum::<usize>());
        if own + weight > OPEN_BYTES_PER_USER {
            return Err(busy(format!(
                "your open requests would take {} bytes, and the limit is {OPEN_BYTES_PER_USER}",
                own + weight
            )));
        }
        if total + weight > OPEN_BYTES && own > 0 {
            return Err(busy(format!(
                "all users' open requests would take {} bytes, and the limit is {OPEN_BYTES}",
                total + weight
            )));
        }
        all.insert(caller.clone(), own + weight);
        Ok(())
    }

    pub fn remove(&self, caller: Option<&Caller>, weight: usize) {
        let Some(caller) = caller.filter(|_| weight > 0) else { return };
        let mut all = self.lock();
        match all.get_mut(caller) {
            Some(own) if *own > weight => *own -= weight,
            _ => _ = all.remove(caller),
        }
    }
}

fn busy(cause: String) -> Error {
    Error::new(ErrorCode::Busy, format!("{cause}; let some finish"))
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::api::tracker::Wait;

    use super::*;

    #[test]
    fn a_full_service_takes_a_few_requests_from_each_user_and_has_room_again_later() {
        let mut lanes = Lanes::<()>::new(Wait::NAME, LaneLimits::of::<Wait>());
        let mut taken = |user: &'static str| {
            let subject = Subject::from_static(user);
            std::iter::repeat_with(|| lanes.enter(&subject).is_ok()).take_while(|is| *is).count()
        };
        assert_eq!(["ann", "bob", "cat"].map(&mut taken), [50_000, 50_000, 100]);

        for _ in 0..50_000 {
            lanes.leave(&Subject::from_static("ann"));
        }
        assert!(lanes.enter(&Subject::from_static("cat")).is_ok());
        assert_eq!(lanes.lanes.len(), 2);
    }

    #[test]
    fn a_service_that_is_full_of_bodies_takes_one_from_each_user() {
        let open_bytes = OpenBytes::default();
        let user = |name: &str| Caller { user: name.parse().unwrap(), ..Caller::admin() };
        let taken = |name| {
            let add = || open_bytes.add(Some(&user(name)), 1 << 20).is_ok();
            std::iter::repeat_with(add).take_while(|is| *is).count()
        };
        assert_eq!(["a", "b", "c", "d", "e", "f"].map(taken), [64, 64, 64, 64, 1, 1]);

        open_bytes.remove(Some(&user("a")), 64 << 20);
        assert_eq!(taken("e"), 62);
    }
}
