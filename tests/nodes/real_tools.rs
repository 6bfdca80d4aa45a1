//! Real launchers across three networks. `scripts/dev nodes` installs them and runs these.
//!
//! Each recipe is read from the manual, so that the manual's own line is what is tested.

use std::{fs, path::PathBuf};

use super::cluster::Cluster;
use crate::lab::{Ran, in_repository};

/// The flag that puts an environment of `scripts/dev nodes` first on a job's PATH.
fn path_with(variable: &str) -> String {
    let folder =
        PathBuf::from(std::env::var_os(variable).expect("run this test with `scripts/dev nodes`"));
    format!("--env PATH={}/bin:/usr/bin:/bin", folder.display())
}

async fn cluster(cards: &str) -> Cluster {
    let cluster = Cluster::of(3, cards).await;
    cluster.lab.write("project/train.py", include_str!("train.py"));
    cluster.lab.write("project/sums.py", include_str!("sums.py"));
    cluster
}

/// Three frameworks that start at once on few cores take longer than the lab waits.
async fn run(cluster: &Cluster, line: &str) -> String {
    let id = cluster.cli(&format!("submit --time-limit 4m {line}")).await.succeeded();
    let mut logs = cluster.command(&format!("logs -f {id}"));
    let output = logs.output().await.unwrap();
    let printed =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let waited = Ran::of(cluster.command(&format!("wait {id}"))).await;
    assert_eq!(waited.status, 0, "{waited:?}\n{}", printed.join("\n"));
    assert!(!printed[1].contains("Deprecated variable"), "{}", printed[1]);
    printed[0].clone()
}

/// The lines that have this word, from the word on.
fn said<'a>(printed: &'a str, word: &str) -> Vec<&'a str> {
    let mut lines: Vec<_> =
        printed.lines().filter_map(|line| Some(&line[line.find(word)?..])).collect();
    lines.sort();
    lines
}

/// What each rank of `sums.py` says, on three nodes.
fn sums(ranks: u32) -> Vec<String> {
    let total: u32 = (0..ranks).sum();
    (0..ranks)
        .map(|rank| format!("sum {total} on rank {rank} of {ranks}, node {}", rank * 3 / ranks))
        .collect()
}

#[tokio::test]
#[ignore = "needs PyTorch: scripts/dev nodes"]
async fn torchrun_reaches_the_loss_of_one_host_on_three_and_again_after_a_node_is_killed_as_root() {
    let (cluster, path) = (cluster("H100:1").await, path_with("ACCELBUS_TEST_TORCH"));
    let alone =
        run(&cluster, &format!("--upload {path} -- torchrun --local-addr 127.0.0.1 train.py"))
            .await;
    let loss = said(&alone, "loss ");
    assert_eq!((said(&alone, "rank "), loss.len()), (vec!["rank 0 of 1 from step 0"], 1));

    let spread = run(&cluster, &format!("--nodes 3 --gpu H100 {path} -- torchrun train.py")).await;
    assert_eq!(said(&spread, "loss "), loss);
    assert_eq!(
        said(&spread, "rank "),
        [0, 1, 2].map(|rank| format!("rank {rank} of 3 from step 0"))
    );

    let killed =
        run(&cluster, &format!("--nodes 3 --gpu H100 --retries 1 {path} -- torchrun train.py 35"))
            .await;
    assert_eq!(said(&killed, "loss "), loss);
    let starts =
        [0, 1, 2].map(|rank| [0, 30].map(|step| format!("rank {rank} of 3 from step {step}")));
    assert_eq!(said(&killed, "rank "), starts.concat());
    let earlier = &cluster.lab.json("show last").await["earlier_attempts"][0]["message"];
    assert!(
        earlier.as_str().unwrap().starts_with("node 2 (gpu-3) failed first: killed by signal 9"),
        "{earlier}"
    );
}

#[tokio::test]
#[ignore = "needs PyTorch: scripts/dev nodes"]
async fn lightning_finds_its_peers_as_root() {
    let (cluster, path) = (cluster("H100:1").await, path_with("ACCELBUS_TEST_TORCH"));

    let printed =
        run(&cluster, &format!("--nodes 3 --gpu H100 {path} -- python sums.py lightning")).await;

    assert_eq!(said(&printed, "sum "), sums(3));
}

#[tokio::test]
#[ignore = "needs MPI: scripts/dev nodes"]
async fn a_bare_mpirun_of_each_make_starts_a_rank_for_each_card_of_each_node_as_root() {
    let cluster = cluster("H100:2").await;
    // The lab's jobs run as root, which Open MPI otherwise refuses.
    let as_root = "--env OMPI_ALLOW_RUN_AS_ROOT=1 --env OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";
    for path in [
        "--env PATH=/usr/bin:/bin".into(),
        path_with("ACCELBUS_TEST_TORCH"),
        path_with("ACCELBUS_TEST_MPICH"),
    ] {
        let bare = run(
            &cluster,
            &format!("--nodes 3 --gpu 2 {path} {as_root} -- mpirun python3 sums.py mpi ."),
        )
        .await;
        assert_eq!(said(&bare, "sum "), sums(6), "{path}");

        let script = "sh -c 'mpirun python3 sums.py mpi $ACCELBUS_OUTPUT'";
        run(&cluster, &format!("--nodes 3 --gpu 2 --head-only {path} {as_root} -- {script}")).await;
        cluster.lab.ok("download last --out results").await;
        let files = "_node-1/rank-2 _node-1/rank-3 _node-2/rank-4 _node-2/rank-5 rank-0 rank-1";
        assert_eq!(cluster.lab.files_in("results").await, files, "{path}");
        assert!(cluster.lab.lines("results/_node-2/rank-5")[0].contains("gpu-3"), "{path}");
        fs::remove_dir_all(cluster.lab.path("results")).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Open MPI 4 and 5, and MPICH: scripts/dev nodes"]
async fn in_a_slurm_script_mpirun_starts_its_tasks_and_mpi_under_srun_fails_rather_than_run_alone_as_root()
 {
    let cluster = cluster("H100:1").await;
    let header = "#SBATCH -N 3 --ntasks-per-node=2\nexport OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";
    for launcher in ["mpirun", "srun"] {
        cluster.lab.write(
            &format!("project/{launcher}.sh"),
            format!("{header}\n{launcher} python3 sums.py mpi ."),
        );
    }
    for path in [
        "--env PATH=/usr/bin:/bin".into(),
        path_with("ACCELBUS_TEST_TORCH"),
        path_with("ACCELBUS_TEST_MPICH"),
    ] {
        assert_eq!(
            said(&run(&cluster, &format!("{path} mpirun.sh")).await, "sum "),
            sums(6),
            "{path}"
        );

        let id = cluster.cli(&format!("submit {path} srun.sh")).await.succeeded();
        cluster.cli(&format!("wait {id}")).await.failed(1, "");
        let logs = cluster.cli(&format!("logs {id}")).await;
        assert_eq!(said(&logs.stdout, "sum "), [""; 0], "{path}");
        assert!(logs.stderr.to_lowercase().contains("mpi_init"), "{path}: {}", logs.stderr);
    }
}

/// Runs the manual's recipe for a tool, on three nodes and with `sums.py` in place of its script.
async fn follow_recipe(cluster: &Cluster, tool: &str) -> String {
    let path = path_with("ACCELBUS_TEST_RECIPES");
    let manual = fs::read_to_string(in_repository("docs/nodes.md")).unwrap();
    let lines = manual.lines().skip_while(|line| *line != format!("# {tool}")).skip(1);
    let recipe =
        lines.take_while(|line| !line.starts_with(['#', '`'])).collect::<Vec<_>>().join("\n");
    let flags = recipe.strip_prefix("accelbus run --nodes 4 --gpu H100:8 ").unwrap();
    let flags = flags.replace("train.py", &format!("sums.py {}", tool.to_lowercase()));
    run(cluster, &format!("--nodes 3 --gpu H100 {path} {flags}")).await
}

#[tokio::test]
#[ignore = "needs accelerate: scripts/dev nodes"]
async fn the_recipe_for_accelerate_works_as_root() {
    let printed = follow_recipe(&cluster("H100:1").await, "accelerate").await;

    assert_eq!(said(&printed, "sum "), sums(3));
}

#[tokio::test]
#[ignore = "needs DeepSpeed: scripts/dev nodes"]
async fn the_recipe_for_deepspeed_works_as_root() {
    let printed = follow_recipe(&cluster("H100:1").await, "DeepSpeed").await;

    assert_eq!(said(&printed, "sum "), sums(3));
}

#[tokio::test]
#[ignore = "needs JAX: scripts/dev nodes"]
async fn the_recipe_for_jax_works_as_root() {
    let cluster = cluster("H100:1").await;
    for n in 1..=3 {
        let entry = format!("10.77.0.{n} host-{n}.invalid");
        cluster
            .sh(
                n,
                &format!("echo {entry} > disk/etc/hosts; mount --bind disk/etc/hosts /etc/hosts"),
            )
            .await;
    }

    assert_eq!(said(&follow_recipe(&cluster, "JAX").await, "sum "), sums(3));
}

#[tokio::test]
#[ignore = "needs Ray: scripts/dev nodes"]
async fn the_recipe_for_ray_works_as_root() {
    let printed = follow_recipe(&cluster("H100:1").await, "Ray").await;

    assert_eq!(said(&printed, "sum "), ["sum 3 on rank 0 of 3, node 0"]);
}
