//! A deployment of Accelbus in one thread, on a pretend clock, under faults that a seed decides.
//!
//! The product's own code runs here: the commit loop, the feed follower, the tracker's state machine and
//! ticks, the mapper's and the renter's loops, and the agent's supervisor. Around it are models. `world`
//! has the clocks and the network, `services` the databases and the inventory, `host` the disks, keepers
//! and jobs' processes, and `cloud` the provider.
//!
//! `users` give them work while `faults` strike. `truth` knows what really runs and is billed, and checks
//! the promises at each step that changes it. Once the faults stop, all work must end.

mod cloud;
mod faults;
mod findings;
mod host;
mod services;
mod truth;
mod users;
mod world;

use std::{
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

pub use faults::Fault;
pub use findings::{Counts, Failure, Findings, Promise};
use world::World;

/// The same seed always gives the same findings.
pub fn run(seed: u64, with_trace: bool) -> Findings {
    let world = World::new(seed, with_trace);
    let played = catch_unwind(AssertUnwindSafe(|| {
        services::start(&world);
        users::start(&world);
        faults::start(&world);
        truth::await_the_end(&world);
        world.play();
    }));
    if let Err(panic) = played {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        world.fail(Promise::NoPanic, text.or(panic.downcast_ref().copied()).unwrap_or_default());
    }
    world.end()
}

/// Runs the seeds on all cores, and stops after the first that fails, which it gives too.
pub fn sweep(seeds: RangeInclusive<u64>) -> (Counts, Option<(u64, Failure)>) {
    let (seeds, has_failed) = (Mutex::new(seeds), AtomicBool::new(false));
    let next = || seeds.lock().ok()?.next().filter(|_| !has_failed.load(Relaxed));
    let work = || {
        let mut sum = Counts::default();
        while let Some(seed) = next() {
            let Findings { counts, failure, .. } = run(seed, false);
            sum.add(counts);
            if let Some(failure) = failure {
                has_failed.store(true, Relaxed);
                return (sum, Some((seed, failure)));
            }
        }
        (sum, None)
    };
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let (mut sum, mut failures) = (Counts::default(), Vec::new());
        for worker in workers {
            let (counts, failure) = worker.join().expect("`run` catches panics");
            sum.add(counts);
            failures.extend(failure);
        }
        (sum, failures.into_iter().min_by_key(|(seed, _)| *seed))
    })
}
