//! The order in which queued jobs are tried. Projects go by priority and then fair share, a project's
//! users by fair share, and a user's jobs by priority and then age.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BinaryHeap, binary_heap::PeekMut, btree_set},
};

use accelbus_protocol::job::JobId;
use foldhash::HashMap;

use crate::view::{Queue, Rank, View, allocations::size};

/// What a visitor tells [`walk`] to do after a job.
#[derive(Clone, Copy)]
pub enum Then {
    /// The job is placed, and counts against its user and its project from here on.
    Next,
    /// The job does not fit. Capacity only shrinks during a pass, so the rest of its queue cannot either.
    SkipQueue,
    Stop,
}

/// A heap entry. The entry with the least key is on top.
struct Keyed<K, T> {
    key: K,
    item: T,
}

impl<K: Ord, T> Ord for Keyed<K, T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl<K: Ord, T> PartialOrd for Keyed<K, T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord, T> PartialEq for Keyed<K, T> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<K: Ord, T> Eq for Keyed<K, T> {}

/// The sort key: a project's priority, a fair-share score as its bits, and the next job. Scores are never
/// negative, so their bits sort as they do.
type TurnKey = (Reverse<i32>, u64, JobId);
type Fronts<'a> = BinaryHeap<Keyed<Rank, (&'a Queue, btree_set::Iter<'a, Rank>)>>;
type Users<'a> = BinaryHeap<Keyed<TurnKey, Fronts<'a>>>;

fn charged((priority, score, _): TurnKey, more: f64, next: JobId) -> TurnKey {
    (priority, (f64::from_bits(score) + more).to_bits(), next)
}

/// Calls `visit` for either the preemptible queued jobs or the others, in order. Its last argument
/// says whether the job keeps its turn. Such jobs precede all others of their project's priority.
pub fn walk<'a>(
    view: &'a View,
    preemptible: bool,
    mut visit: impl FnMut(&'a Queue, JobId, bool) -> Then,
) {
    let priority = |queue: &Queue| view.fleet.policy(&queue.project).priority;
    let kept = view.kept.iter().filter_map(|&id| Some((view.queue_of(id)?, id)));
    let mut kept: Vec<_> =
        kept.filter(|(queue, _)| queue.demand.preemptible == preemptible).collect();
    kept.sort_by_key(|(queue, _)| Reverse(priority(queue)));
    let (mut kept, mut visited) = (kept.into_iter().peekable(), Vec::new());
    by_fair_share(view, preemptible, |queue, job| {
        while let Some((queue, id)) = kept.next_if(|(other, _)| priority(other) >= priority(queue))
        {
            match visit(queue, id, true) {
                Then::Stop => return Then::Stop,
                then => visited.push((id, then)),
            }
        }
        let before = visited.iter().find(|(id, _)| *id == job);
        before.map_or_else(|| visit(queue, job, false), |(_, then)| *then)
    });
}

fn by_fair_share<'a>(
    view: &'a View,
    preemptible: bool,
    mut visit: impl FnMut(&'a Queue, JobId) -> Then,
) {
    let mut projects = projects(view, preemptible);
    while let Some(mut project) = projects.peek_mut() {
        let (weight, users) = &mut project.item;
        let Some(mut user) = users.peek_mut() else { return };
        let Some(mut front) = user.item.peek_mut() else { return };
        let (queue, (_, job)) = (front.item.0, front.key);
        let (next, taken) = match visit(queue, job) {
            Then::Next => {
                let size = size(queue.demand.least_cards(), queue.demand.amounts.cpu.0);
                (front.item.1.next(), f64::from(queue.demand.on_all_nodes(size)))
            }
            Then::SkipQueue => (None, 0.0),
            Then::Stop => return,
        };
        let for_project = taken / *weight;
        rekey(front, next.copied());
        let key = user.item.peek().map(|front| charged(user.key, taken, front.key.1));
        rekey(user, key);
        let next = users.peek().map(|user| user.key.2);
        let key = next.map(|next| charged(project.key, for_project, next));
        rekey(project, key);
    }
}

fn rekey<K: Ord, T>(mut first: PeekMut<'_, Keyed<K, T>>, key: Option<K>) {
    match key {
        Some(key) => first.key = key,
        None => drop(PeekMut::pop(first)),
    }
}

/// The projects that have queued jobs, each with its weight and its users.
fn projects(view: &View, preemptible: bool) -> BinaryHeap<Keyed<TurnKey, (f64, Users<'_>)>> {
    let mut by_user = HashMap::<_, Fronts>::default();
    for queue in view.queues.values().filter(|queue| queue.demand.preemptible == preemptible) {
        let mut ranks = queue.ranks.iter();
        let front = ranks.next().map(|&key| Keyed { key, item: (queue, ranks) });
        by_user.entry(queue.owner).or_default().extend(front);
    }
    let score = |whose| view.fair_share.score(whose, view.now).max(0.0);
    let mut by_project = HashMap::<_, Users>::default();
    for (owner, fronts) in by_user {
        let Some(&Keyed { key: (_, next), item: (queue, _) }) = fronts.peek() else { continue };
        let key = (Reverse(0), score(owner.user_id).to_bits(), next);
        let users = by_project.entry((owner.project_id, &*queue.project)).or_default();
        users.push(Keyed { key, item: fronts });
    }
    let projects = by_project.into_iter().filter_map(|((id, name), users)| {
        let policy = view.fleet.policy(name);
        let weight = f64::from(policy.weight.max(1));
        let key = (Reverse(policy.priority), (score(id) / weight).to_bits(), users.peek()?.key.2);
        Some(Keyed { key, item: (weight, users) })
    });
    projects.collect()
}

/// A job's position in the queue, from 1, assuming that each job ahead of it starts in its turn.
pub fn position(view: &View, job: JobId) -> Option<u64> {
    let preemptible = view.queue_of(job)?.demand.preemptible;
    let firm = view.queues.values().filter(|queue| preemptible && !queue.demand.preemptible);
    let mut ahead = firm.map(|queue| queue.ranks.len()).sum::<usize>();
    walk(view, preemptible, |_, id, _| {
        ahead += usize::from(id != job);
        if id == job { Then::Stop } else { Then::Next }
    });
    Some(ahead as u64 + 1)
}
