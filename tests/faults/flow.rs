//! The jobs that flow through the rig, and the readers of their completions.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    time::Duration,
};

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{sync::RwLock, time::sleep};

use super::{
    dice::Dice,
    evidence::{Asked, Completion, Line, Start},
    kind::Kind,
    rig::Rig,
};
use crate::lab::{Client, eventually, until};

/// No more are submitted while this many are unfinished.
const MOST_OPEN: usize = 60;
/// Between two submits of one submitter, while the flow has its quota.
const TRICKLE: Duration = Duration::from_millis(600);
/// The live subscriber also gets what is published here.
pub const BALLAST: &str = "ballast";

#[derive(Default)]
pub struct Flow {
    /// Until this many were submitted, jobs flow as fast as they can.
    pub quota: Cell<usize>,
    pub is_over: Cell<bool>,
    /// Read while a submit is under way.
    pub submitting: RwLock<()>,
    pub open: RefCell<BTreeSet<u64>>,
    /// For a job that comes after another.
    pub previous: Cell<Option<u64>>,
    newest_success: Cell<u64>,
    record_read: Cell<u64>,
    /// Where the follower stands in the feed.
    pub cursor: RefCell<Value>,
    pub live: RefCell<Vec<Completion>>,
}

impl Rig {
    /// `adjust` may add to the request.
    pub async fn submit(&self, kind: Kind, adjust: impl FnOnce(&mut Value)) -> u64 {
        let _submitting = self.flow.submitting.read().await;
        let mut request = kind.request();
        request["cwd"] = json!(self.lab.path("ground"));
        request["request_id"] = json!(uuid::Uuid::new_v4());
        adjust(&mut request);
        let sent = self.now();
        let reply = self.call("tracker.submit", request).await;
        let [first, count] = ["id", "count"].map(|field| reply[field].as_u64().unwrap());
        let mut evidence = self.evidence.borrow_mut();
        for id in first..first + count {
            let asked = Asked { kind, at: sent..=self.now(), restored: None };
            assert!(evidence.asked.insert(id, asked).is_none(), "two jobs got the id {id}");
            if !evidence.completed_at.contains_key(&id) {
                self.flow.open.borrow_mut().insert(id);
            }
        }
        self.flow.previous.set(Some(first));
        first
    }

    pub async fn submit_to(&self, host: usize, kind: Kind, adjust: impl FnOnce(&mut Value)) -> u64 {
        self.submit(kind, |request| {
            request["resources"]["hosts"] = json!([self.hosts[host].name]);
            request["priority"] = json!(255);
            adjust(request)
        })
        .await
    }

    pub async fn submit_until_it_is_over(&self, dice: Dice) {
        let flow = &self.flow;
        while !flow.is_over.get() {
            if self.evidence.borrow().asked.len() >= flow.quota.get() {
                sleep(TRICKLE).await;
            }
            if flow.open.borrow().len() >= MOST_OPEN {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            let kind = match Kind::draw(&dice) {
                Kind::Contained if self.image.is_none() => Kind::Quick,
                kind => kind,
            };
            let id = self.submit(kind, |request| self.complete_request(kind, request)).await;
            if kind == Kind::Cancelled {
                sleep(dice.millis(0..300)).await;
                self.cancel(id).await;
            }
        }
    }

    fn complete_request(&self, kind: Kind, request: &mut Value) {
        match kind {
            Kind::Dependent => request["after_any"] = json!(self.flow.previous.get().as_slice()),
            Kind::Contained => self.contain(request),
            _ => {}
        }
    }

    /// Has it run in a container, if there are any.
    pub fn contain(&self, request: &mut Value) {
        if let Some(image) = &self.image {
            request["mounts"] = json!([format!("{}:/ground", self.lab.path("ground").display())]);
            (request["image"], request["cwd"]) = (json!(image.0), json!("/ground"));
        }
    }

    /// A restore may have forgotten it.
    pub async fn cancel(&self, id: u64) {
        if let Err(error) = self.ask("tracker.cancel", json!({"id": id})).await {
            assert_eq!(error["code"], "not_found", "{error}");
        }
    }

    /// Follows the reliable feed for ever. As an admin would, it ends what a lost job has left.
    pub async fn follow(&self) {
        loop {
            let after = self.flow.cursor.borrow().clone();
            let request = json!({"after": after, "types": ["job.completed"], "timeout_ms": 500});
            let mut page = self.ask("tracker.events", request).await.unwrap_or_else(|error| {
                assert_eq!(error["code"], "cursor_expired", "{error}");
                json!({"events": [], "next": null})
            });
            let events: Vec<Completion> = serde_json::from_value(page["events"].take()).unwrap();
            let lost: Vec<_> = events.into_iter().filter_map(|it| self.on_completion(it)).collect();
            self.flow.cursor.replace(page["next"].take());
            for id in lost {
                self.cancel(id).await;
            }
            sleep(Duration::from_millis(30)).await;
        }
    }

    /// Gives the id of a lost job, unless a fault is watching that.
    fn on_completion(&self, event: Completion) -> Option<u64> {
        let (id, now, mut evidence) = (event.job.id, self.now(), self.evidence.borrow_mut());
        let is_watched = evidence.asked.get(&id).is_some_and(|it| it.kind == Kind::Witness);
        let lost = (event.job.outcome == "lost" && !is_watched).then_some(id);
        if event.job.outcome == "succeeded" {
            self.flow.newest_success.set(self.flow.newest_success.get().max(id));
        }
        if self.has_a_process(id) {
            evidence.outlived.insert(id);
        }
        evidence.completed_at.entry(id).or_insert(now);
        evidence.completions.push(event);
        self.flow.open.borrow_mut().remove(&id);
        lost
    }

    /// Takes the live completions for ever.
    pub async fn listen(&self, client: &Client) {
        let subject = "accelbus.v1.event.*.job.*.completed";
        let mut events = client.nats.subscribe(subject).await.unwrap();
        let _ballast = client.nats.subscribe(BALLAST).await.unwrap();
        while let Some(event) = events.next().await {
            self.flow.live.borrow_mut().push(serde_json::from_slice(&event.payload).unwrap());
        }
    }

    /// Whether any process holds the job's lock, on whichever host or in whichever container.
    pub fn has_a_process(&self, id: u64) -> bool {
        ["", ".1"].iter().any(|node| {
            let lock = File::open(self.lab.path(&format!("ground/locks/{id}{node}")));
            // The close would not free it while another thread's child shares the descriptor.
            lock.is_ok_and(|lock| lock.try_lock_shared().map(|()| lock.unlock()).is_err())
        })
    }

    /// Takes in the lines that jobs have written since the last time.
    pub fn read_the_record(&self) {
        let mut record = BufReader::new(File::open(self.lab.path("ground/record")).unwrap());
        let (read, mut line) = (&self.flow.record_read, String::new());
        record.seek(SeekFrom::Start(read.get())).unwrap();
        while record.read_line(&mut line).unwrap() > 0 && line.ends_with('\n') {
            read.set(read.get() + line.len() as u64);
            self.evidence.borrow_mut().record.push(Line::parse(line.trim_end()));
            line.clear();
        }
    }

    /// What it wrote each time that it started.
    pub fn starts(&self, id: u64) -> Vec<Start> {
        self.read_the_record();
        let record = &self.evidence.borrow().record;
        record.iter().filter(|line| line.job == id).filter_map(Line::start).cloned().collect()
    }

    /// Waits for its first start, or for a later one.
    pub async fn has_started(&self, id: u64, earlier: usize) -> Start {
        let what = format!("job {id} has started after {earlier} earlier runs");
        eventually(&what, async || {
            sleep(Duration::from_millis(50)).await;
            self.starts(id).into_iter().nth(earlier)
        })
        .await
    }

    /// Ends a witness.
    pub fn dismiss(&self, id: u64) {
        self.lab.write(&format!("ground/locks/{id}.go"), "");
    }

    pub fn is_complete(&self, id: u64) -> bool {
        self.evidence.borrow().completed_at.contains_key(&id)
    }

    pub async fn completion(&self, id: u64) -> Completion {
        until(&format!("job {id} is complete"), async || self.is_complete(id)).await;
        self.evidence.borrow().completions.iter().rfind(|it| it.job.id == id).unwrap().clone()
    }

    /// Waits until a job that is yet to be submitted has succeeded.
    pub async fn flows(&self) {
        let newest = self.evidence.borrow().asked.last_key_value().map_or(0, |(id, _)| *id);
        until("jobs flow", async || self.flow.newest_success.get() > newest).await
    }

    /// Runs a job on that many of the host's cards.
    pub async fn serves(&self, host: usize, cards: u32) {
        let id =
            self.submit_to(host, Kind::Quick, |it| it["resources"]["gpu"] = json!(cards)).await;
        let job = self.completion(id).await.job;
        assert_eq!(job.outcome, "succeeded", "{job:?}");
    }
}
