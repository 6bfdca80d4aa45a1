//! Arrays, pipelines and retries.

use serde_json::json;

use crate::lab::{Lab, UNTIL_GO, until};

#[tokio::test]
async fn a_pipeline_with_a_sweep_in_the_middle_runs_and_one_failure_for_good_skips_its_end() {
    let lab = Lab::with("--simulate-gpus H100:8").await;
    let admin = lab.admin().await;
    // The first try of index 13 always fails, and every try of `$BAD`.
    lab.write(
        "train.sh",
        r#"i=$ACCELBUS_ARRAY_INDEX; test -e prepared || exit 9
        mkdir card-$CUDA_VISIBLE_DEVICES && ls -d card-* 2> /dev/null | wc -l >> at-once; rmdir card-$CUDA_VISIBLE_DEVICES
        [ $i = "$BAD" ] || [ $i.$ACCELBUS_ATTEMPT = 13.1 ] && exit 3
        echo $i >> trained"#,
    );
    let pipeline = async |bad: &str| {
        lab.ok(&format!("submit -- sh -c '{UNTIL_GO}; rm -f trained; touch prepared'")).await;
        let sweep = lab.ok(&format!("submit --after last --array 1-100%4 --gpu 1 --retries 1 --env BAD={bad} -- sh train.sh")).await;
        let report =
            lab.submit(&format!("--after {sweep} -- sh -c 'sort -un trained | wc -l'")).await;
        (sweep, report)
    };

    let (sweep, report) = pipeline("none").await;
    assert_eq!((sweep.as_str(), report), ("3-102\n", 103));
    assert!(admin.waits_because(50, "dependencies").await.contains("waits for job 2 to succeed"));
    assert!(
        admin.waits_because(103, "dependencies").await.contains("waits for array 3 to succeed")
    );
    let queue = lab.ok("jobs").await;
    assert!(
        queue.lines().count() == 4 && queue.contains("3-102  queued (dependencies)"),
        "{queue}"
    );
    lab.write("go", "");
    lab.ok("wait 2-103").await;
    assert_eq!(lab.ok("logs 103").await, "100\n");
    assert_eq!(lab.json("show 15").await["attempt"], 2);

    let (sweep, report) = pipeline("57").await;
    let clean_up = lab.submit(&format!("--after-any {sweep} -- sh -c 'wc -l < trained'")).await;
    let last = admin.wait(report, "completed").await;
    assert_eq!(
        (&last["outcome"], &last["message"]),
        (&json!("skipped"), &json!("not run, since job 161 (105_57) failed"))
    );
    assert_eq!(admin.log(clean_up, "stdout").await, b"99\n");
    assert!(lab.lines("at-once").iter().all(|count| count.parse::<u8>().unwrap() <= 4));
    let failed = lab.json(&format!("jobs --array {sweep} --outcome failed")).await;
    assert_eq!(
        json!([failed[0]["array"], failed[1]]),
        json!([{"id": 105, "index": 57, "count": 100, "most_at_once": 4}, null])
    );

    let ends = admin.feed("tracker", &["array.completed"]).await;
    let outcomes: Vec<_> = ends.iter().map(|event| &event["data"]["outcomes"]).collect();
    assert_eq!(json!(outcomes), json!([{"succeeded": 100}, {"succeeded": 99, "failed": 1}]));
    assert_eq!(admin.feed("tracker", &["job.queued", "array.queued"]).await.len(), 7);
}

#[tokio::test]
async fn an_array_fills_its_cap_and_no_more_and_holds_up_nobody_behind_it() {
    let lab = Lab::new();
    let up = lab.up("--simulate-gpus T4:4").await;
    let script = format!("echo $ACCELBUS_ARRAY_INDEX >> begun; {UNTIL_GO}");
    let request = json!({"command": ["sh", "-c", script], "resources": {"gpu": 1}, "array": "0-40:10%2", "request_id": "a"});
    let answer = json!({"id": 2, "count": 5, "warnings": []});
    assert_eq!(lab.admin().await.call("tracker.submit", request.clone()).await, answer);
    until("two have begun", async || lab.lines("begun").len() == 2).await;

    up.kill().await;
    lab.up("--simulate-gpus T4:4").await;
    let admin = lab.admin().await;
    assert_eq!(admin.call("tracker.submit", request).await, answer);
    lab.ok("run --gpu 2 -- true").await;
    assert!(
        admin
            .waits_because(6, "array_cap")
            .await
            .contains("at most 2 jobs at once, which for now is 2 and 3")
    );
    assert!(lab.ok("jobs").await.contains("0/5, 3 queued and 2 running"));
    assert_eq!(
        lab.ok("update 2-6 --time-limit 1h").await,
        "2-6 has a time limit of 1h and priority 128\n"
    );
    lab.ok("cancel 5").await;
    lab.write("go", "");

    assert_eq!(lab.cli("wait 2-6").await.stdout, "2-6: 4 succeeded and 1 cancelled\n");
    let mut begun = lab.lines("begun");
    begun.sort();
    assert_eq!(begun, ["0", "10", "20", "40"]);
    assert_eq!(lab.json("show 6").await["time_limit_ms"], 3_600_000);
}

#[tokio::test]
async fn a_huge_array_is_one_line_and_can_be_waited_for_and_come_after() {
    let lab = Lab::with("--without agent").await;

    assert_eq!(lab.ok("submit --array 1-100000 -- true").await, "2-100001\n");

    assert_eq!(lab.ok("jobs").await.lines().count(), 2);
    assert_eq!(lab.json("show 70001").await["array"]["index"], 70_000);
    lab.cli("wait 2-100001 --timeout 0").await.failed(124, "not complete: 2-100001");
    assert_eq!(lab.submit("--after 2-100001 -- true").await, 100_002);
    lab.cli("cancel 2").await.failed(0, "for all, use `accelbus cancel 2-100001`");
    assert_eq!(lab.json("show last").await["outcome"], "skipped");
    lab.cli("submit --array 1-250001 -- true").await.failed(2, "the limit is 250000");
    lab.cli("run --array 1-2 -- true").await.failed(2, "`run` follows one job");
}

#[tokio::test]
async fn each_job_of_a_cancelled_array_gets_its_one_completion_even_across_a_kill() {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    lab.ok("submit --array 1-3000 -- true").await;

    assert!(lab.ok("cancel last").await.contains("cancelled"));
    up.kill().await;
    lab.up("--without agent").await;

    assert_eq!(lab.cli("wait last").await.stdout, "2-3001: 3000 cancelled\n");
    let completions = lab.admin().await.feed("tracker", &["job.completed"]).await;
    let ids: Vec<_> =
        completions.iter().map(|event| event["data"]["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(2..3002));
}

#[tokio::test]
async fn a_retry_goes_back_to_the_host_that_has_its_output_though_another_would_suit_better() {
    let lab = Lab::with("--simulate-gpus H100:2").await;
    let admin = lab.admin().await;
    let script = format!(
        "cd $ACCELBUS_OUTPUT; cat saved && exit; echo checkpoint > saved; cd; {UNTIL_GO}; exit 1"
    );
    let id = admin
        .submit(json!({"command": ["sh", "-c", script], "resources": {"gpu": 1}, "retries": 3}))
        .await;
    admin.wait(id, "running").await;
    lab.start("agent --name gpu-2 --simulate-gpus T4").await;
    lab.ok("run --gpu 1 --host gpu-2 -- true").await;

    lab.write("go", "");

    let job = admin.wait(id, "completed").await;
    assert_eq!(
        json!([job["outcome"], job["attempt"], job["host"]]),
        json!(["succeeded", 2, "gpu-1"])
    );
    assert_eq!(job["earlier_attempts"][0]["message"], "exited with status 1");
    assert_eq!(admin.log(id, "stdout").await, b"checkpoint\n");
}

#[tokio::test]
async fn a_slurm_script_runs_as_it_was_at_its_submit_with_its_variables_and_its_files() {
    let lab = Lab::with("--simulate-gpus A100:2 --cpus 4").await;
    lab.submit(&format!("-- sh -c '{UNTIL_GO}'")).await;
    lab.write("logs/fit-3_07.out", "of an earlier run\n");
    lab.write(
        "fit.sbatch",
        "#!/bin/bash\r\n#SBATCH -J fit --gres=gpu:a100:2 -c 2 --mem=1G --time=2-12\r\n\
         #SBATCH --array=7,9 --dependency=afterok:2 --output=logs/%x-%A_%2a.out\r\n\
         echo $1 $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX\r\n\
         echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_JOB_GPUS $SLURMD_NODENAME\r\n\
         sleep 0.2; echo $SLURM_JOB_NAME >&2\r\n",
    );

    assert_eq!(lab.ok("submit fit.sbatch word").await, "3-4\n");
    lab.write("fit.sbatch", "exit 1");
    lab.write("go", "");

    lab.ok("wait last").await;
    assert_eq!(lab.lines("logs/fit-3_07.out"), ["word 3 3 7/9", "2 1024 0,1 gpu-1", "fit"]);
    assert_eq!(lab.ok("logs 4").await, "word 4 3 9/9\n2 1024 0,1 gpu-1\n");
    assert_eq!(lab.json("show 4").await["time_limit_ms"], 60 * 3_600_000);

    lab.write("more.sbatch", "#SBATCH --open-mode=append -o logs/fit-3_07.out\necho more");
    lab.ok("submit more.sbatch").await;
    lab.ok("wait last").await;
    assert_eq!(lab.lines("logs/fit-3_07.out")[2..], ["fit", "more"]);
    lab.cli("run -- sh more.sbatch").await.failed(0, "#SBATCH lines of more.sbatch are ignored");

    lab.ok("submit --upload --cwd logs more.sbatch").await;
    lab.ok("wait last").await;
    lab.ok("download last --out fetched").await;
    assert_eq!(lab.lines("fetched/logs/fit-3_07.out"), ["more"]);
}

#[tokio::test]
async fn each_short_job_finds_its_folders_empty_and_private_and_only_results_stay() {
    let lab = Lab::with("--simulate-gpus T4").await;
    // Each job records what it finds. Most then leave their folders alone, so that those pass to the next job.
    lab.write(
        "job.sh",
        r#"echo $(stat -c %a $ACCELBUS_OUTPUT $ACCELBUS_SCRATCH) $(find $ACCELBUS_OUTPUT $ACCELBUS_SCRATCH -mindepth 1) >> found
        case $ACCELBUS_ARRAY_INDEX in
            *1) touch $ACCELBUS_SCRATCH/temporary ;;
            *3) chmod 777 $ACCELBUS_OUTPUT $ACCELBUS_SCRATCH ;;
            *5) echo $ACCELBUS_JOB_ID > $ACCELBUS_OUTPUT/result ;;
            *7) rmdir $ACCELBUS_OUTPUT $ACCELBUS_SCRATCH ;;
        esac"#,
    );

    lab.ok("submit --gpu 1 --array 1-40 -- sh job.sh").await;
    lab.ok("wait last").await;

    assert_eq!(lab.lines("found"), ["700 700"; 40]);
    until("only the results are left", async || {
        let listed = super::files::shell(
            &lab,
            "cd state/agents/_outputs; ls -v | xargs; cat */result | sort -n | xargs",
        );
        listed.await == "6 16 26 36\n".repeat(2)
    })
    .await;
}
