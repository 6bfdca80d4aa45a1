//! The seeds that CI runs.

use std::{fs, path::Path, process::Command};

use accelbus_simulation::{Fault, run, sweep};

#[test]
fn every_promise_holds_under_every_kind_of_fault() {
    let (counts, failure) = sweep(1..=400);

    println!("{counts}");
    if let Some((seed, failure)) = failure {
        panic!("seed {seed} {failure}\n`just soak {seed}` tells its story");
    }
    let unseen: Vec<_> = Fault::ALL.iter().filter(|it| !counts.faults.contains_key(it)).collect();
    assert!(unseen.is_empty(), "no seed has {unseen:?}");
    assert_eq!(counts.jobs.len(), 7, "no seed has some outcome");
    assert!(counts.preemptions > 0 && counts.machines > 0 && counts.node_starts > 400);
    assert!(counts.permitted_starts > 400);
}

/// Each run has hash maps with keys of their own, so an order that leaks from one shows here.
#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 1..=20 {
        let (first, second) = (run(seed, true), run(seed, true));

        let parting = first.trace.iter().zip(&second.trace).find(|(one, other)| one != other);
        assert_eq!(parting, None, "seed {seed}");
        assert!(first == second && !first.trace.is_empty(), "seed {seed}");
        assert_eq!(run(seed, false).counts, first.counts, "a trace changes seed {seed}");
    }
}

#[test]
fn every_sabotage_still_applies() {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs::read_dir(own.join("sabotage")).unwrap().map(|file| file.unwrap().path());
    let patches: Vec<_> = files.filter(|path| path.extension() == Some("patch".as_ref())).collect();

    assert!(patches.len() >= 9);
    for patch in patches {
        let mut check = Command::new("git");
        check.args(["apply", "--check"]).arg(&patch).current_dir(own.join("../.."));
        assert!(check.status().unwrap().success(), "{} must follow the code", patch.display());
    }
}
