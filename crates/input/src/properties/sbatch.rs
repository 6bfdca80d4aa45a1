use std::time::Duration;

use accelbus_protocol::amount::Mebibytes;
use proptest::{collection::vec, prelude::*};

use crate::{
    checks,
    job::{
        Cores, Memory, Spec,
        slurm::{Findings, Requested, hostlist, interpret},
    },
};

/// One of the ways in which sbatch takes an option, and one of those in which it takes a value.
fn spelt(long: &str, letter: Option<char>, value: &str, choice: u8) -> String {
    let escaped: String = value.chars().flat_map(|c| ['\\', c]).collect();
    let in_quotes = |quote: char| {
        let inner = value.replace('\\', "\\\\").replace(quote, &format!("\\{quote}"));
        format!("{quote}{inner}{quote}")
    };
    let value = [escaped, in_quotes('"'), in_quotes('\'')][usize::from(choice % 3)].clone();
    match (choice / 3 % 4, letter) {
        (0, Some(letter)) => format!("-{letter}{value}"),
        (1, Some(letter)) => format!("-{letter}\t{value}"),
        (2, _) => format!("--{long} {value}"),
        _ => format!("--{long}={value}"),
    }
}

proptest! {
    #[test]
    fn a_script_gives_the_job_that_was_meant(
        name in "[a-cé][a-c #='\"\\\\-]{0,6}",
        (cores, cards) in (1..500_u32, 1..=64_u32),
        mib in 1..9_000_000_u64,
        seconds in 1..900_000_u64,
        choices: [u8; 8],
        order in Just([0, 1, 2, 3, 4]).prop_shuffle(),
    ) {
        let (minutes, hours) = (seconds / 60, seconds / 3600);
        let times = [
            format!("{minutes}:{}", seconds % 60),
            format!("{hours}:{:02}:{:02}", minutes % 60, seconds % 60),
            format!("{}-{}:{}:{}", hours / 24, hours % 24, minutes % 60, seconds % 60),
        ];
        let sizes = [format!("{mib}"), format!("{mib}M"), format!("{}K", mib * 1024)];
        let options = [
            ("job-name", Some('J'), name.clone()),
            ("cpus-per-task", Some('c'), cores.to_string()),
            ("gpus", Some('G'), format!("a100:{cards}")),
            ("time", Some('t'), times[usize::from(choices[5] % 3)].clone()),
            ("mem", None, sizes[usize::from(choices[6] % 3)].clone()),
        ];
        let options = order.map(|at: usize| {
            let (long, letter, value) = &options[at];
            spelt(long, *letter, value, choices[at])
        });
        let between = [" ", "\n#SBATCH ", " # why\n\n#SBATCH\t"][usize::from(choices[7] % 3)];

        let read = interpret(&format!("#!/bin/sh\n#SBATCH {}\ntrue", options.join(between)));

        let meant = Spec {
            name: Some(name),
            cpus: Some(Cores::InAll(cores.into())),
            gpu: Some(format!("A100:{cards}")),
            time_limit: Some(Duration::from_secs(seconds)),
            memory: Some(Memory::InAll(Mebibytes(mib))),
            slurm: Requested {
                variables: [("SLURM_GPUS", format!("a100:{cards}"))].into(),
                names_cores_per_task: true,
                gpu: Some(format!("A100:{cards}")),
                ..Default::default()
            },
            joins_stderr: true,
            ..Default::default()
        };
        prop_assert_eq!(read, (Some(meant), Findings::default()));
    }

    #[test]
    fn a_list_of_hosts_is_the_same_once_it_is_compressed_and_expanded(names in vec("(gpu|n-|10\\.0\\.)(0?0?[0189]|10|099|100)?", 1..12)) {
        prop_assert_eq!(hostlist::expand(&hostlist::compress(&names)), Ok(names));
    }

    #[test]
    fn any_script_passes_its_check(
        lines in vec(
            "#SBATCH (--gres=gpu:|-G|--mem=|--mem-per-cpu=|-c|-t|-a|-w|-d afterok:|-o|--export=|-p|-N|-n|-C|-b|--signal=|--ntasks-per-gpu=|--gpus-per-task=|--gres=vram:)\
             ([0-9]|4294967295|a100|[-:,%GKé'\\[\\] ]){0,4}|true| #sbatch -c1|(/|srun|[ ;#é=]){0,4}|",
            0..4,
        ),
    ) {
        checks::sbatch(&lines.join("\n"));
    }
}
