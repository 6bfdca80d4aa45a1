//! The store's commit loop, on a database that fails before and after it applies a commit.

use std::rc::Rc;

use accelbus_protocol::Error;

use crate::{
    Fault,
    world::{Inbox, Process, seconds},
};

pub trait Machine {
    type Input;
    type Output;
    type Changes;

    fn reload(&mut self);

    /// Gives no changes if there is nothing to write or to send.
    fn decide(&mut self, inputs: &[Self::Input]) -> (Vec<Answer<Self>>, Option<Self::Changes>);

    fn write(&self, changes: &Self::Changes);

    fn committed(&self, changes: Self::Changes);
}

pub type Answer<M> = Result<<M as Machine>::Output, Error>;
type Waiting<M> = (<M as Machine>::Input, Rc<Inbox<Answer<M>>>);

pub struct Writer<M: Machine> {
    pub process: Process,
    waiting: Inbox<Waiting<M>>,
}

impl<M: Machine> Writer<M> {
    pub fn new(process: Process) -> Self {
        Self { process, waiting: Inbox::default() }
    }

    pub async fn apply(&self, input: M::Input) -> Answer<M> {
        let answer = Rc::new(Inbox::default());
        self.waiting.put((input, answer.clone()));
        self.process.receive(&answer, None).await.remove(0)
    }

    /// `machine` is loaded.
    pub async fn run(&self, mut machine: M) {
        let mut is_stale = false;
        loop {
            let waiting = self.process.receive(&self.waiting, is_stale.then(|| seconds(1))).await;
            if waiting.is_empty() {
                self.refresh(&mut machine, &mut is_stale);
                continue;
            }
            let (inputs, answers): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
            if let Some(outputs) = self.commit(&mut machine, &inputs, &mut is_stale).await {
                answers.iter().zip(outputs).for_each(|(answer, output)| answer.put(output));
                continue;
            }
            for (input, answer) in inputs.into_iter().zip(answers) {
                let output = self.commit(&mut machine, &[input], &mut is_stale).await;
                let failed = || Err(Error::unavailable("the database has failed"));
                answer.put(output.map_or_else(failed, |mut one| one.remove(0)));
            }
        }
    }

    /// Says whether the database answers.
    fn refresh(&self, machine: &mut M, is_stale: &mut bool) -> bool {
        let Process { life, site, world, .. } = &self.process;
        let is_up = !life.is_over() && site.database_down_until.get() <= world.now();
        if is_up && std::mem::take(is_stale) {
            machine.reload();
        }
        is_up
    }

    async fn commit(
        &self,
        machine: &mut M,
        inputs: &[M::Input],
        is_stale: &mut bool,
    ) -> Option<Vec<Answer<M>>> {
        let (process, world) = (&self.process, &self.process.world);
        let is_up = self.refresh(machine, is_stale);
        *is_stale = true;
        if !is_up {
            return None;
        }
        let (outputs, changes) = machine.decide(inputs);
        let chance = world.weather.commit;
        let Some(changes) = changes else {
            *is_stale = world.strikes(Fault::CommitFails, chance / 20.0, process);
            return (!*is_stale).then_some(outputs);
        };
        let stalls = world.strikes(Fault::CommitStalls, chance / 4.0, process);
        process.sleep(world.dice.span(if stalls { &[1000, 20_000] } else { &[3] })).await;
        if !process.act() || world.strikes(Fault::CommitFails, chance, process) {
            return None;
        }
        machine.write(&changes);
        if !process.act() || world.strikes(Fault::CommitFailsLate, chance, process) {
            return None;
        }
        machine.committed(changes);
        *is_stale = false;
        Some(outputs)
    }
}
