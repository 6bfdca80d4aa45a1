//! Ten thousand jobs under hundreds of faults, several at a time, on SQLite and PostgreSQL in turn.
//!
//! `ACCELBUS_ORDEAL=SEED,JOBS,ROUNDS` replaces the defaults, from the left. The seed fixes the jobs, the faults
//! and their lengths, but not the machine's timing.

use super::{
    dice::Dice,
    fault::Fault::{self, *},
    part::{AGENTS, Part, SERVICES},
    rig::{Database, Rig},
    run::{Plan, run},
};

const DEFAULTS: [u64; 3] = [1, 10_000, 4];

fn round(dice: &Dice, database: Database) -> Vec<Fault> {
    let host = || dice.below(3) as usize;
    let postgres = (database == Database::Postgres).then_some(Part::Postgres);
    let parts: Vec<_> =
        [Part::Nats].into_iter().chain(postgres).chain(SERVICES).chain(AGENTS).collect();
    let any = || parts[dice.below(parts.len() as u64) as usize];

    let mut faults = vec![LongPause(any())];
    faults.extend(parts.iter().flat_map(|&part| [Kill(part), Pause(part), Restart(part)]));
    faults.extend(postgres.into_iter().flat_map(|_| [NulBytes(host()), NulBytes(host())]));
    faults.extend([Part::Tracker, Part::Mapper, Part::Inventory, Part::Nats].map(Kill));
    faults.extend([
        Kill(Part::Tracker),
        Kill(Part::Mapper),
        Pause(Part::Tracker),
        Pause(Part::Mapper),
    ]);
    faults.extend([DeleteJetStream, StallSubscribers, FillTrackersDisk, FillTrackersDisk]);
    faults.extend([Part::Tracker, Part::Nats, Part::Agent(0)].map(CrashInSave));
    faults.push(FillStore);
    let of_any_host = [
        CutWithinLease,
        CutPastLease,
        CutAndKillKeeper,
        KillKeeper,
        KillEveryKeeper,
        SecondAgent,
        FillAgentsDisk,
    ];
    faults.extend(of_any_host.map(|fault| fault(host())));
    faults.extend([KillAll, PauseAll]);
    dice.shuffle(&mut faults);

    // The long ones come first, and side by side. The first host takes none of them.
    let (one, other) = if dice.one_in(2) { (1, 2) } else { (2, 1) };
    let beside = if database == Database::Sqlite { CutUntilRerun } else { HangSmi };
    [vec![Reboot(one), beside(other)], faults].concat()
}

#[tokio::test]
#[ignore = "takes minutes: scripts/dev ordeal"]
async fn no_job_is_lost_or_run_twice_no_card_is_shared_and_no_process_is_left() {
    let (given, mut numbers) = (std::env::var("ACCELBUS_ORDEAL").unwrap_or_default(), DEFAULTS);
    for (number, given) in numbers.iter_mut().zip(given.split_terminator(',')) {
        *number = given.parse().expect("ACCELBUS_ORDEAL is SEED, SEED,JOBS or SEED,JOBS,ROUNDS");
    }
    let [seed, jobs, count] = numbers;
    println!("ACCELBUS_ORDEAL={seed},{jobs},{count}");
    let (dice, databases) = (Dice::new(seed), [Database::Sqlite, Database::Postgres]);
    let rounds = (0..count as usize).flat_map(|number| {
        [round(&dice, databases[number % 2]), vec![Restore(databases[(number + 1) % 2])]]
    });
    let plan = Plan { seed, jobs: jobs as usize, rounds: rounds.collect() };
    assert!(count < DEFAULTS[2] || plan.rounds.concat().len() >= 200);

    run(Rig::new(databases[0], true).await, plan).await;
}
