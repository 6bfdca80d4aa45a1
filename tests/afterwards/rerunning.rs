//! `accelbus rerun`

use serde_json::json;

use super::{completed, ended};
use crate::lab::{Lab, Ran, UNTIL_GO};

#[tokio::test]
async fn the_failed_jobs_of_an_array_run_again_with_their_indices_their_script_and_the_whole_arrays_size()
 {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let script = "#!/bin/sh\n#SBATCH --array=0-5%2 --cpus-per-task=1 --gpus=1 -o /dev/null\n\
        [ -e fixed ] || [ $((SLURM_ARRAY_TASK_ID % 2)) = 0 ] || exit 1\n\
        echo $1 $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT $ACCELBUS_ARRAY_COUNT $SLURM_CPUS_PER_TASK >> $SLURM_SUBMIT_DIR/done\n";
    lab.write("job.sh", script);
    lab.submit("--tag run=7 job.sh shard").await;
    lab.cli("wait last").await;
    lab.write("job.sh", "exit 9");
    lab.write("fixed", "");
    lab.write("other/folder", "");

    let mut rerun = lab.command("rerun 2 --failed --time-limit 1h --cpus 2");
    rerun.current_dir(lab.path("other"));
    assert_eq!(Ran::of(rerun).await.succeeded(), "8-10\n");

    let jobs = lab.json("wait last").await;
    let mut done = lab.lines("done").split_off(3);
    done.sort();
    assert_eq!(done, ["shard 1 of 6 6 2", "shard 3 of 6 6 2", "shard 5 of 6 6 2"]);
    let job = &jobs[0];
    assert_eq!(
        json!([
            job["rerun_of"],
            job["tags"],
            job["time_limit_ms"],
            job["array"]["most_at_once"],
            job["source"]["changed"]
        ]),
        json!([2, {"run": "7"}, 3_600_000, 2, null])
    );
    assert_eq!(lab.ok("show 9 --script").await, script);
    assert_eq!(lab.ok("rerun 8-10 --failed").await, "");
    lab.cli("rerun 2_1 --gpu 2").await.failed(1, "submit the script again");
}

#[tokio::test]
async fn variables_come_from_the_caller_and_a_missing_named_one_stops_the_whole_rerun() {
    let lab = Lab::with("").await;
    let show = "-- sh -c 'echo $RATE $TOKEN $INHERITED'";
    completed(&lab, show).await;
    completed(&lab, &format!("--env RATE=0.1 --env TOKEN=old {show}")).await;
    completed(&lab, &format!("--clean-env --env RATE=0.1 {show}")).await;

    lab.cli("rerun 2-4").await.failed(1, "job 3 was given RATE and TOKEN");
    let refusal = lab
        .admin()
        .await
        .refusal("tracker.rerun", json!({"id": 3, "with": {"env": {"RATE": "1"}}}))
        .await;
    assert!(refusal["message"].as_str().unwrap().contains("given TOKEN"), "{refusal}");
    let mut rerun = lab.command("rerun 2-4 --env RATE=0.2");
    rerun.env("TOKEN", "new").env("INHERITED", "yes");
    assert_eq!(Ran::of(rerun).await.succeeded(), "5\n6\n7\n");

    lab.ok("wait 5-7").await;
    for (id, printed) in [(5, "0.2 new yes\n"), (6, "0.2 new yes\n"), (7, "0.2\n")] {
        assert_eq!(lab.ok(&format!("logs {id}")).await, printed);
    }
}

#[tokio::test]
async fn inherited_variables_that_have_changed_or_are_gone_are_named() {
    let lab = Lab::with("").await;
    let secrets = |word| format!("DB_PASSWORD={word} DB=postgres://ann:{word}@db SAME=x");
    lab.sh(&format!("SEED=1 DATA=/a {} $0 run -- true", secrets("old"))).await.succeeded();

    let said = lab.sh(&format!("SEED=2 {} $0 rerun 2", secrets("new"))).await.stderr;

    assert!(said.contains("it lacks DATA, and has other values for SEED;"), "{said}");
    let meant = lab.sh(&format!("DATA=/a {} $0 rerun 2 --env SEED=2", secrets("old"))).await;
    assert_eq!(meant.stderr, "job 2 will run again as 4\n");
}

#[tokio::test]
async fn a_flag_that_is_set_to_its_default_and_a_command_replace_the_originals() {
    let lab = Lab::with("").await;
    completed(&lab, "--retries 1 --time-limit 1h --name try -- false").await;

    lab.ok("rerun 2 --retries 0 -- sh -c 'exit 4'").await;

    let job = ended(&lab, 3).await;
    assert_eq!(
        json!([job["attempt"], job["exit_code"], job["time_limit_ms"], job["name"]]),
        json!([1, 4, 3_600_000, "try"])
    );
}

#[tokio::test]
async fn a_script_that_has_been_edited_is_pointed_out_and_a_singleton_stays_one() {
    let lab = Lab::with("").await;
    let script = format!("#!/bin/sh\n#SBATCH -d singleton -o /dev/null\n{UNTIL_GO}\n");
    lab.write("job.sh", script);
    lab.write("go", "");
    completed(&lab, "job.sh").await;
    std::fs::remove_file(lab.path("go")).unwrap();
    lab.write("job.sh", "#!/bin/sh\nexit 1\n");

    assert!(lab.cli("rerun 2").await.stderr.contains("job.sh has been edited"));
    lab.ok("rerun 2").await;

    assert_eq!(lab.json("show 4").await["waits_for"], "dependencies");
    lab.write("go", "");
    lab.ok("wait 3-4").await;
}

#[tokio::test]
async fn an_upload_is_the_same_unless_it_is_sent_again() {
    let lab = Lab::with("").await;
    lab.write("code/version", "one\n");
    completed(&lab, "--upload --cwd code -- cat version").await;
    lab.write("code/version", "two\n");

    lab.ok("rerun 2").await;
    // It sends the original's folder, and not the one in which it is typed.
    lab.ok("rerun 2 --upload").await;

    lab.ok("wait 3-4").await;
    assert_eq!([lab.ok("logs 3").await, lab.ok("logs 4").await], ["one\n", "two\n"]);
    completed(&lab, "--cwd code -- cat version").await;
    lab.ok("rerun 5 --upload").await;
    lab.ok("rerun 2 --cwd code").await;
    let (sent, stays) = (ended(&lab, 6).await, ended(&lab, 7).await);
    assert_eq!([&sent["outcome"], &stays["outcome"]], ["succeeded"; 2]);
    assert!(sent["upload"].is_string() && stays["upload"].is_null(), "{sent} {stays}");
}

#[tokio::test]
async fn a_skipped_job_comes_after_the_rerun_of_its_predecessor_and_never_runs_without_it() {
    let lab = Lab::with("").await;
    lab.submit(&format!(
        "--array 1-2 -- sh -c '[ $ACCELBUS_ARRAY_INDEX = 1 ] || {{ test -e fixed && {UNTIL_GO}; }}'"
    ))
    .await;
    completed(&lab, "--after 2 -- true").await;

    lab.ok("rerun 4").await;
    assert_eq!(ended(&lab, 5).await["outcome"], "skipped");
    lab.write("fixed", "");
    assert_eq!(lab.ok("rerun 2-4 --failed").await, "6\n7\n");

    let waiting = lab.json("show 7").await;
    assert_eq!(json!([waiting["after"], waiting["waits_for"]]), json!([[6], "dependencies"]));
    lab.cli("rerun 7").await.failed(1, "job 7 is not complete");
    lab.write("go", "");
    lab.ok("wait 6-7").await;
}

#[tokio::test]
async fn a_job_after_an_array_stays_skipped_if_only_some_of_the_arrays_failures_run_again() {
    let lab = Lab::with("").await;
    lab.submit("--array 1-3 -- test -e fixed").await;
    completed(&lab, "--after 2 -- true").await;
    lab.cli("wait 2-4").await;
    lab.write("fixed", "");

    assert_eq!(lab.ok("rerun 2_1 2_2 5").await, "6-7\n8\n");

    assert_eq!(ended(&lab, 8).await["outcome"], "skipped");
}

#[tokio::test]
async fn a_job_after_an_array_is_not_run_again_while_some_of_the_array_is_left() {
    let lab = Lab::with("").await;
    lab.submit("--array 1-2 --held -- false").await;
    lab.submit("--after 2 -- true").await;
    lab.ok("update 2_1 --held false").await;
    ended(&lab, 2).await;
    lab.ok("cancel 4").await;

    lab.cli("rerun 2-4 --failed").await.failed(1, "array 2, which is not complete");

    assert_eq!(lab.json("jobs --all").await.as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn jobs_that_match_those_of_an_array_by_index_match_those_of_its_rerun() {
    let lab = Lab::with("").await;
    let header = "#!/bin/sh\n#SBATCH -a 1-3 -o /dev/null\n";
    lab.write("first.sh", format!("{header}test -e good-$SLURM_ARRAY_TASK_ID"));
    lab.write("second.sh", format!("{header}#SBATCH -d aftercorr:2\ntrue"));
    lab.write("good-1", "");
    lab.submit("first.sh").await;
    lab.submit("second.sh").await;
    lab.cli("wait 2-7").await;
    lab.write("good-3", "");

    assert_eq!(lab.ok("rerun 2-7 --failed").await, "8-9\n10-11\n");

    let outcomes =
        [ended(&lab, 10).await["outcome"].take(), ended(&lab, 11).await["outcome"].take()];
    assert_eq!(outcomes, ["skipped", "succeeded"]);
}

#[tokio::test]
async fn a_job_that_was_sent_input_is_not_run_again_without_it() {
    let lab = Lab::with("").await;
    lab.sh("echo data | $0 run -- cat; true | $0 run -- cat").await.succeeded();

    lab.cli("rerun 2").await.failed(1, "input is not kept");
    assert_eq!(lab.ok("rerun 3").await, "4\n");
    lab.cli("rerun 99").await.failed(1, "99");
}
