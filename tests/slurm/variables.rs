//! The variables that a Slurm script gets from Accelbus.

use std::{net::ToSocketAddrs, path::Path};

use serde_json::json;

use super::{
    headers::{self, HEADERS},
    logs, run,
};
use crate::lab::{Lab, Ran};

#[tokio::test]
async fn each_header_gives_the_variables_that_slurm_gives() {
    let lab = Lab::with("--simulate-gpus A100:4 --cpus 8").await;
    for script in headers::write_scripts(&lab) {
        let mut submit = lab.command(&format!("submit {script}"));
        submit.envs([("SLURM_NTASKS", "8"), ("SLURM_GPUS", "8"), ("SLURM_STEP_ID", "3")]);
        Ran::of(submit).await.succeeded();
    }
    // The first job has the id 2, and one header is an array of three.
    lab.ok(&format!("wait 2-{}", HEADERS.len() + 3)).await;

    for (row, (header, _)) in HEADERS.iter().enumerate() {
        for (mut saved, mut expected) in
            headers::saved(&lab, row).into_iter().zip(headers::expected(row))
        {
            // These are the two variables that Accelbus adds on purpose.
            assert!(saved.remove("SLURM_TMPDIR").is_some(), "{header}");
            if expected.contains_key("NTASKS") {
                expected.insert("NTASKS_PER_NODE".into(), "1".into());
            }
            assert_eq!(saved, expected, "{header}");
        }
    }
}

#[tokio::test]
async fn the_node_list_leads_to_the_host_whatever_its_name_in_accelbus() {
    let lab = Lab::with("--simulate-gpus A100:1").await;
    let script = "#SBATCH -N 1\necho $SLURM_NODELIST $SLURM_JOB_NODELIST $SLURM_JOB_UID:$SLURM_JOB_GID $(id -u):$(id -g)";

    let [printed, _] = logs(&lab, &run(&lab, "", script).await).await;

    let [node, same_node, ids, real_ids] = printed.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("{printed}")
    };
    assert_eq!((node, ids), (same_node, real_ids));
    assert_ne!(node, "gpu-1");
    let mut addresses = (node, 0).to_socket_addrs().unwrap();
    assert!(addresses.any(|address| std::net::UdpSocket::bind(address).is_ok()), "{node}");
}

#[tokio::test]
async fn each_job_has_a_private_scratch_folder_that_goes_with_it() {
    let lab = Lab::with("--simulate-gpus A100:1").await;
    let script = "#SBATCH -N 1\nset -eu; ls $SLURM_TMPDIR; touch $SLURM_TMPDIR/data\n\
                  stat -c %a $SLURM_TMPDIR; echo $SLURM_TMPDIR";

    for _ in 0..2 {
        let job = run(&lab, "", script).await;

        let [printed, _] = logs(&lab, &job).await;
        let [mode, folder] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
        assert_eq!(json!([job["outcome"], mode]), json!(["succeeded", "700"]));
        assert!(folder.starts_with('/') && !Path::new(folder).exists(), "{folder}");
    }
}

#[tokio::test]
async fn a_plain_job_that_is_submitted_inside_a_slurm_allocation_gets_none_of_its_variables() {
    let lab = Lab::with("--simulate-gpus A100:1").await;
    let mut run = lab.command("run --env SLURM_NAMED=kept -- env");
    run.envs([("SLURM_NTASKS", "1"), ("SLURMD_NODENAME", "old"), ("SRUN_DEBUG", "3")]);

    let printed = Ran::of(run).await.succeeded();

    let of_slurm = |line: &&str| line.starts_with("SLURM") || line.starts_with("SRUN");
    assert_eq!(printed.lines().filter(of_slurm).collect::<Vec<_>>(), ["SLURM_NAMED=kept"]);
}

#[tokio::test]
async fn an_uploaded_script_can_return_to_its_submit_dir() {
    let lab = Lab::with("").await;
    lab.write("project/lib/name", "lib\n");
    lab.write("project/name", "top\n");

    let script = "#SBATCH -N 1\ncd lib; cd $SLURM_SUBMIT_DIR; cat name";
    let job = run(&lab, "--upload --cwd project", script).await;

    assert_eq!(logs(&lab, &job).await, ["top\n", ""]);
}
