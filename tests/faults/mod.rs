//! Real faults under a flow of jobs, each of which writes its own record of having run.
//!
//! A `rig` is the deployment, `flow` feeds it, a `fault` strikes it, and `check` compares the record with
//! the completion events. The tests here go through each fault once, and `ordeal` through hundreds.

mod breakdowns;
mod check;
mod cuts;
mod dice;
pub mod disk;
mod doctored;
mod evidence;
mod fault;
mod flow;
mod full_broker;
mod host;
mod kind;
mod ordeal;
mod outages;
mod part;
mod restore;
mod results;
mod rig;
mod run;
mod shortages;
mod up;

use fault::Fault::{self, *};
use part::Part::*;
use rig::{Database, Rig};
use run::{Plan, run};

async fn survives(rig: Rig, rounds: &[&[Fault]]) {
    run(rig, Plan { seed: 1, jobs: 0, rounds: rounds.iter().map(|it| it.to_vec()).collect() })
        .await;
}

#[tokio::test]
async fn on_sqlite_no_job_suffers_from_an_outage_of_any_part_or_of_all_as_root() {
    let each = [Tracker, Mapper, Agent(1), Nats, Inventory, Renter, Web];
    let others =
        [StallSubscribers, DeleteJetStream, FillTrackersDisk, Restart(Nats), Restart(Agent(0))];
    let first = [&others[..], &each.map(Kill), &each.map(Pause)].concat();

    survives(Rig::new(Database::Sqlite, false).await, &[&first, &[KillAll, PauseAll]]).await
}

#[tokio::test]
async fn no_result_is_lost_to_a_full_store_or_to_a_crash_in_the_middle_of_a_transfer_as_root() {
    let faults = [CrashInSave(Tracker), FillStore, CrashInSave(Agent(0)), CrashInSave(Nats)];

    survives(Rig::new(Database::Sqlite, false).await, &[&faults]).await
}

#[tokio::test]
async fn on_postgresql_no_job_suffers_from_its_faults_and_none_runs_twice_after_a_restore_as_root()
{
    let first = [Restart(Postgres), Kill(Tracker), NulBytes(0), Pause(Postgres), FillTrackersDisk];

    let rig = Rig::new(Database::Postgres, false).await;
    survives(rig, &[&first, &[KillAll, Restore(Database::Postgres)]]).await
}

#[tokio::test]
async fn a_host_that_is_cut_off_or_has_a_twin_runs_no_job_twice_as_root() {
    let faults =
        [CutUntilRerun(1), CutWithinLease(0), CutPastLease(2), CutAndKillKeeper(2), SecondAgent(0)];

    survives(Rig::new(Database::Sqlite, false).await, &[&faults]).await
}

#[tokio::test]
async fn a_host_that_breaks_down_loses_only_its_own_jobs_and_shares_no_card_with_containers_as_root()
 {
    let faults = [Reboot(1), KillKeeper(2), HangSmi(2), KillEveryKeeper(0), FillAgentsDisk(0)];

    survives(Rig::new(Database::Sqlite, true).await, &[&faults]).await
}
