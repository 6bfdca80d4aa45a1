//! Orders agents to start a job that has its place.

use accelbus_protocol::{
    api::{
        agent::{Action, ArrayFacts, JobFacts, Start},
        gathering::NodeFacts,
    },
    array::Membership,
    job::{JobId, StartError},
};

use super::{
    Dispatch, Texts, Tracker,
    verdict::{Observed, WITHOUT_VARIABLES},
};
use crate::job::{ArrayShape, JobRecord, Placement};

impl Tracker {
    /// Orders each host of a job that has just been placed to start its node.
    pub(super) fn start(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.spec.attachments.omitted_from_backup {
            return self
                .conclude(id, Observed::BadJob(StartError::CannotExecute, WITHOUT_VARIABLES));
        }
        let orders: Vec<_> = job.placements().map(|it| self.start_order(job, it)).collect();
        self.changes.orders.extend(orders);
    }

    /// The order that starts one placement. Its host is known to the tracker.
    pub(super) fn start_order(&self, job: &JobRecord, placement: &Placement) -> Dispatch {
        let (spec, submitter) = (&job.spec, &job.spec.submitter);
        // The submitter's folder, variables and limits are dropped if the job comes from a laptop, or goes
        // to a rented machine. They mean nothing there, and the variables may hold tokens.
        let is_away =
            self.is_from_laptop(job) || (submitter.machine.is_some() && placement.is_rented);
        let mut process = spec.process.unpack();
        let laptop_folder =
            process.cwd.clone().filter(|_| submitter.is_laptop && !submitter.keep_cwd);
        if is_away {
            process.cwd.take_if(|_| !submitter.keep_cwd);
            process.ulimits.clear();
        }
        if placement.rank > 0 {
            // The submitter's input goes to node 0, and a terminal shows that node alone.
            process.has_reader &= process.terminal.is_none();
            process.stdin = None;
            process.terminal = None;
        }
        let is_on_submitters_machine =
            submitter.machine.as_ref().is_some_and(|it| self.is_on_machine(&placement.host, it));
        let has_submitters_folder =
            !is_away && (is_on_submitters_machine || submitter.folder.is_some());
        let amounts = job.demand().amounts;
        let start = Start {
            id: job.attempt_id(),
            process,
            job: self.facts_of(job, placement),
            node: spec.scheduling.nodes.map(|nodes| NodeFacts {
                rank: placement.rank,
                hosts: job.placements().map(|it| it.host.clone()).collect(),
                head_only: nodes.head_only,
            }),
            gpus: placement.gpus.clone(),
            others: placement.others.clone(),
            cpu: Some(amounts.cpu).filter(|cpu| cpu.0 > 0),
            memory: Some(amounts.memory).filter(|memory| memory.0 > 0),
            time_limit: spec.scheduling.time_limit,
            grace: spec.scheduling.grace,
            lease: spec.restart.rerun_when_lost.then_some(spec.restart.lost_after),
            log_offsets: job.history.log_offsets(),
            folder: submitter.folder.clone().filter(|_| !is_away && !is_on_submitters_machine),
            laptop_folder,
            follows: None,
        };
        Dispatch {
            host: placement.host.clone(),
            order: self.hosts[&placement.host].order(Action::Start(Box::new(start))),
            texts: Texts {
                environment: spec.attachments.environment.clone(),
                only: (is_away || submitter.has_foreign_env).then(|| submitter.keep_env.clone()),
                script: spec.attachments.script.clone(),
                code_files: spec.attachments.code_files.clone().filter(|_| has_submitters_folder),
            },
        }
    }

    fn facts_of(&self, job: &JobRecord, placement: &Placement) -> JobFacts {
        let array = job.array.and_then(|membership| {
            let ArrayShape { count, least_index, greatest_index, step } =
                self.arrays.get(&membership.id)?.template.shape();
            let membership = Membership { count, ..membership };
            Some(ArrayFacts { membership, least_index, greatest_index, step })
        });
        let restarts = job.history.restarts;
        JobFacts {
            name: job.spec.name.clone(),
            user: self.user_of(job),
            host: placement.host.clone(),
            submit_host: job.spec.submitter.machine.clone(),
            array,
            is_hold: job.spec.scheduling.is_hold,
            // Scripts take a restart as a sign that there is a checkpoint, so host faults do not count.
            restarts: restarts.retries
                + restarts.reruns
                + restarts.preemptions
                + restarts.card_faults
                + restarts.continuations
                + restarts.growths
                + restarts.requested,
        }
    }
}
