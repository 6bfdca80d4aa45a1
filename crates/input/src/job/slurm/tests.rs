use std::time::Duration;

use serde_json::json;

use super::*;
use crate::typed::Ids;

/// Each line of `options` becomes a directive, the first on line 2.
fn script(options: &str) -> String {
    let directives = options.lines().map(|line| format!("#SBATCH {line}\n"));
    format!("#!/bin/bash\n{}true\n", directives.collect::<String>())
}

#[track_caller]
fn spec(options: &str) -> Spec {
    let (spec, findings) = interpret(&script(options));
    assert_eq!(findings.refusals, [], "{options}");
    spec.unwrap()
}

#[track_caller]
fn assert_only(found: &[(u64, String)], line: u64, cause: &str) {
    assert!(matches!(found, [(at, only)] if *at == line && only.contains(cause)), "{found:?}");
}

#[test]
fn each_of_the_six_forms_of_a_time_has_its_own_units() {
    for (text, seconds) in [
        ("90", 90 * 60),
        ("30:00", 30 * 60),
        ("0:05", 5),
        ("48:00:01", 48 * 3600 + 1),
        ("2-12", 60 * 3600),
        ("1-02:30", 26 * 3600 + 30 * 60),
        ("0-00:01:02", 62),
    ] {
        assert_eq!(spec(&format!("-t {text}")).time_limit, Some(Duration::from_secs(seconds)));
    }
    for text in ["0", "00:00:00", "0-0", "UNLIMITED", "infinite", "-1"] {
        assert_eq!(spec(&format!("--time={text}")).time_limit, None);
    }
}

#[test]
fn every_way_to_write_an_option_means_the_same() {
    let expected = spec("--job-name=a\n--cpus-per-task=4");
    assert_eq!((expected.name.as_deref(), expected.resources().cpu), (Some("a"), Some(4.0)));
    for options in [
        "--job-name a --cpus-per-task 4",
        "-J a -c 4",
        "-Ja\t-c4#four",
        "--job=\"a\" --cpus_per_task='4'  # it's four",
        "-J b\n-c 4 -N 1-2 --no-requeue\n\n-vJ a",
    ] {
        assert_eq!(spec(options), expected, "{options}");
    }
    assert_eq!(spec(r#"-J "a #1 \"b\"""#).name.unwrap(), "a #1 \"b\"");
}

#[test]
fn cards_are_understood_as_sites_spell_them() {
    for (options, gpu) in [
        ("--gres=gpu", "1"),
        ("--gres=gpu:0", "0"),
        ("--gres=gpu:2,lscratch:10", "2"),
        ("--gres=gpu:a100", "A100:1"),
        ("--gres=gpu:a100_80gb:2", "A100-80GB:2"),
        ("--gres=gpu:a100-80:2", "A100-80GB:2"),
        ("--gres=gpu:v100-32gb:1", "V100-32GB:1"),
        ("--gres=gpu:tesla_v100:4", "V100:4"),
        ("--gres=gpu:3090", "RTX3090:1"),
        ("--gres=gpu:rtx_2080_ti:1", "RTX2080-Ti:1"),
        ("--gpus=nvidia_h100:8", "H100:8"),
        ("-G 2 --gres=gpu:rtx_3090:2", "RTX3090:2"),
        ("--gpus-per-node=4", "4"),
        ("--gpus-per-task=l40s:1", "L40S:1"),
    ] {
        assert_eq!(spec(options).gpu.unwrap(), gpu, "{options}");
    }
}

#[test]
fn memory_is_in_megabytes_and_may_be_for_each_core_or_card() {
    for (options, gb) in [
        ("--mem=2048", Some(2.0)),
        ("--mem=1048576K", Some(1.0)),
        ("--mem=32Gb", Some(32.0)),
        ("--mem=1T", Some(1024.0)),
        ("--mem=0", None),
        ("--mem-per-cpu=2G", Some(2.0)),
        ("--mem-per-cpu=2G -c 4", Some(8.0)),
        ("--mem-per-gpu=10G -G 2", Some(20.0)),
        ("--mem-per-cpu=1G --cpus-per-gpu=3 -G 2", Some(6.0)),
    ] {
        assert_eq!(spec(options).resources().memory_gb, gb, "{options}");
    }
}

#[test]
fn a_list_of_nodes_is_expanded() {
    let hosts = spec("-w gpu[1-2,09-10],DGX.lab,r[1-2]n[3]").hosts;
    assert_eq!(json!(hosts), json!(["gpu1", "gpu2", "gpu09", "gpu10", "dgx", "r1n3", "r2n3"]));
}

#[test]
fn dependencies_must_succeed_or_only_end() {
    let ids = |ids: &[&str]| ids.iter().map(|id| id.parse().unwrap()).collect::<Vec<Ids>>();
    let spec = spec("-d afterok:7:8,afterany:9,afterok:10,11");
    assert_eq!((spec.after, spec.after_any), (ids(&["7", "8", "10"]), ids(&["9", "11"])));
}

#[test]
fn errors_join_the_output_unless_they_have_a_file() {
    for (options, stdout, stderr) in [
        ("-o %x-%4a%%.out", Some("%x-%4a%%.out"), "%x-%4a%%.out"),
        ("-e %j.err -o none", Some("/dev/null"), "%j.err"),
        ("--error=e", None, "e"),
    ] {
        let request = spec(options).take_declared();
        assert_eq!(
            (request.stdout_file.as_deref(), request.stderr_file.unwrap().as_str()),
            (stdout, stderr)
        );
    }
}

#[test]
fn an_export_without_all_starts_from_no_variables() {
    for (list, is_clean, env) in [
        ("ALL", false, json!({})),
        ("NONE", true, json!({})),
        ("nil", true, json!({})),
        ("ALL,X=1", false, json!({"X": "1"})),
        ("\"X='1,2',Y=a=b\"", true, json!({"X": "1,2", "Y": "a=b"})),
    ] {
        let spec = spec(&format!("--export={list}"));
        assert_eq!((spec.clean_env, json!(spec.env)), (Some(is_clean), env), "{list}");
    }
}

#[test]
fn what_would_change_the_result_is_refused() {
    for (options, cause) in [
        ("--nodes=2", "`--nodes=2` cannot be honoured: a Slurm script is one task"),
        ("-n 4", "`--ntasks=4` cannot be honoured"),
        ("--begin=now+1hour", "too early"),
        ("-H", "`--hold`"),
        ("-x gpu1", "`--exclude=gpu1`"),
        ("-i in.txt", "no standard input"),
        ("hetjob", "each part"),
        ("-d afterok:7?afterok:8", "can wait only"),
        ("-d afternotok:7", "can wait only"),
        ("-d aftercorr:7", "can wait only"),
        ("-d after:7", "can wait only"),
        ("-d singleton", "can wait only"),
        ("-d afterok:7_1", "an id of its own"),
        ("--gres=mps:50", "no resource `mps`"),
        ("--gres=gpu:a100_1g.5gb:1", "MIG"),
        ("--gres=gpu:a100:1,gpu:t4:1", "one type"),
        ("--gres=gpu:1 --gpus=2", "one type"),
        ("--gres=gpu:-1", "no GPU model"),
        ("--gres=gpu:2:2", "`2` names no GPU model"),
        ("--mem=1G --mem-per-cpu=1G", "only one of"),
        ("--mem=lots", "write megabytes"),
        ("--time=2h", "write M, M:S"),
        ("--time=1:2:3:4", "write M, M:S"),
        ("--array=9-1", "the lower first"),
        ("-o %q.out", "after `%`"),
        ("-w n[1-99999]", "up to 1000"),
        ("-w n[1-2", "up to 1000"),
        ("--tiem=5", "`--tiem` is unknown; the nearest is --time"),
        ("--cpus=4", "could be --cpus-per-task or --cpus-per-gpu"),
        ("--mem = 4G", "`4G` is no option"),
        ("-mem=4G", "needs two dashes"),
        ("--time --mem=4G", "--time needs a value"),
        ("-J 'a", "never closed"),
    ] {
        assert_only(&interpret(&script(options)).1.refusals, 2, cause);
    }
}

#[test]
fn what_is_left_out_is_named() {
    for (text, line, cause) in [
        (script("-p gpu"), 2, "`--partition=gpu` is ignored"),
        (script("--requeue"), 2, "--rerun-when-lost"),
        (script("-c 2\n-c 4"), 2, "`--cpus-per-task=2` is replaced by the one on line 3"),
        (script("-o $HOME/log"), 2, "no variable is expanded"),
        (script("--export=NOT_SET_HERE"), 2, "NOT_SET_HERE is not set"),
        (script("--gres=gpu:large:1"), 2, "LARGE is no known model"),
        (script("-c 2") + "#SBATCH -c 4", 4, "it follows the command on line 3"),
        ("  #SBATCH -c 4".into(), 1, "starts its line"),
        ("#sbatch -c 4".into(), 1, "in capitals"),
    ] {
        let (_, findings) = interpret(&text);
        assert_eq!(findings.refusals, []);
        assert_only(&findings.warnings, line, cause);
    }
}

#[test]
fn a_directive_that_is_commented_out_is_none() {
    let (spec, findings) = interpret("##SBATCH -N 2\n# SBATCH -N 2\n#sbatch this file\n# srun a");
    assert_eq!((spec, findings.warnings, findings.refusals), (None, vec![], vec![]));
}

#[test]
fn a_script_that_calls_srun_is_for_slurm_even_without_a_directive() {
    for (text, is_for_slurm) in [
        ("srun a", true),
        ("cd x && A=1 time srun a # why", true),
        ("echo $#; x=$(srun a)", true),
        ("echo srun", false),
        ("true # then; srun a", false),
    ] {
        let (spec, findings) = interpret(text);
        assert_eq!((spec.is_some(), findings), (is_for_slurm, Findings::default()), "{text}");
    }
}

#[test]
fn an_srun_that_is_called_by_its_absolute_path_is_refused() {
    let (_, findings) = interpret(&(script("-c 2") + "ls /usr/bin/srun\ncd x; /usr/bin/srun a"));

    assert_only(&findings.refusals, 5, "`/usr/bin/srun` would be Slurm's own");
}

#[test]
fn a_flag_that_overrides_a_directive_changes_its_variable_too() {
    let flags = Spec {
        gpu: Some("T4:4".into()),
        cpus: Some(crate::job::Cores::InAll(2.0)),
        ..Default::default()
    };
    let script = || spec("--gpus=a100:2 --cpus-per-gpu=3 --tasks-per-node=1");
    let expected = |more: &[(&str, &str)]| {
        let tasks =
            ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"].map(|name| (name, "1"));
        tasks.iter().chain(more).map(|&(name, value)| (name.into(), value.into())).collect()
    };

    assert_eq!(
        requested_variables(&script()),
        expected(&[("SLURM_GPUS", "a100:2"), ("SLURM_CPUS_PER_GPU", "3")])
    );
    assert_eq!(
        requested_variables(&flags.over(script())),
        expected(&[("SLURM_GPUS", "4"), ("SLURM_CPUS_PER_TASK", "2")])
    );
}
