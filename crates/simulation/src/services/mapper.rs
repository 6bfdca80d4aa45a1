//! The mapper's view, planner and proposals in their loop.

use std::{cell::RefCell, rc::Rc};

use accelbus_mapper::deciding::{ASSIGN_TIMEOUT, Proposals, View, not_taken};
use accelbus_process_tracker::deciding::{Input, Output};
use accelbus_protocol::{
    Error,
    api::tracker::{Assignments, Work},
    item::Change,
    job::JobId,
};
use accelbus_service::feed::Update;

use super::{
    inventory::HARDWARE,
    tracker::{self, WORK},
};
use crate::world::{Inbox, Process, Server, note};

enum News {
    Hardware(Update<Change>),
    Work(Update<Work>),
    /// With the jobs that were not taken.
    Answer(Vec<JobId>),
}

pub struct Service {
    process: Process,
    pub view: RefCell<View>,
    news: Inbox<News>,
}

impl Server for Service {
    fn process(&self) -> &Process {
        &self.process
    }
}

pub async fn run(process: Process) {
    let (view, news) = Default::default();
    let service = Rc::new(Service { process: process.clone(), view, news });
    process.world.services.mapper.fill(&service);
    let (one, other) = (service.clone(), service.clone());
    process
        .spawn(HARDWARE.follow(process.clone(), async move |it| one.news.put(News::Hardware(it))));
    process.spawn(WORK.follow(process.clone(), async move |it| other.news.put(News::Work(it))));

    let mut proposals = Proposals::default();
    loop {
        let patience =
            proposals.wake_at().map(|at| at.saturating_duration_since(process.instant()));
        let news = process.receive(&service.news, patience).await;
        let (mut view, mut is_due) = (service.view.borrow_mut(), news.is_empty());
        if is_due {
            proposals.on_wake();
        }
        for news in news {
            is_due |= !matches!(news, News::Answer(_));
            match news {
                News::Hardware(update) => view.apply_hardware(update.records, update.whole),
                News::Work(update) => view.apply_work(update.records, update.whole, process.now()),
                News::Answer(failed) => {
                    is_due |= proposals.on_answer(&mut view, &failed, process.instant());
                }
            }
        }
        let pass = || proposals.pass(&mut view, process.now(), process.instant());
        if let Some(proposal) = is_due.then(pass).flatten() {
            process.spawn(service.clone().propose(proposal));
        }
    }
}

impl Service {
    async fn propose(self: Rc<Self>, proposal: Assignments) {
        let copy = proposal.clone();
        let input = move || Input::Assign(copy.clone());
        let read = |output| if let Output::Assigned(it) = output { Some(it) } else { None };
        let answer = tracker::ask(&self.process, "a proposal", ASSIGN_TIMEOUT, input, read).await;
        for (job, cause) in answer.iter().flat_map(|answer| &answer.refused) {
            note!(self.process.world, "mapper is refused job {job}: {cause}");
        }
        self.news.put(News::Answer(not_taken(&proposal, answer)));
    }

    /// A settled copy, as questions are answered from.
    pub fn whole_view(&self) -> Result<View, Error> {
        let mut view = self.view.borrow().clone();
        view.settle(self.process.now());
        view.has_snapshots()
            .then_some(view)
            .ok_or_else(|| Error::unavailable("the mapper is starting"))
    }
}
