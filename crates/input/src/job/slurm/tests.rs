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
        "-J b\n-c 4 -N 1-2\n\n-vJ a",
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
        ("--gres=gpu:volta:1", "Volta:1"),
        ("--gres=gpu:titanx:2", "Titan-X:2"),
        ("--gres=gpu:k40:1", "K40:1"),
        ("--gres=gpu:1,gpumem:20g", "20GB:1"),
        ("--gres=gpu:2,VRAM:24G", "24GB:2"),
        ("--gres=gpu:1,min-cuda-cc:80", "sm80:1"),
        ("-G 1 -p gpu-a100-80", "A100-80GB:1"),
        ("-G 1 -p v100q,gpu_t4", "V100,T4:1"),
        ("-G 1 -p gpua100 -C a100_80gb", "A100-80GB:1"),
        ("-G 1 -C '[v100|a100]'", "V100,A100:1"),
        ("-G 1 -p gpu -C ib", "1"),
        ("-G 1 -p a100_1,a100_2", "A100:1"),
        ("-G 1 -p n1s8-t4-1", "T4:1"),
        ("-G 1 -C GPU_SKU:L40S", "L40S:1"),
        ("--gres=gpu:ampere:1 -C a40", "A40:1"),
        ("--gres=gpu:tesla:2", "2"),
    ] {
        assert_eq!(spec(options).gpu.unwrap(), gpu, "{options}");
    }
}

#[test]
fn each_node_gets_what_its_tasks_need() {
    for (options, nodes, cores, gpu, tasks) in [
        ("-N 1 -n 4 --gres=gpu:1", None, Some(4.0), Some("1"), "4"),
        ("-N 2", Some(2), None, None, ""),
        ("-N 2 --ntasks-per-node=4 -c 3 --gres=gpu:4", Some(2), Some(12.0), Some("4"), "4(x2)"),
        ("-n 8 --ntasks-per-node=4 --gpus-per-task=1", Some(2), Some(4.0), Some("4"), "4(x2)"),
        ("-N 3 -n 4", Some(3), Some(2.0), None, "2,1(x2)"),
        ("-N 4 -n 2", Some(2), None, None, "1(x2)"),
        ("-N 2 -G 8", Some(2), None, Some("4"), ""),
        ("-G 16 --gpus-per-node=8", Some(2), None, Some("8"), ""),
        ("-G 4 --gpus-per-task=2", None, Some(2.0), Some("4"), "2"),
        ("-G 2 --ntasks-per-gpu=3", None, Some(6.0), Some("2"), "6"),
        ("-n 2 --tres-per-task=cpu=3,gres/gpu=1", None, Some(6.0), Some("2"), "2"),
    ] {
        let spec = spec(options);
        let layout = requested_variables(&spec).remove("SLURM_TASKS_PER_NODE").unwrap_or_default();
        assert_eq!(
            (spec.nodes, spec.resources().cpu, spec.gpu.as_deref(), &*layout),
            (nodes, cores, gpu, tasks),
            "{options}"
        );
    }
}

#[test]
fn a_partition_or_a_feature_that_names_no_model_is_left_to_the_broker() {
    assert_eq!(spec("-p gpu -C ib&a100 -G 1").selectors, ["ib", "gpu"]);
    assert_eq!(spec("-p a100").selectors, ["a100"]);
    assert_eq!(spec("-p accelbus").selectors, [""; 0]);
    assert_eq!(spec("-C no_v100 -G 1").selectors, ["no_v100"]);
    assert_eq!(spec("-p gpu-a100 -G v100:1").selectors, ["gpu-a100"]);
    assert_eq!(spec("-p gpu-a100 -G 1").optional_selectors, ["gpu-a100"]);
}

#[test]
fn a_layout_that_no_step_can_honour_is_refused_only_for_several_tasks() {
    for option in ["--gpu-bind=mask_gpu:0x1", "-m plane=4", "--tres-bind=gpu:closest"] {
        let counts = ["-n 1", "-n 2"].map(|tasks| {
            let (spec, findings) = super::interpret(&format!("#SBATCH {option} {tasks}\n"));
            assert!(spec.unwrap().slurm.variables.is_empty());
            (findings.warnings.len(), findings.refusals.len())
        });
        assert_eq!(counts, [(1, 0), (0, 1)], "{option}");
    }
}

#[test]
fn a_time_to_begin_has_slurms_forms() {
    let now = "2027-03-01T10:30:00+01:00[+01:00]".parse().unwrap();
    for (text, utc) in [
        ("now+90", "2027-03-01T09:31:30Z"),
        ("NOW+1hour", "2027-03-01T10:30:00Z"),
        ("now-2days", "2027-02-27T09:30:00Z"),
        ("16:00", "2027-03-01T15:00:00Z"),
        ("9:00", "2027-03-02T08:00:00Z"),
        ("4:30 PM", "2027-03-01T15:30:00Z"),
        ("midnight", "2027-03-01T23:00:00Z"),
        ("tomorrow", "2027-03-01T23:00:00Z"),
        ("2027-04-05", "2027-04-04T23:00:00Z"),
        ("2027-04-05T12:34:56", "2027-04-05T11:34:56Z"),
        ("04/05/27-12:00", "2027-04-05T11:00:00Z"),
    ] {
        assert_eq!(times::read_at(text, times::Day::Next, &now), utc.parse().ok(), "{text}");
    }
}

#[test]
fn the_command_line_takes_precedence_over_the_variables_and_those_over_the_script() {
    let variable =
        |name: &str| ["SBATCH_JOB_NAME", "SBATCH_TIMELIMIT"].contains(&name).then(|| "7".into());
    let words = ["-J", "typed", "--mem-per-cpu", "1G", "job.sh", "-J", "its-own"].map(String::from);
    let line = CommandLine::of_sbatch(words.into(), variable).unwrap();

    let (spec, findings) = line.job(&script("-J written -t 5 --mem=8G -c 2"));

    assert_eq!(
        (findings, &line.operands[1..]),
        (Findings::default(), &["-J", "its-own"].map(String::from)[..])
    );
    assert_eq!(
        (spec.resources().memory_gb, spec.time_limit, spec.name),
        (Some(2.0), Some(Duration::from_secs(420)), Some("typed".into()))
    );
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
fn each_kind_of_dependency_has_its_list() {
    let ids = |ids: &[&str]| ids.iter().map(|id| id.parse().unwrap()).collect::<Vec<Ids>>();
    let spec = spec("-d afterok:7:8_2,afterany:9,aftercorr:10,11,afternotok:12,after:13,singleton");
    assert_eq!(
        [spec.after, spec.after_any, spec.after_failure, spec.after_start],
        [ids(&["7", "8_2"]), ids(&["9", "11"]), ids(&["12"]), ids(&["13"])]
    );
    assert_eq!(spec.after_matching, [10.try_into().unwrap()]);
    assert!(spec.is_singleton);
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
        ("-N 129", "at most 128 nodes"),
        ("-N 2 -n 8 --ntasks-per-node=2", "--ntasks is more than"),
        ("-n 100 --gpus-per-task=1", "at most 64 cards"),
        ("--begin=soon", "write now+1hour"),
        ("--signal=KILL@60", "no program can handle"),
        ("--deadline=16:00", "too late"),
        ("-i in.txt", "no standard input"),
        ("hetjob", "each part"),
        ("-d afterok:7?afterok:8", "can wait only"),
        ("-d after:7+10", "a delay cannot"),
        ("-d afterbuffer:7", "write afterok"),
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
        (script("-q high"), 2, "`--qos=high` is ignored"),
        (script("-p short,long"), 2, "the choice of `short` or `long` is ignored"),
        (script("-N 2 -G 3"), 2, "the job has more than 3"),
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
            ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"]
                .map(|name| (name, "1"));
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
