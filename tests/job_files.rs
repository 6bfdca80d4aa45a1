//! Job flags, job files and scripts, mostly through `submit --dry-run`.

use std::{collections::BTreeSet, ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use serde_json::{Value, json};

use crate::lab::{Lab, Ran, in_repository};

async fn request(lab: &Lab, line: &str) -> Value {
    serde_json::from_str(&lab.ok(&format!("submit --dry-run {line}")).await).unwrap()
}

#[track_caller]
fn assert_has(request: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&request[field], value, "`{field}` of {request:#}");
    }
}

#[tokio::test]
async fn a_dry_run_shows_each_flag() {
    let lab = Lab::new();
    lab.write("a.env", "A=1\nB=1\nC=1\n");
    lab.write("b.env", "\u{feff}B=2\r\nC=2\r\n");
    let flags = "--env C=3 --env-file a.env --env-file b.env --retries 2 --rerun-when-lost \
                 --array 1-100%8 --after 7,9-12 --after last --after-any 3";
    let expected = json!({
        "command": ["echo", "--", "--gpu"], "cwd": lab.path("a.env").parent(), "keep_cwd": false,
        "env": ["A", "B", "C"], "keep_env": ["A", "B", "C"], "inherited_variables": 1,
        "retries": 2, "rerun_when_lost": true, "array": "1-100%8",
        "after": [7, "9-12", "last"], "after_any": [3],
    });
    assert_has(&request(&lab, &format!("{flags} -- echo -- --gpu")).await, expected);
}

#[tokio::test]
async fn a_dry_run_prints_no_value_of_a_variable_from_any_source() {
    let lab = Lab::new();
    lab.write("a.env", "FILE=hunter2\nPASSED\n");
    lab.write("job.yaml", "env: {KEY: hunter2, PASSED: }\nenv_file: a.env\ncommand: [ls]");
    lab.write("slip.yaml", "env: {KEY=hunter2}\ncommand: [ls]");
    lab.write(
        "job.sh",
        "#!/usr/bin/env -S LINE=hunter2 sh\n#PBS -v PBS=hunter2\n#SBATCH --export=ALL,DIRECTIVE=hunter2\n\
         export BODY=hunter2\n#SBATCH --export=LATE=hunter2\n",
    );
    lab.write("space.sh", "#SBATCH --export=A=1 B=hunter2\n");
    lab.write("dash.sh", "#SBATCH -export=A=hunter2\n");
    for (flags, status, named) in [
        ("--env-file a.env -- ls", 0, "FILE"),
        ("--env FLAG=hunter2 --env PASSED -- ls", 0, "FLAG"),
        ("--image alpine --env-file a.env -- ls", 0, "PASSED"),
        ("-f job.yaml", 0, "KEY"),
        ("job.sh", 0, "DIRECTIVE"),
        ("-f slip.yaml", 2, "KEY"),
        ("space.sh", 2, "`B=...`"),
        ("dash.sh", 2, "needs two dashes"),
        ("--env BINARY -- ls", 2, "BINARY"),
    ] {
        for format in ["", "--json"] {
            let mut command = lab.command(&format!("submit --dry-run {format} {flags}"));
            command.env("PASSED", "hunter2").env("BINARY", OsStr::from_bytes(b"hunter2\xff"));
            let ran = Ran::of(command).await;
            let printed = format!("{}{}", ran.stdout, ran.stderr);
            assert_eq!(ran.status, status, "{flags}: {printed}");
            assert!(printed.contains(named) && !printed.contains("hunter2"), "{flags}: {printed}");
        }
    }
}

#[tokio::test]
async fn a_job_gets_each_variable_from_the_source_that_takes_precedence() {
    let lab = Lab::with("").await;
    let report = "echo $A $B $C $D $E $F >$SLURM_SUBMIT_DIR/seen";
    lab.write("job.sh", format!("#SBATCH --export=ALL,A=script,B=script\n{report}\n"));
    lab.write("job.env", "B=env_file\nC=env_file\n");
    lab.write("job.yaml", "env: {C: file, D: file}\nenv_file: job.env\n");
    lab.write("a.env", "D=a\nE=a\n");
    lab.write("b.env", "\u{feff}E=b\r\nF=b\r\n");

    lab.ok("submit -f job.yaml --env F=flag --env-file a.env --env-file b.env job.sh").await;

    lab.ok("wait last").await;
    assert_eq!(lab.lines("seen"), ["script env_file file a b flag"]);
}

#[tokio::test]
async fn a_container_or_an_upload_does_not_start_in_this_folder() {
    let lab = Lab::new();
    lab.write("code/train.py", "");
    let code = lab.path("code");
    let mounts = [format!("{}:/in:ro", code.display()), "/data:/data".into()];
    for (flags, expected) in [
        (
            "--image alpine --mount ./code:/in:ro --mount /data --env A=1",
            json!({"cwd": null, "mounts": mounts, "env": ["A"], "inherited_variables": 0}),
        ),
        ("--image alpine --cwd /app", json!({"cwd": "/app", "keep_cwd": true})),
        ("--upload", json!({"cwd": null, "upload": code.parent(), "inherited_variables": 1})),
        ("--upload --image a --cwd code", json!({"cwd": null, "keep_cwd": false, "upload": code})),
    ] {
        assert_has(&request(&lab, &format!("{flags} -- true")).await, expected);
    }
}

#[tokio::test]
async fn flags_win_over_the_file_and_the_file_over_the_script() {
    let lab = Lab::new();
    let script = "#!/bin/sh\n#SBATCH -J script -G 1 -c 1 -t 1 --mem-per-cpu=2G\n\
                  #SBATCH --export=ALL,A=script,B=script,C=script\necho\n";
    lab.write("job.sh", script);
    lab.write("job.yaml", "name: file\ncpus: 2\ngpu: 2\nenv: {B: file, C: file}\ncommand: ls");
    let mut command = lab.command("submit --dry-run -f job.yaml --cpus 3 --env C=flag job.sh -x 1");
    command.env("SLURM_JOB_ID", "99");
    let request = serde_json::from_str(&Ran::of(command).await.succeeded()).unwrap();
    let expected = json!({
        "name": "file", "command": ["job.sh", "-x", "1"], "slurm": true,
        "script": {"first_line": "#!/bin/sh", "bytes": script.len()},
        "resources": {"gpu": "2", "cpu": 3.0, "memory_gb": 6.0}, "time_limit_ms": 60_000,
        "env": ["A", "B", "C", "SLURM_CPUS_PER_TASK", "SLURM_GPUS", "SLURM_MEM_PER_CPU", "SLURM_SUBMIT_DIR"],
        "inherited_variables": 1,
    });
    assert_has(&request, expected);
}

#[tokio::test]
async fn paths_in_a_file_start_from_its_folder() {
    let lab = Lab::new();
    lab.write("jobs/.env", "A=1\nB=1");
    lab.write("jobs/a.yaml", "env: {B: 2}\nenv_file: .env\ncwd: ../jobs\ncommand: [ls]");
    lab.write("jobs/b.yaml", "image: alpine\nmounts: ['.:/app', '~/data:/in:ro']\ncommand: [ls]");
    let expected = json!({"cwd": lab.path("jobs"), "keep_cwd": false, "env": ["A", "B"]});
    assert_has(&request(&lab, "-f jobs/a.yaml").await, expected);
    let mounts = [lab.path("jobs:/app"), lab.path("data:/in:ro")];
    assert_has(&request(&lab, "-f jobs/b.yaml").await, json!({"mounts": mounts}));
}

#[tokio::test]
async fn a_script_is_sent_as_a_shell_can_run_it() {
    let lab = Lab::new();
    for (flags, saved, sent) in [
        ("", "\u{feff}#!/bin/sh\r\necho\r\n", "#!/bin/sh\necho\n"),
        ("", "\n#!/bin/sh\necho", "#!/bin/sh\necho"),
        ("", "echo\n", "#!/bin/bash\necho\n"),
        ("--image alpine", "echo\n", "#!/bin/sh\necho\n"),
    ] {
        lab.write("bin/go", saved);
        let script = json!({"first_line": sent.lines().next(), "bytes": sent.len()});
        let expected =
            json!({"script": script, "name": "go", "command": ["go", "--gpu", "0"], "slurm": null});
        assert_has(&request(&lab, &format!("{flags} bin/go -- --gpu 0")).await, expected);
    }
}

#[tokio::test]
async fn a_directive_that_is_not_honoured_is_named_with_its_line() {
    let lab = Lab::new();
    lab.write("a.sh", "#!/bin/sh\n#SBATCH -q long\n");
    lab.cli("submit --dry-run a.sh").await.failed(0, "a.sh, line 2: `--qos=long` is ignored");
    lab.write("b.sh", "#!/bin/sh\n#SBATCH -N 999\n#SBATCH --test-only\n");
    let ran = lab.cli("submit b.sh").await;
    ran.failed(2, "b.sh, line 2: `--nodes=999` cannot be honoured")
        .failed(2, "line 3: `--test-only`");
}

#[tokio::test]
async fn a_slip_is_answered_with_the_way_to_write_it() {
    let lab = Lab::new();
    lab.write("job.sh", "echo");
    lab.write("job.yaml", "gpu: 1");
    lab.write("train.py", "print()");
    lab.write("program", b"\x7fELF\0");
    lab.write("large", "#".repeat(300_000));
    lab.write("latin.sh", b"\n# caf\xe9");
    for (line, cause) in [
        ("run python train.py --gpu 1", "`--` before the command"),
        ("run --gpu 1", "there is no command"),
        ("run -f job.yaml", "give job.yaml a `command`"),
        ("run -f large", "larger than the limit of 256 KB"),
        ("submit python train.py --name a", "`-- python train.py --name a`"),
        ("submit train.py", "`-- python train.py`"),
        ("submit job.yaml", "`-f job.yaml`"),
        ("submit ./program", "`-- ./program`"),
        ("submit ./large", "`-- ./large`"),
        ("submit latin.sh", "latin.sh, line 2: it is not UTF-8"),
        ("submit job.sh --dry-run", "put it before job.sh"),
        ("submit --mount /data -- ls", "name an image"),
        ("submit --image alpine --cwd src -- ls", "inside the container"),
        ("submit --upload --cwd none -- ls", "is no folder"),
        ("submit --env-file none -- ls", "cannot read none"),
    ] {
        lab.cli(line).await.failed(2, cause);
    }
}

#[tokio::test]
async fn a_job_file_runs() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    lab.write("job.yaml", "gpu: 2\nenv:\n  V: 1.10\ncommand: echo $V $ACCELBUS_GPU_COUNT");
    assert_eq!(lab.ok("run -f job.yaml").await, "1.10 2\n");
    assert_eq!(lab.ok("submit -f job.yaml -- true").await, "3\n");
}

#[tokio::test]
async fn the_published_schema_is_up_to_date() {
    let published = fs::read_to_string(in_repository("docs/job.schema.json")).unwrap();
    let is_same = Lab::new().ok("submit --schema").await == published;
    assert!(is_same, "run `scripts/dev regenerate`");
}

#[tokio::test]
async fn the_schema_and_the_command_agree_on_the_example_and_on_bad_files() {
    let (lab, mut schemas) = (Lab::new(), boon::Schemas::new());
    let path = fs::canonicalize(in_repository("docs/job.schema.json")).unwrap();
    let schema = boon::Compiler::new().compile(path.to_str().unwrap(), &mut schemas).unwrap();
    let example = fs::read_to_string(in_repository("examples/job.yaml")).unwrap();
    for (text, is_good) in [
        (example.as_str(), true),
        ("{command: [ls], time-limit: 1h, resources: {gpus: 2, hosts: [a]}}", true),
        ("{command: ls, gpuu: 1}", false),
        ("{command: ls, memory: 16}", false),
        ("{command: ls, grace: soon}", false),
        ("{command: ls, priority: 300}", false),
        ("{command: ls, env: {A: [1]}}", false),
        ("{command: []}", false),
    ] {
        let job: Value = serde_saphyr::from_str(text).unwrap();
        assert_eq!(schemas.validate(&job, schema).is_ok(), is_good, "{text}");
        lab.write("job.yaml", text);
        let ran = lab.cli("submit --dry-run -f job.yaml").await;
        assert_eq!(ran.status, if is_good { 0 } else { 2 }, "{text}: {ran:?}");
    }
}

#[tokio::test]
async fn flags_and_keys_copy_a_jobs_output_to_files() {
    let lab = Lab::with("").await;
    let both = "echo out; echo err >&2";
    lab.write(
        "job.yaml",
        format!("command: {both}\nstdout-file: all\nstderr_file: all\nappend_to_files: yes"),
    );
    lab.write("job.sh", format!("#!/bin/sh\n#SBATCH --output=unused\n{both}"));
    lab.write("all", "before\n");
    lab.write("2.out", "before\n");

    lab.ok(&format!("run --stdout-file %j.out --stderr-file %j.err -- sh -c '{both}'")).await;
    lab.ok("run -f job.yaml").await;
    lab.ok("submit --stdout-file script.out job.sh").await;
    lab.ok("wait last").await;

    assert_eq!([lab.lines("2.out"), lab.lines("2.err")], [["out"], ["err"]]);
    let sorted = |name| BTreeSet::from_iter(lab.lines(name));
    assert_eq!(Vec::from_iter(sorted("all")), ["before", "err", "out"]);
    assert_eq!(Vec::from_iter(sorted("script.out")), ["err", "out"], "as under `sbatch --output`");
    assert!(!lab.path("unused").exists());
}

#[tokio::test]
async fn no_output_file_loses_what_it_holds_to_an_array_or_to_a_job_that_cannot_start() {
    let lab = Lab::with("").await;
    lab.write("kept", "before\n");
    lab.write("job.yaml", "stdout_file: ~/log\ncommand: [ls]");

    lab.cli("run --stdout-file kept -- no-such-program").await.failed(127, "was not found");
    lab.cli("run --stdout-file kept --stderr-file kept/x -- true")
        .await
        .failed(126, "cannot write");
    lab.cli("run --cwd missing --stdout-file log -- true").await.failed(126, "missing");
    lab.ok("submit --array 1-3 --stdout-file all -- printenv ACCELBUS_ARRAY_INDEX").await;
    lab.ok("wait last").await;
    let halves = "printf a; printf b >&2; sleep 0.2; echo a; echo b >&2";
    lab.ok(&format!("run --stdout-file both --stderr-file both -- sh -c '{halves}'")).await;

    let sorted = |name| Vec::from_iter(BTreeSet::from_iter(lab.lines(name)));
    assert_eq!(lab.lines("kept"), ["before"]);
    assert!(!lab.path("missing").exists());
    assert_eq!(sorted("all"), ["1", "2", "3"]);
    assert_eq!(sorted("both"), ["aa", "bb"]);
    assert!(request(&lab, "-f job.yaml").await["stdout_file"].as_str().unwrap().starts_with('/'));
}

#[tokio::test]
async fn a_named_pipe_with_a_slow_reader_gets_all_of_a_jobs_output() {
    let lab = Lab::with("").await;
    let pipe = lab.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut reader = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();

    lab.ok("submit --stdout-file pipe -- sh -c 'head -c 200000 /dev/zero; touch printed'").await;
    // The job has now printed more than the pipe holds.
    lab.sees("printed").await;
    let reading = tokio::task::spawn_blocking(move || {
        std::io::Read::read_exact(&mut reader, &mut vec![1; 200_000])
    });

    lab.ok("wait last").await;
    reading.await.unwrap().unwrap();
}
