//! People who submit, change and cancel jobs, and repeat each request until it is answered.

use std::{cell::Cell, future::ready, rc::Rc, time::Duration};

use accelbus_bus::CALL_TIMEOUT;
use accelbus_mapper::deciding::{QUICK_EFFORT, explain};
use accelbus_process_tracker::deciding::{Input, Output, Submission, SubmitAnswer, Target};
use accelbus_protocol::{
    Caller, Error, Timestamp,
    api::{
        mapper::{Cause, Explanation},
        tracker::{JobChanges, RequeueRequest, SubmitRequest},
    },
    item::{Change, Item},
    job::{AttemptId, JobId},
    people::Project,
    policy::Policy,
    resources::Resources,
};
use accelbus_service::Runtime;
use uuid::Uuid;

use crate::{
    Promise,
    services::{inventory, mapper, tracker},
    truth,
    world::{Dice, Node, Process, World, note, seconds},
};

/// The project that has a budget, and the one that may have a quota.
pub const RENTERS: &str = "lab";
pub const RATIONED: &str = "class";
pub const ENDLESS: Duration = seconds(100_000);

/// A job or an array as its owner wants it, and how its command behaves.
pub struct Workload {
    pub caller: Caller,
    /// Without the ids of those that it comes after.
    pub request: SubmitRequest,
    /// Each with whether it must succeed.
    pub after: Vec<(Rc<Workload>, bool)>,
    pub lasts: Duration,
    pub fails: f64,
    /// Of its first job, once that is acknowledged.
    pub id: Cell<Option<JobId>>,
    /// It was submitted as held, and its owner has since asked for it to go on.
    pub is_released: Cell<bool>,
}

impl Workload {
    pub fn count(&self) -> u32 {
        self.request.array.as_ref().map_or(1, |indices| indices.count())
    }

    pub fn node_count(&self) -> usize {
        self.request.nodes.unwrap_or(1) as usize
    }

    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.id.get().into_iter().flat_map(|id| (0..self.count()).map(move |at| id.plus(at)))
    }

    /// Makes it an array of many short jobs, which get permits.
    fn into_fast_array(self, dice: &Dice) -> Self {
        let array = format!("1-{}{}", dice.number(15..=60), dice.pick(&["", "", "", "%2"]));
        let request = SubmitRequest {
            array: Some(array.parse().expect("it is a range")),
            nodes: None,
            head_only: false,
            queue_timeout_ms: None,
            rerun_when_lost: false,
            rent_after_ms: None,
            resources: Resources { gpu_count: Some(1), ..Default::default() },
            ..self.request
        };
        let (lasts, fails) = (dice.span(&[10, 450, 900]), dice.pick(&[0.0, 0.0, 0.1]));
        Self { request, after: Vec::new(), lasts, fails, ..self }
    }

    fn draw(world: &World, earlier: &[Rc<Self>]) -> Self {
        let dice = &world.dice;
        let rents = world.cloud.budget.is_some() && dice.chance(0.5);
        let project = if rents || dice.chance(0.5) { RENTERS } else { RATIONED };
        let user = dice.pick(&["ann", "bob"]).parse().expect("it is a name");
        let caller = Caller { project: project.parse().expect("it is a name"), user };
        let resources = draw_resources(dice);
        let (is_too_large, rerun_when_lost) = (resources.gpu_count == Some(3), dice.chance(0.35));
        let maybe = |chance, among: &[u64]| dice.chance(chance).then(|| dice.pick(among));
        let array = format!("1-{}{}", dice.number(2..=5), dice.pick(&["", "", "%1", "%2"]));
        let nodes = (!rents && dice.chance(0.3)).then(|| dice.pick(&[2, 2, 3]));
        let request = SubmitRequest {
            nodes,
            head_only: nodes.is_some() && dice.chance(0.2),
            stall_timeout_ms: maybe(0.15, &[1000, 10_000]),
            command: vec!["job".into(), earlier.len().to_string()],
            request_id: Some(earlier.len().to_string()),
            env: maybe(0.3, &[1, 2])
                .map(|it| ("TOKEN".into(), it.to_string()))
                .into_iter()
                .collect(),
            resources,
            priority: maybe(0.2, &[10, 200]).map(|priority| priority as u8),
            time_limit_ms: maybe(if rents { 1.0 } else { 0.3 }, &[2000, 15_000, 30_000]),
            queue_timeout_ms: match nodes {
                // There may be too few hosts, at least once one is removed.
                Some(_) => Some(dice.pick(&[50_000, 200_000])),
                None => maybe(if is_too_large { 1.0 } else { 0.1 }, &[3000, 50_000]),
            },
            grace_ms: Some(dice.pick(&[0, 1000, 5000])),
            lost_after_ms: maybe(0.8, &[3000, 20_000, 35_000, 50_000]),
            retries: dice.pick(&[0, 0, 1, 2]),
            r#continue: dice.pick(&[0, 0, 0, 1, 2]),
            held: dice.chance(0.1),
            rerun_when_lost,
            array: dice.chance(0.2).then(|| array.parse().expect("it is a range")),
            image: rents.then(|| "busybox".parse().expect("it is an image")),
            preemptible: dice.chance(0.25),
            rent_after_ms: rents.then(|| dice.pick(&[0, 0, 5000])),
            ..SubmitRequest::default()
        };
        let own = earlier.iter().filter(|other| other.caller.project == caller.project);
        let after = own.filter(|_| dice.chance(0.12)).map(|it| (it.clone(), dice.chance(0.6)));
        Self {
            after: after.collect(),
            lasts: if dice.chance(0.15) { ENDLESS } else { dice.span(&[10, 2000, 15_000, 50_000]) },
            fails: dice.pick(&[0.0, 0.0, 0.5, 1.0]),
            id: Cell::default(),
            is_released: Cell::default(),
            caller,
            request,
        }
    }
}

/// Three cards may fit none of the team's hosts.
fn draw_resources(dice: &Dice) -> Resources {
    let (gpu_count, gpu_fraction) = match dice.pick(&[0, 1, 1, 1, 1, 2, 2, 3, 4, 4, 4]) {
        4 => (None, Some(dice.pick(&[0.25, 0.5, 0.6]))),
        count => (Some(count), None),
    };
    Resources {
        gpu_count,
        gpu_fraction,
        cpu: dice.pick(&[None, None, Some(3.0)]),
        ..Default::default()
    }
}

pub fn start(world: &Rc<World>) {
    let (dice, user) = (&world.dice, Process::sturdy(world, &Node::new(world, "user")));
    let quota = dice.pick(&[None, Some(2)]);
    world.truth.quota.set(quota);
    let (name, policy) =
        (RATIONED.parse().expect("it is a name"), Policy { quota, ..Policy::default() });
    let created_at = Timestamp::UNIX_EPOCH;
    let project = Project { uuid: Uuid::nil(), name, description: None, policy, created_at };
    inventory::write(world, Change::Put(Item::Project(project)));

    let busy_ms = (world.weather.calm_from.as_millis() as u64).max(20_000);
    let mut at = Duration::ZERO;
    // Permits are granted only while one kind of job waits, so a run with fast arrays has few other jobs.
    let has_fast_arrays = dice.chance(0.25);
    for _ in 0..dice.number(if has_fast_arrays { 2..=4 } else { 3..=12 }) {
        let mut workload = Workload::draw(world, &world.truth.workloads.borrow());
        if has_fast_arrays && dice.chance(0.6) {
            workload = workload.into_fast_array(dice);
        }
        let workload = Rc::new(workload);
        world.truth.workloads.borrow_mut().push(workload.clone());
        at = if dice.chance(0.4) { at } else { dice.span(&[busy_ms / 10, busy_ms]) };
        let user = user.clone();
        world.truth.busy_users.update(|count| count + 1);
        user.clone().spawn(async move {
            user.sleep(at).await;
            let id = submit(&user, &workload).await;
            meddle(&user, &workload, id).await;
            user.world.truth.busy_users.update(|count| count - 1);
        });
    }
}

async fn insist<T: Clone + 'static>(
    user: &Process,
    what: &'static str,
    input: impl Fn() -> Input + Clone + 'static,
    read: fn(Output) -> Option<T>,
) -> Result<T, Error> {
    loop {
        match tracker::ask(user, what, CALL_TIMEOUT, input.clone(), read).await {
            Err(error) if error.is_transient() => user.sleep(seconds(1)).await,
            answer => return answer,
        }
    }
}

async fn submit(user: &Process, workload: &Rc<Workload>) -> JobId {
    let mut request = workload.request.clone();
    for (other, must_succeed) in &workload.after {
        while other.id.get().is_none() {
            user.sleep(seconds(1)).await;
        }
        if *must_succeed { &mut request.after } else { &mut request.after_any }
            .extend(other.id.get());
    }
    let submission = Submission::new(workload.caller.clone(), request.clone(), &[], Uuid::nil());
    let submission = submission.expect("the request is sound");
    let input = move || Input::Submit(submission.clone().into());
    let read = |output| {
        if let Output::Submit(SubmitAnswer::Accepted(it)) = output { Some(it.id) } else { None }
    };
    let id = insist(user, "a submit", input, read).await.expect("the submit is accepted");
    note!(user.world, "user has job {id}, which lasts {:.3?}: {}", workload.lasts, gist(&request));
    truth::on_acknowledged(&user.world, workload, id);
    id
}

async fn meddle(user: &Process, workload: &Workload, id: JobId) {
    let (dice, caller) = (&user.world.dice, workload.caller.clone());
    let (is_array, one) =
        (workload.request.array.is_some(), dice.pick(&workload.ids().collect::<Vec<_>>()));
    if dice.chance(0.2) {
        ask_why(user, one).await;
    }
    if workload.request.held {
        user.sleep(dice.span(&[20, 20_000])).await;
        workload.is_released.set(true);
        let target = if is_array { Target::Array(id) } else { Target::Job(id) };
        let (changes, caller) =
            (JobChanges { held: Some(false), ..Default::default() }, caller.clone());
        note!(user.world, "user releases {target:?}");
        let input = move || Input::Update { caller: caller.clone(), target, changes };
        // It is refused if the job has been skipped.
        let _ = insist(user, "a release", input, |_| Some(())).await;
    }
    if dice.chance(0.2) {
        user.sleep(dice.span(&[20, 3000, 20_000])).await;
        let attempt = dice.pick(&[1, 1, 2]);
        user.world.truth.requeued.borrow_mut().insert(AttemptId { job: one, attempt });
        let (request, caller) =
            (RequeueRequest { id: one, attempt: Some(attempt) }, caller.clone());
        note!(user.world, "user requeues {one}.{attempt}");
        let input = move || Input::Requeue { caller: caller.clone(), request };
        // It is refused if the job is complete, or is ending.
        let _ = insist(user, "a requeue", input, |_| Some(())).await;
    }
    if dice.chance(0.2) {
        user.sleep(dice.span(&[20, 20_000])).await;
        let target =
            if is_array && dice.chance(0.5) { Target::Array(id) } else { Target::Job(one) };
        let time_limit_ms = dice.pick(&[None, Some(Some(1000)), Some(Some(40_000))]);
        let (changes, caller) =
            (JobChanges { time_limit_ms, priority: Some(250), held: None }, caller.clone());
        note!(user.world, "user updates {target:?}: {changes:?}");
        let input = move || Input::Update { caller: caller.clone(), target, changes };
        // It is refused if the job is complete, or rented for and given more time.
        let _ = insist(user, "an update", input, |_| Some(())).await;
    }
    let is_endless = workload.lasts == ENDLESS && workload.request.time_limit_ms.is_none();
    if is_endless || dice.chance(if workload.count() > 5 { 0.4 } else { 0.15 }) {
        user.sleep(dice.span(&[20, 3000, 60_000])).await;
        let whole = is_array && (is_endless || dice.chance(0.5));
        cancel(user, caller, if whole { workload.ids().collect() } else { vec![one] }).await;
    }
}

/// One job, or all of an array.
pub async fn cancel(user: &Process, caller: Caller, ids: Vec<JobId>) {
    let (id, last) = (ids[0], ids[ids.len() - 1]);
    note!(user.world, "user cancels jobs {id} to {last}");
    user.world.truth.cancelled.borrow_mut().extend(ids);
    let input = move || match caller.clone() {
        caller if id == last => Input::Cancel { caller, id },
        caller => Input::CancelArray { caller, ids: id..=last },
    };
    insist(user, "a cancel", input, |_| Some(())).await.expect("a cancel is accepted");
}

async fn ask_why(user: &Process, id: JobId) {
    user.sleep(user.world.dice.span(&[3000])).await;
    let serve = move |mapper: Rc<mapper::Service>| {
        let view = mapper.whole_view().ok().filter(|view| view.queue_of(id).is_some());
        let paces = Default::default();
        ready(Ok(view.map(|view| explain(&view, &Caller::admin(), id, &paces, QUICK_EFFORT))))
    };
    let answer = user.request(user.world.services.mapper.get(), "a why", CALL_TIMEOUT, serve).await;
    // The first line of a wait says only what it is for.
    if let Ok(Some(Explanation { cause, reasons, .. })) = answer
        && reasons.len() < 2
        && cause != Cause::Fits
    {
        user.world.fail(Promise::CausesNamed, format!("of job {id}, `why` says only {reasons:?}"));
    }
}

/// For the trace.
fn gist(request: &SubmitRequest) -> serde_json::Value {
    let mut fields = serde_json::json!(request).as_object().cloned().unwrap_or_default();
    fields.retain(|name, value| !value.is_null() && !name.starts_with("keep") && name != "command");
    fields.into()
}
