//! The mapper proposes a place. The tracker trusts none of it, since the mapper's view may be old.

use accelbus_placement::Demand;
use accelbus_protocol::{
    HostName,
    api::{
        agent::{Action, Setup, Start},
        tracker::{Assignment, Refusals},
    },
    hardware::{self, Accelerator},
    job::{GivenAccelerator, JobId, State},
    needs::Needs,
    share::Share,
};

use super::{Dispatch, Texts, Tracker, host::Host};
use crate::{
    launching::{file_name, variables},
    record::Limit,
};

impl Tracker {
    pub(super) fn on_assign(&mut self, assignments: &[Assignment]) -> Refusals {
        let mut refused = Vec::new();
        for assignment in assignments {
            let assigned = match self.rental_of(&assignment.host) {
                Some(_) => Err("the host is rented"),
                None => self.assign(assignment),
            };
            refused.extend(assigned.err().map(|cause| (assignment.attempt.job, cause.into())));
        }
        Refusals { refused }
    }

    pub(super) fn assign(&mut self, assignment: &Assignment) -> Result<(), &'static str> {
        let (accelerators, incarnation) = self.check(assignment)?;
        let (id, host) = (assignment.attempt.job, self.fleet.host(&assignment.host));
        let is_able = host.is_some_and(|host| Needs::Abilities.are_met_by(host));
        self.update(id, "assigned", |record| {
            record.detail.limit = if is_able { Limit::Changeable } else { Limit::Fixed };
            let job = &mut record.job;
            (job.state, job.host) = (State::Assigned, Some(assignment.host.clone()));
            (job.accelerators, record.detail.incarnation) = (accelerators, incarnation);
        });
        self.order_start(id, &assignment.host);
        Ok(())
    }

    fn check(&self, assignment: &Assignment) -> Result<(Vec<GivenAccelerator>, u64), &'static str> {
        let Assignment { attempt, host: name, accelerators } = assignment;
        let job = self.job_like(attempt.job);
        let job = job.filter(|job| job.state == State::Queued && job.attempt == attempt.attempt);
        let job = job.ok_or("the attempt is not queued")?;
        let standing = job.array.and_then(|array| Some(&self.arrays.get(&array.id)?.standing));
        if job.waits_for.is_some() || self.is_doomed(attempt.job) {
            return Err("the job is not ready");
        }
        let demand = Demand::of(job);
        if demand.cap.zip(standing).is_some_and(|((_, most), it)| it.tally.running >= most) {
            return Err("its array is at its cap");
        }

        let (Some(host), Some(hardware)) = (self.hosts.get(name), self.fleet.host(name)) else {
            return Err("the host is unknown");
        };
        if !self.takes_work(name) {
            return Err("the host takes no work");
        }
        if self
            .fleet
            .bounds(&demand)
            .is_some_and(|allowed| allowed.iter().all(|host| host.name != *name))
        {
            return Err("the job may not use the host");
        }
        if !hardware.capacity().covers(host.booked() + demand.amounts) {
            return Err("the host is full");
        }
        let is_offered = |card: &Accelerator| {
            accelerators.contains(&card.uuid) && self.has_room_on(card, &demand, hardware)
        };
        let given = self.fleet.choose(hardware, &demand, is_offered);
        let given = given.filter(|given| given.len() == accelerators.len());
        let given = given.ok_or("the cards are held, gone or not what the job asked for")?;
        let (gpus, others) = given.split_at(demand.gpu_count);
        if !others.iter().all(|card| self.held_of(card) == Share::NONE) {
            return Err("the cards are held, gone or not what the job asked for");
        }
        let part = |card: &&Accelerator| {
            GivenAccelerator::part_of(card, name, demand.share_of(hardware, &card.device))
        };
        let mut given: Vec<_> = gpus.iter().map(part).collect();
        let after = self.held.of_project(&job.project) + given.iter().map(|it| it.held()).sum();
        let quota =
            self.fleet.policy(&job.project).most_cards().filter(|_| hardware.rented.is_none());
        if !job.preemptible && !gpus.is_empty() && quota.is_some_and(|quota| after > quota) {
            return Err("its project is at its quota");
        }
        given.extend(others.iter().map(|card| GivenAccelerator::new(card, name)));
        Ok((given, host.record.incarnation))
    }

    pub(super) fn has_room_on(
        &self,
        card: &Accelerator,
        demand: &Demand,
        host: &hardware::Host,
    ) -> bool {
        let home = self.fleet.home_of(card);
        let state = home.and_then(|home| self.hosts.get(home)).map(|it| &it.record.availability);
        self.held_of(card) + demand.share_of(host, &card.device) <= Share::WHOLE
            && home.is_none_or(|home| self.takes_work(home))
            && state.is_none_or(|state| state.outsider_on(&card.device).is_none())
            && self.fleet.lets(card.uuid, demand, self.now)
    }

    /// By unfinished jobs and lost ones. Whoever holds part of what its slot was before holds all of it.
    fn held_of(&self, card: &Accelerator) -> Share {
        let held = |uuid| {
            let withheld = self.hosts.values().map(|host| host.withheld_of(uuid));
            let held = self.held.of_card(uuid).map(|(_, share)| share).chain(withheld).sum();
            if uuid == card.uuid || held == Share::NONE { held } else { Share::WHOLE }
        };
        self.fleet.silicon_of(card).map(held).sum()
    }

    fn takes_work(&self, name: &HostName) -> bool {
        let is_well = |host: &Host| {
            host.is_online(self.host_timeout) && host.record.availability.sick.is_none()
        };
        self.hosts.get(name).is_some_and(is_well)
            && self.fleet.host(name).is_some_and(|host| host.is_open())
    }

    pub(super) fn order_start(&mut self, id: JobId, name: &HostName) {
        let (Some(record), Some(host)) = (self.jobs.get(&id), self.hosts.get(name)) else { return };
        let (job, detail) = (&record.job, &record.detail);
        // A folder and an environment from a laptop mean nothing on a host.
        let is_away = self.is_from_laptop(record);
        // Nor do they on a rented machine, which is no place for the tokens in a login's variables.
        let is_away = is_away || (job.submit_host.is_some() && self.rental_of(name).is_some());
        let indices =
            job.array.and_then(|array| Some(&self.arrays.get(&array.id)?.template.indices));
        let file = |pattern: &Option<String>| file_name(pattern.as_ref()?, job).ok();
        let amounts = Demand::of(job).amounts;
        let conditions = detail.conditions.as_deref().cloned().unwrap_or_default();
        let mut on_submit_host =
            job.submit_host.iter().flat_map(|machine| self.fleet.hosts_on(machine));
        let is_submit_host = on_submit_host.any(|host| host.name == *name);
        let (user, account) = self.user_of(job);
        let setup = Setup {
            user: Some(user),
            umask: conditions.umask,
            laptop_folder: job
                .cwd
                .clone()
                .filter(|_| conditions.is_from_laptop && !detail.keep_cwd),
            ulimits: if is_away { Default::default() } else { conditions.ulimits },
            folder: conditions.folder.filter(|_| !is_away && !is_submit_host),
            cpu: Some(amounts.cpu).filter(|cpu| cpu.0 > 0),
            memory: Some(amounts.memory).filter(|memory| memory.0 > 0),
            lease_ms: job.rerun_when_lost.then_some(job.lost_after_ms),
            log_offsets: record.log_offsets(),
            has_reader: detail.has_reader,
            image: job.image.clone(),
            mounts: job.mounts.clone(),
            upload: job.upload.clone(),
            script: None,
            stdout_file: file(&job.stdout_file),
            stderr_file: file(&job.stderr_file),
            empties_files: !job.append_to_files && detail.logs.is_empty(),
            slurm: job.slurm,
        };
        let start = Start {
            id: job.attempt_id(),
            command: job.command.clone(),
            cwd: job.cwd.clone().filter(|_| !is_away || detail.keep_cwd),
            env: variables(job, indices),
            accelerators: job.accelerators.clone(),
            account,
            time_limit_ms: job.time_limit_ms,
            grace_ms: job.grace_ms,
            setup,
        };
        self.changes.orders.push(Dispatch {
            host: name.clone(),
            order: host.order(Action::Start(Box::new(start))),
            texts: Texts {
                environment: detail.environment.clone(),
                only: is_away.then(|| detail.keep_env.clone()),
                script: detail.script.clone(),
            },
        });
    }
}
