//! Faults of the broker, and outages of any part. None of them may cost a job anything.

use std::{cell::Cell, fs, time::Duration};

use futures_util::future::join_all;
use rustix::fs::FallocateFlags;
use serde_json::json;
use tokio::time::sleep;

use super::{
    flow::BALLAST,
    kind::Kind,
    part::{Part, resume},
    rig::{Database, Rig},
};
use crate::lab::{Client, psql, until};

const MOMENT: Duration = Duration::from_millis(200);

impl Rig {
    /// Ends the parts in the given way, and starts them again.
    pub async fn take_down(
        &self,
        parts: &[Part],
        length: Duration,
        end: impl AsyncFn(&Self, Part),
    ) {
        let down = async {
            join_all(parts.iter().map(|&part| end(self, part))).await;
        };
        self.outage(parts, length, down, async |()| self.start_all(parts).await).await
    }

    pub async fn hold_up(&self, parts: &[Part], length: Duration) {
        let down = async { parts.iter().flat_map(|&part| self.pause(part)).collect::<Vec<_>>() };
        self.outage(parts, length, down, async |pids| resume(&pids)).await
    }

    /// Meanwhile the broker's parts answer nothing. On each host among them one job ends, of which nobody
    /// hears until it is over, and one with a lease goes on.
    pub async fn outage<T>(
        &self,
        parts: &[Part],
        length: Duration,
        down: impl Future<Output = T>,
        up: impl AsyncFnOnce(T),
    ) {
        let (mut witnesses, mut others) = (Vec::new(), Vec::new());
        for &part in parts {
            let Part::Agent(host) = part else {
                others.push(part);
                continue;
            };
            let ending = self.submit_to(host, Kind::Witness, |_| {}).await;
            witnesses.push([ending, self.submit_to(host, Kind::LeasedWitness, |_| {}).await]);
        }
        join_all(witnesses.iter().flatten().map(|&id| self.has_started(id, 0))).await;

        let taken = down.await;
        let asked = join_all(others.iter().map(|&part| self.answers(part, MOMENT)));
        witnesses.iter().for_each(|[ending, _]| self.dismiss(*ending));
        let (answered, ()) = tokio::join!(asked, sleep(length));
        assert!(!answered.contains(&true), "{others:?} answered {answered:?} while down");
        for &[ending, _] in &witnesses {
            until("the witness has ended", async || !self.has_a_process(ending)).await;
            assert!(!self.is_complete(ending), "its host still reports job {ending}");
        }
        up(taken).await;

        for part in others {
            until(&format!("{part:?} answers"), async || self.answers(part, 10 * MOMENT).await)
                .await;
        }
        for [ending, lasting] in witnesses {
            self.completion(ending).await;
            self.dismiss(lasting);
            self.completion(lasting).await;
            assert_eq!(self.starts(lasting).len(), 1, "job {lasting} was disturbed");
        }
    }

    /// From under the running server, or while that is dead.
    pub async fn delete_jetstream(&self, while_it_runs: bool) {
        let folder = self.lab.path("jetstream");
        let holds_events = async || {
            let streams = async_nats::jetstream::new(self.connect_a_subscriber().await.nats);
            let stream = streams.get_stream("ACCELBUS_EVENTS").await;
            stream.is_ok_and(|stream| stream.cached_info().state.messages > 0)
        };
        until("JetStream holds events", &holds_events).await;
        if while_it_runs {
            until("the folder is gone", async || fs::remove_dir_all(&folder).is_ok()).await;
            self.flows().await;
        }
        self.kill(Part::Nats).await;
        let _ = fs::remove_dir_all(&folder);
        assert!(!folder.exists());
        self.start(Part::Nats).await;
        until("JetStream holds events again", &holds_events).await;
    }

    /// `accelbus events` is paused, and a subscriber to the live events reads nothing until the server
    /// has thrown it out.
    pub async fn stall_subscribers(&self) {
        let wire = &self.subscribers_wire;
        let has_heard_of = |id| self.flow.live.borrow().iter().rev().any(|it| it.job.id == id);
        let hears = async || {
            let heard = self.flow.live.borrow().len();
            until("the subscriber hears", async || self.flow.live.borrow().len() > heard).await;
        };
        hears().await;
        assert!(wire.is_served());
        let paused = self.pause(Part::Subscriber);
        wire.set_cut(true);

        let ballast = self.lab.admin().await.nats;
        until("the server drops the subscriber", async || {
            // It would take hours of events to fill the buffers on the way.
            ballast.publish(BALLAST, vec![0; 1_000_000].into()).await.unwrap();
            !wire.is_served()
        })
        .await;
        let missed = self.submit(Kind::Quick, |request| request["priority"] = json!(255)).await;
        let missed = self.completion(missed).await;

        wire.set_cut(false);
        resume(&paused);
        self.says(Part::Subscriber, &missed.id, 0).await;
        hears().await;
        assert!(!has_heard_of(missed.job.id));
    }

    pub async fn connect_a_subscriber(&self) -> Client {
        let credentials = self.lab.path("state/admin.creds");
        Client::connect(&self.subscribers_wire.url, &credentials, "admin", "admin").await
    }

    pub async fn fill_trackers_disk(&self, length: Duration) {
        let (disk, complaint) = match self.database.get() {
            Database::Sqlite => (&self.sqlite_disk, "disk is full"),
            Database::Postgres => {
                // Or new events would fill the room of those that a restore has deleted.
                psql(&self.postgres_url().await, "VACUUM FULL tracker.event");
                (&self.postgres_disk, "No space left")
            }
        };
        let before = self.times_said(Part::Tracker, complaint);
        let is_over = Cell::new(false);
        let fill = async {
            until("the tracker cannot commit", async || {
                self.take_trackers_reserve();
                disk.fill(false);
                sleep(MOMENT).await;
                self.times_said(Part::Tracker, complaint) > before
            })
            .await;
            sleep(length).await;
            disk.make_room();
            is_over.set(true);
        };
        // The flow's jobs wait once the disk is seen to be full, so these use up SQLite's free pages.
        let write = async {
            while self.database.get() == Database::Sqlite && !is_over.get() {
                let filler = uuid::Uuid::new_v4().to_string().repeat(3000);
                self.submit(Kind::Quick, |it| it["env"] = json!({"A": filler, "B": filler})).await;
                sleep(MOMENT / 4).await;
            }
        };
        tokio::join!(fill, write);
    }

    /// Frees the ballast, and all but a little of the space beyond the end of the log. Otherwise the
    /// tracker would go on recording for minutes.
    fn take_trackers_reserve(&self) {
        let _ = fs::remove_file(self.lab.path("state/tracker/tracker.db.reserve"));
        if let Ok(log) =
            fs::File::options().write(true).open(self.lab.path("state/tracker/tracker.db-wal"))
        {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(&log, hole, log.metadata().unwrap().len() + (512 << 10), 1 << 30)
                .unwrap();
        }
    }

    /// With its agent dead, a log comes from the tracker's database.
    pub async fn log_nul_bytes(&self, host: usize) {
        let id = self.submit_to(host, Kind::Noisy, |_| {}).await;
        self.completion(id).await;
        self.kill(Part::Agent(host)).await;
        for (stream, expected) in [("stdout", "YQBi/wo="), ("stderr", "AA==")] {
            let request = json!({"id": id, "stream": stream});
            assert_eq!(self.call("tracker.logs", request).await["data"], expected);
        }
        self.start(Part::Agent(host)).await;
    }
}
