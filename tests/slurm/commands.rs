//! Slurm's commands, with the command lines that tools send.

use serde_json::{Value, json};

use super::cluster;
use crate::lab::{Lab, UNTIL_GO, in_repository, until};

async fn ok(lab: &Lab, script: &str) -> String {
    lab.sh(script).await.succeeded()
}

/// `real_tools` holds the same transcript to a real Slurm.
#[tokio::test]
async fn a_session_prints_what_it_does_on_slurm() {
    let lab = cluster(1).await;

    let printed =
        ok(&lab, &format!("bash {}", in_repository("tests/slurm/session.sh").display())).await;

    assert_eq!(printed, include_str!("session.txt"));
}

#[tokio::test]
async fn sacct_tells_how_each_job_has_ended() {
    let lab = cluster(1).await;
    let submits = "sbatch -QW -J fine -G1 --wrap true; ! sbatch -QW -J bad --wrap 'exit 3'; ! sbatch -QW -J late -t 0:01 --wrap 'sleep 1000'
        sbatch -Q -J skipped -d afterok:3 --wrap true; sbatch -Q -J sweep -H -a 0-9%4 --wrap true
        scontrol release 6_3; $0 wait 6_3 >/dev/null; scancel 6_9";
    ok(&lab, submits).await;

    for (line, printed) in [
        (
            "sacct -X -P -o JobID,JobIDRaw,JobName,State,ExitCode,NodeList",
            "JobID|JobIDRaw|JobName|State|ExitCode|NodeList\n2|2|fine|COMPLETED|0:0|gpu-1\n3|3|bad|FAILED|3:0|gpu-1\n\
             4|4|late|TIMEOUT|0:15|gpu-1\n5|5|skipped|CANCELLED|0:0|None assigned\n6_[0-2,4-8%4]|6|sweep|PENDING|0:0|None assigned\n\
             6_3|9|sweep|COMPLETED|0:0|gpu-1\n6_9|15|sweep|CANCELLED|0:0|None assigned\n",
        ),
        (
            "sacct -X --noheader --format=jobid,state%20 --job '2,6_4'",
            "2                       COMPLETED \n6_4                       PENDING \n",
        ),
        (
            "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime now-2days --endtime now --name bad",
            "3|FAILED\n",
        ),
        ("sacct -nP -s F,TO -o jobid", "3\n4\n"),
        ("sacct -nP -S now+1hour -o jobid", "6_[0-2,4-8%4]\n"),
        (
            "sacct -nP -j 2 -o AllocTRES,Timelimit,Account",
            "cpu=1,gres/gpu=1,mem=0,node=1|UNLIMITED|admin\n",
        ),
        ("sacct -n -j 999", ""),
        ("sacctmgr -n -s list user $(id -un) format=account%8", "   admin \n"),
        ("$0 jobs 6_3,2 | cut -d' ' -f1 | xargs", "ID 2 9\n"),
    ] {
        assert_eq!(ok(&lab, line).await, printed, "{line}");
    }
    lab.sh("sacct -o JobID,Nonsense").await.failed(1, "Invalid field requested: `Nonsense`");
    lab.cli("show 6_10").await.failed(1, "array 6 has no index 10");
}

#[tokio::test]
async fn the_command_lines_of_nextflow_and_batchspawner_work() {
    let lab = cluster(1).await;
    let header = "#SBATCH -J nf-ALIGN_(1)\n#SBATCH -o .command.log\n#SBATCH --no-requeue\n#SBATCH --signal B:USR2@30\n\
        #SBATCH -c 2\n#SBATCH -t 01:00:00\n#SBATCH --mem 1024M\n#SBATCH -p queue";
    lab.write(".command.run", format!("#!/bin/bash\n{header}\necho begun; {UNTIL_GO}"));

    assert_eq!(ok(&lab, "sbatch .command.run").await, "Submitted batch job 2\n");
    let spawn = "printf '#!/bin/bash\\n#SBATCH --chdir=/\\n#SBATCH -o /dev/null\\n#SBATCH --export=PATH,A=1\\n#SBATCH --get-user-env=L\\nsleep 1000' | sbatch --parsable";
    assert_eq!(ok(&lab, spawn).await, "3\n");

    let status = "squeue --noheader -o '%i %t' -t all -p queue -u $(id -un)";
    until("both run", async || ok(&lab, status).await == "2 R\n3 R\n").await;
    assert_eq!(ok(&lab, "squeue -h -j 3 -o '%T %B'").await, "RUNNING gpu-1\n");
    ok(&lab, "touch go; scancel 3 999").await;
    until("both have ended", async || ok(&lab, status).await == "2 CD\n3 CA\n").await;
    assert_eq!(lab.lines(".command.log"), ["begun"]);
    assert_eq!(lab.json("show 2").await["warning_signal"], "B:USR2@30s");
}

#[tokio::test]
async fn a_script_submits_its_successor_and_asks_about_it() {
    let lab = cluster(1).await;
    lab.write("own_env", "echo >> sourced");
    lab.write(
        "chain.sh",
        "#!/bin/bash\n#SBATCH -J chain -d singleton -o out --open-mode=append\nexport TMPDIR=$SLURM_TMPDIR\n\
         echo link $1 $(echo $PATH | grep -o '[.]slurm/commands' | wc -l) $(sinfo -h -o %P)\n\
         [ $1 = 3 ] || squeue -h -o '%T %r' -j $(sbatch --parsable chain.sh $(($1 + 1)))\n[ $1 != 3 ] || touch done",
    );

    ok(&lab, "BASH_ENV=$PWD/own_env sbatch chain.sh 1").await;

    lab.sees("done").await;
    lab.ok("wait 2-4").await;
    let waits = "PENDING Dependency";
    assert_eq!(
        lab.lines("out"),
        ["link 1 1 accelbus*", waits, "link 2 1 accelbus*", waits, "link 3 1 accelbus*"]
    );
    assert_eq!(lab.lines("sourced").len(), 3);
}

#[tokio::test]
async fn a_dependency_tells_an_array_from_its_first_job_and_singletons_take_turns() {
    let lab = cluster(1).await;
    let alone = "mkdir alone && sleep 0.2 && rmdir alone";
    lab.write("sweep.sh", "#!/bin/sh\n[ $SLURM_ARRAY_TASK_ID != 2 ]");

    ok(&lab, "sbatch -a 0-2 sweep.sh; for on in 2_0 2:2_1 2_0:2_1; do sbatch -d afterok:$on --wrap true; done").await;
    ok(&lab, &format!("for a in '' '' -a1-2 ''; do sbatch -J one -d singleton $a --wrap '{alone}' & done; wait")).await;

    lab.cli("wait 2-12").await;
    let states = ok(&lab, "sacct -nP -o state -j 5,6,7; sacct -nP -o state --name one").await;
    assert_eq!(states, format!("COMPLETED\nCANCELLED\n{}", "COMPLETED\n".repeat(6)));
}

#[tokio::test]
async fn the_first_job_of_an_array_finds_its_script_and_cancels_only_itself() {
    let lab = cluster(1).await;
    let script = "#!/bin/sh\nscontrol show job $SLURM_JOB_ID | sed -n 's/ *Command=//p' >> paths
        [ $SLURM_ARRAY_TASK_ID = 1 ] || { scancel $SLURM_JOB_ID; sleep 1000; }";
    let path = lab.write("jobs/own.sh", script).display().to_string();

    lab.sh("sbatch --wait -a 0-1%1 jobs/own.sh").await;

    assert_eq!(ok(&lab, "sacct -nP -o state | cut -c1-9").await, "CANCELLED\nCOMPLETED\n");
    assert_eq!(lab.lines("paths"), [path.as_str(); 2]);
    // Snakemake passes these words without a shell, and would take the whole output for an account.
    assert_eq!(lab.sh("sacct -n -o account '|' tail").await.status, 1);
}

#[tokio::test]
async fn the_first_job_of_an_array_requeues_only_itself() {
    let lab = cluster(1).await;
    let script = format!("echo $SLURM_ARRAY_TASK_ID ${{SLURM_RESTART_COUNT-0}} >> ran
        [ $SLURM_ARRAY_TASK_ID$SLURM_RESTART_COUNT != 0 ] || {{ until grep -q ^1 ran; do sleep 0.02; done; scontrol requeue $SLURM_JOB_ID; sleep 1000; }}
        [ $SLURM_ARRAY_TASK_ID = 1 ] || touch go; {UNTIL_GO}");

    ok(&lab, &format!("sbatch -W --requeue -a 0-1 --wrap '{script}'; sort -o ran ran")).await;

    assert_eq!(lab.lines("ran"), ["0 0", "0 1", "1 0"]);
    assert_eq!(lab.json("show 2").await["rerun_when_lost"], true);
}

#[tokio::test]
async fn a_partition_or_a_constraint_selects_the_hosts_that_have_such_a_label() {
    let lab = cluster(2).await;
    lab.ok("host label gpu-2 partition=long network=ib fast").await;
    let warnings = async |directive: &str, rest: &str| {
        lab.write("job.sh", format!("#!/bin/bash\n#SBATCH {directive}\n{rest}"));
        serde_json::from_str::<Value>(&lab.ok("submit --json job.sh").await).unwrap()["warning_codes"].take()
    };
    until("the tracker knows the labels", async || warnings("-p long", "").await.is_null()).await;

    for directive in ["-p long", "-C IB", "-C fast"] {
        assert_eq!(warnings(directive, "").await, json!(null));
        assert_eq!(lab.json("wait last").await[0]["host"], "gpu-2", "{directive}");
    }

    assert_eq!(warnings("-p short", "").await, json!(["selector_ignored"]));
    assert_eq!(warnings("-n 1", "module load cuda/12").await, json!(["no_modules"]));
    assert_eq!(
        ok(&lab, "sinfo -o '%P %D %G %N'").await,
        "PARTITION NODES GRES NODELIST\naccelbus* 2 gpu:a100:2 gpu-[1-2]\nlong 1 gpu:a100:2 gpu-2\n"
    );
}

#[tokio::test]
async fn installing_replaces_no_other_program() {
    let lab = Lab::new();
    lab.write("taken/squeue", "Slurm's own");

    lab.cli("slurm install taken").await.failed(1, "already has squeue");
    assert!(lab.cli("slurm install elsewhere").await.stderr.contains("first on your PATH"));
    for _ in 0..2 {
        assert_eq!(lab.cli("slurm install bin").await.stderr, "");
    }

    assert_eq!(std::fs::read_dir(lab.path("taken")).unwrap().count(), 1);
    lab.sh("squeue").await.failed(1, "squeue: error: there is no deployment");
}

#[tokio::test]
async fn with_aftercorr_each_job_waits_only_for_the_one_with_its_index() {
    let lab = cluster(1).await;
    let submits = "sbatch -Q -H -a 1-4 --wrap '[ $SLURM_ARRAY_TASK_ID != 2 ]'; scontrol release 2_4; $0 wait 2_4 >/dev/null
        sbatch -Q -a 1-5 -d aftercorr:2 --wrap true; $0 wait 6_4 >/dev/null; scontrol release 2_1 2_2; $0 wait 6_1 >/dev/null";
    ok(&lab, submits).await;
    let admin = lab.admin().await;
    admin.wait(7, "completed").await;

    let jobs = lab.json("jobs --array 6").await;

    // The last has no match, and so comes after the whole array.
    let outcomes =
        Value::from_iter(jobs.as_array().unwrap().iter().map(|job| job["outcome"].clone()));
    assert_eq!(outcomes, json!(["succeeded", "skipped", null, "succeeded", "skipped"]));
    ok(&lab, "scontrol release 2_3").await;
    assert_eq!(admin.wait(8, "completed").await["outcome"], "succeeded");
}
