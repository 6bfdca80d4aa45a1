//! Drives the flow and the faults through a rig, gathers the evidence, and has it checked.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use serde_json::json;

use super::{
    check::check,
    dice::Dice,
    evidence::{Asked, Copy, Evidence, Line, Restored},
    fault::Fault,
    part::{AGENTS, Part},
    rig::Rig,
};
use crate::lab::until;

const SUBMITTERS: usize = 3;
const MOST_AT_ONCE: usize = 4;

pub struct Plan {
    pub seed: u64,
    /// The least, which are spread over the faults. More flow for as long as those last.
    pub jobs: usize,
    /// Each is over before the next begins. Within one, a fault strikes as soon as those under way allow.
    pub rounds: Vec<Vec<Fault>>,
}

/// Panics at any breach.
pub async fn run(rig: Rig, plan: Plan) {
    let (dice, subscriber) = (Dice::new(plan.seed), rig.connect_a_subscriber().await);
    let submitters = [(); SUBMITTERS].map(|()| rig.submit_until_it_is_over(dice.split()));
    let work = async {
        tokio::join!(join_all(submitters), strike_all(&rig, &plan, &dice));
        drain(&rig).await;
        rig.download_results().await;
        gather_leftovers(&rig).await;
    };
    let beside =
        async { tokio::join!(rig.follow(), rig.listen(&subscriber), rig.mind_the_parts()) };
    tokio::select! {
        () = work => {}
        _ = beside => {}
    }
    gather_copies(&rig).await;

    let (evidence, faults) = (rig.evidence.take(), plan.rounds.concat());
    println!("{}", tally(&evidence, &faults, rig.now()));
    let breaches = check(&evidence);
    assert!(
        breaches.is_empty(),
        "{} breaches: {:#?}",
        breaches.len(),
        &breaches[..breaches.len().min(20)]
    );
}

async fn strike_all(rig: &Rig, plan: &Plan, dice: &Dice) {
    let (total, mut begun) = (plan.rounds.iter().map(Vec::len).sum::<usize>(), 0);
    let has_its_quota = async || rig.evidence.borrow().asked.len() >= rig.flow.quota.get();
    rig.flows().await;
    for round in &plan.rounds {
        let mut waiting: Vec<_> = round.iter().map(|&fault| (fault, dice.split())).collect();
        let (under_way, mut strikes) = (RefCell::new(Vec::new()), FuturesUnordered::new());
        loop {
            let is_free = |(fault, _): &(Fault, _)| {
                let others = under_way.borrow();
                others.len() < MOST_AT_ONCE && others.iter().all(|&other| fault.goes_with(other))
            };
            while let Some(place) = waiting.iter().position(is_free) {
                let (fault, dice) = waiting.remove(place);
                under_way.borrow_mut().push(fault);
                begun += 1;
                // A little ahead, so that the flow is at its full rate when the fault strikes.
                let due = plan.jobs * (begun - 1) / total;
                rig.flow.quota.set(plan.jobs.min(due + plan.jobs / 20));
                strikes.push(async move {
                    until("the flow has caught up", async || {
                        rig.evidence.borrow().asked.len() >= due
                    })
                    .await;
                    println!("{:7.1?} {fault:?}", rig.now());
                    fault.strike(rig, dice).await;
                    println!("{:7.1?} {fault:?} is over", rig.now());
                    fault
                });
            }
            let Some(over) = strikes.next().await else { break };
            under_way.borrow_mut().retain(|&fault| fault != over);
        }
    }
    // Those that a restore has forgotten do not count.
    let is_forgotten = |asked: &&Asked| asked.restored == Some(Restored::Forgotten);
    rig.flow
        .quota
        .set(plan.jobs + rig.evidence.borrow().asked.values().filter(is_forgotten).count());
    until("all jobs are submitted", has_its_quota).await;
    rig.flow.is_over.set(true);
}

/// Whatever does not complete by the deadline is left to the checker.
async fn drain(rig: &Rig) {
    let deadline = rig.now() + crate::lab::DEADLINE / 2;
    while !rig.flow.open.borrow().is_empty() && rig.now() < deadline {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let unfinished = rig.call("tracker.list", json!({"unfinished": true, "limit": 5})).await;
    assert_eq!(unfinished["jobs"], json!([]), "{:#}", rig.availability(0).await);
    // No card is still withheld, or counted as held.
    join_all([0, 1, 2].map(|host| rig.serves(host, 4))).await;
}

async fn gather_leftovers(rig: &Rig) {
    join_all(AGENTS.map(|agent| rig.stop(agent))).await;
    let ground = rig.lab.path("ground");
    let is_of_a_job = |pid| {
        let cwd = procfs::process::Process::new(pid).and_then(|process| process.cwd());
        cwd.is_ok_and(|cwd| cwd == ground)
    };
    let mut left: Vec<_> = (rig.lab.processes().into_iter())
        .filter(|(pid, _)| is_of_a_job(*pid))
        .map(|process| format!("the process {process:?}"))
        .collect();
    if let Some(image) = &rig.image {
        left.extend((0..image.containers(&rig.lab).await).map(|_| "a container".into()));
    }
    rig.evidence.borrow_mut().leftovers = left;
    until("the keepers have left", async || rig.lab.processes_named("job-keeper").is_empty()).await;
    rig.read_the_record();
}

async fn gather_copies(rig: &Rig) {
    let last = rig.evidence.borrow().completions.last().unwrap().id.clone();
    rig.says(Part::Subscriber, &last, 0).await;
    let [printed, _] = rig.printed(Part::Subscriber);
    let printed = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let again = rig.lab.admin().await.feed("tracker", &["job.completed"]).await;
    let copy = |reader, is_reliable, completions| Copy { reader, is_reliable, completions };
    rig.evidence.borrow_mut().copies = vec![
        copy("`accelbus events`", true, printed),
        copy("the feed read again", true, serde_json::from_value(again.into()).unwrap()),
        copy("the live subscriber", false, rig.flow.live.take()),
    ];
}

fn counted(names: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let total: usize = counts.values().sum();
    let rows = counts.iter().map(|(name, count)| format!("\n  {count:6} {name}"));
    total.to_string() + &rows.collect::<String>()
}

fn tally(evidence: &Evidence, faults: &[Fault], took: Duration) -> String {
    let Evidence { asked, record, completions, copies, .. } = evidence;
    let last: BTreeMap<_, _> = completions.iter().map(|event| (event.job.id, &event.job)).collect();
    let outcome = |id| match (asked[id].restored, last.get(id)) {
        (Some(Restored::Forgotten), _) => {
            "forgotten by a restore, as they came after its backup".into()
        }
        (_, None) => "not complete".into(),
        (Some(_), Some(job)) if job.outcome != asked[id].kind.ending().0 => {
            format!("{} after a restore", job.outcome)
        }
        (_, Some(job)) => format!("{} ({})", job.outcome, job.last.end_cause),
    };
    let earlier = last.values().flat_map(|job| &job.earlier_attempts);
    let copies = copies.iter().flat_map(|it| it.completions.iter().map(|_| it.reader.into()));
    format!(
        "took {took:.0?}\nfaults: {}\njobs: {}\noutcomes: {}\nearlier attempts: {}\n\
         compared {} runs in {} lines of record with {} completions, and with their copies: {}\n\
         downloaded and compared {} results",
        counted(faults.iter().map(|fault| fault.name())),
        counted(asked.values().map(|asked| format!("{:?}", asked.kind))),
        counted(asked.keys().map(outcome)),
        counted(earlier.map(|attempt| attempt.end_cause.clone())),
        record.iter().filter_map(Line::start).count(),
        record.len(),
        completions.len(),
        counted(copies),
        evidence.downloads.len(),
    )
}
