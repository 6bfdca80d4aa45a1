//! A database for the product's commit loop. It stalls, and fails before and after it applies a commit.

use std::time::Duration;

use accelbus_protocol::event::{Cursor, Sealed};
use accelbus_service::Runtime;
use accelbus_store::commit::{CommitLoop, Machine, Storage, Writer};
use sea_orm::DbErr;

use super::outbox::Outbox;
use crate::{
    Fault,
    world::{Process, World},
};

/// One service's connection to its database.
pub struct Database {
    pub process: Process,
    pub outbox: fn(&World) -> &Outbox,
}

/// What a commit does to the service's tables, if it changes them.
pub type Writes = Option<Box<dyn FnOnce(&World)>>;

impl Database {
    /// Starts the commit loop and the feed. If the machine cannot be loaded, the process ends.
    pub async fn open<M: Machine<Self> + 'static>(
        self,
        service: &'static str,
        machine: M,
    ) -> Option<Writer<M, Self>> {
        let (process, outbox) = (self.process.clone(), self.outbox);
        let Ok((commits, writer, head)) = CommitLoop::load(service, self, machine).await else {
            process.life.end();
            return None;
        };
        process.spawn(commits.run());
        outbox(&process.world).known_head.replace(Some(head));
        process.clone().spawn(async move { outbox(&process.world).serve(process.clone()).await });
        Some(writer)
    }

    /// Fails while the database is down.
    pub fn check(&self) -> Result<(), DbErr> {
        let Process { life, node, world, .. } = &self.process;
        fail_if(life.is_over() || node.database_down_until.get() > world.now())
    }
}

fn fail_if(fails: bool) -> Result<(), DbErr> {
    if fails { Err(DbErr::Custom("a simulated fault".into())) } else { Ok(()) }
}

impl Storage for Database {
    type Writes = Writes;

    fn writes(&self) -> Writes {
        None
    }

    async fn commit(&self, writes: Writes, events: &[Sealed]) -> Result<(), DbErr> {
        self.check()?;
        let (process, world) = (&self.process, &self.process.world);
        let chance = world.weather.commit;
        if writes.is_none() && events.is_empty() {
            return fail_if(world.strikes(Fault::CommitFails, chance / 20.0, process));
        }
        let stalls = world.strikes(Fault::CommitStalls, chance / 4.0, process);
        process.sleep(world.dice.span(if stalls { &[1000, 20_000] } else { &[3] })).await;
        fail_if(!process.act() || world.strikes(Fault::CommitFails, chance, process))?;
        if let Some(write) = writes {
            write(world);
        }
        (self.outbox)(world).append(events);
        fail_if(!process.act() || world.strikes(Fault::CommitFailsLate, chance, process))
    }

    async fn head(&self) -> Result<Cursor, DbErr> {
        self.check().map(|()| (self.outbox)(&self.process.world).stored_head())
    }

    async fn sleep(&self, span: Duration) {
        self.process.sleep(span).await;
    }

    async fn close(self) -> Result<(), DbErr> {
        Ok(())
    }
}
