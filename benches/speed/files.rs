//! Uploads, saves and downloads, beside `rsync`, `tar` and `cp`.

use std::{fs, time::Duration};

use serde_json::json;
use tokio::time::sleep;

use crate::{
    figures::{Rounds, at_least, at_most, timed, verdict},
    lab::{ACCELBUS, Lab, Process, Relay, free_port, peak_memory_mib},
    latency::median_ms,
};

const LARGE_GB: u64 = 10;
const LARGE_ROUNDS: usize = 3;
const ROUNDS: usize = 5;
/// The store takes a copy of any result here.
const ROOMY: &str = "--keep-files 100G";

/// Runs a line of shell for as long as it takes, with `$0` for `accelbus`. Gives the seconds.
pub async fn shell(lab: &Lab, script: &str) -> f64 {
    let mut shell = lab.program("sh");
    shell.args(["-ec", script, ACCELBUS]).kill_on_drop(true);
    let run = async {
        let output = shell.output().await.unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    };
    timed(run).await.as_secs_f64()
}

/// A private OpenSSH server, which `ssh -F ssh_config here` signs in to. It leaves the lab's folder, so the
/// caller must end it.
pub async fn start_sshd(lab: &Lab) -> Process {
    let mut sshd = lab.program("sh");
    let program = std::env::var("ACCELBUS_SSHD").expect("set ACCELBUS_SSHD, or use scripts/dev");
    sshd.args(["-ec", include_str!("sshd.sh"), "sshd", &free_port().to_string(), &program]);
    let mut sshd = Process::spawn(sshd, &lab.path(""));
    sshd.says("listening").await;
    sshd
}

/// Writes so many files of random bytes, a hundred to a folder.
fn write_files(lab: &Lab, folder: &str, count: usize, bytes: usize) {
    let mut content = vec![0; bytes];
    for number in 0..count {
        let path = lab.path(&format!("{folder}/{}/{number}", number / 100));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fastrand::fill(&mut content);
        fs::write(path, &content).unwrap();
    }
}

/// Has a job leave hard links to what `source` holds. Gives its id, and the seconds from the end of its
/// command until the store has a copy.
async fn save(lab: &Lab) -> (u64, f64) {
    let admin = lab.admin().await;
    let id = lab.submit("-- sh -c 'cp -al source/. $ACCELBUS_OUTPUT; sync; touch linked'").await;
    lab.sees("linked").await;
    let is_saved = async || {
        let page = admin.call("tracker.results.list", json!({"ids": [id]})).await;
        let best = &page["results"][0]["copies"][0];
        best["host"].is_null() && best["whole"] == true
    };
    let saving = async {
        while !is_saved().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let seconds = timed(saving).await.as_secs_f64();
    fs::remove_file(lab.path("linked")).unwrap();
    (id, seconds)
}

/// Empties the store, so that the next round's save has to send everything again.
async fn clean(lab: &Lab, id: u64) {
    lab.ok(&format!("clean {id}")).await;
    let left = format!(
        "find state/tracker/files -type f -size +0; find state/agents/_outputs -name {id} -prune"
    );
    shell(lab, &format!("while [ -n \"$({left})\" ]; do sleep 1; done; sync")).await;
}

pub async fn large_file() -> bool {
    println!("large-file: {LARGE_GB} GB of random bytes, in MB a second; {LARGE_ROUNDS} rounds");
    let lab = Lab::new();
    let up = lab.up(ROOMY).await;
    let sshd = start_sshd(&lab).await;
    shell(&lab, &format!("mkdir source; head -c {LARGE_GB}GB /dev/urandom > source/model; sync"))
        .await;
    lab.ok("run -- true").await;
    let servers = [up.pid, lab.processes_named("nats-server")[0]];
    let before = servers.map(peak_memory_mib);

    let [mut saves, mut downloads, mut rsyncs, mut beside_download, mut beside_copy] =
        <[Rounds; 5]>::default();
    let (rate, mut client_mib) = (|seconds| LARGE_GB as f64 * 1000.0 / seconds, 0.0_f64);
    for _ in 0..LARGE_ROUNDS {
        rsyncs.0.push(rate(
            shell(&lab, "rsync -a -e 'ssh -F ssh_config' here:$PWD/source/ copy").await,
        ));
        shell(&lab, "rm -r copy; sync").await;
        let (id, seconds) = save(&lab).await;
        saves.0.push(rate(seconds));

        let download = format!("download {id} --out copy");
        let (seconds, mib) = time_and_memory(&lab, &download).await;
        downloads.0.push(rate(seconds));
        client_mib = client_mib.max(mib);
        shell(&lab, "cmp source/model copy/model; rm -r copy; sync").await;

        beside_download.0.push(short_job_ms(&lab, &format!("$0 {download}")).await);
        beside_copy.0.push(short_job_ms(&lab, "cp -r --reflink=never source copy").await);
        clean(&lab, id).await;
    }

    sshd.kill().await;

    println!("  saving {saves}, downloading {downloads}, rsync over SSH {rsyncs}");
    let [broker, nats] = [0, 1].map(|at| peak_memory_mib(servers[at]) - before[at]);
    let memory = format!(
        "peak memory grows by {broker:.0} MiB in `up` and {nats:.0} MiB in nats-server, and `download` takes {client_mib:.0} MiB in all"
    );
    let are_met = [
        at_least("saving, over rsync", &saves.over(&rsyncs), 0.5),
        at_least("downloading, over rsync", &downloads.over(&rsyncs), 0.5),
        verdict(&memory, "under 64 MiB each", broker.max(nats).max(client_mib) < 64.0),
    ];
    println!(
        "  `accelbus run -- true` in ms: {beside_download:.1} beside a download, {beside_copy:.1} beside `cp`"
    );
    at_most("ratio", &beside_download.over(&beside_copy), 1.5) && !are_met.contains(&false)
}

/// The seconds that `accelbus LINE` takes, and its peak memory in MiB.
async fn time_and_memory(lab: &Lab, line: &str) -> (f64, f64) {
    let (mut child, mut peak) =
        (lab.command(line).stdout(std::process::Stdio::null()).spawn().unwrap(), 0);
    let process = procfs::process::Process::new(child.id().unwrap() as i32).unwrap();
    let watch = async {
        while child.try_wait().unwrap().is_none() {
            peak = process.status().ok().and_then(|status| status.vmhwm).unwrap_or(peak);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let seconds = timed(watch).await.as_secs_f64();
    assert!(child.wait().await.unwrap().success());
    (seconds, peak as f64 / 1024.0)
}

/// A short job's median time while `transfer` writes the folder `copy`.
async fn short_job_ms(lab: &Lab, transfer: &str) -> f64 {
    let transfer = format!("exec {transfer}");
    let jobs = async {
        sleep(Duration::from_secs(1)).await;
        median_ms(|| lab.command("run -- true"), Duration::from_millis(20)).await
    };
    let median = tokio::select! {
        median = jobs => median,
        _ = async { loop { shell(lab, &transfer).await; shell(lab, "rm -r copy").await; } } => unreachable!(),
    };
    shell(lab, "sleep 1; rm -rf copy; sync").await;
    median
}

pub async fn small_files() -> bool {
    println!("small-files: 100,000 files of 1 KB, in seconds; {ROUNDS} rounds");
    let lab = Lab::with(ROOMY).await;
    let [mut saves, mut downloads, mut tars] = <[Rounds; 3]>::default();
    for round in 0..ROUNDS {
        // The content is new in each round, so that the store has none of it.
        write_files(&lab, "source", 100_000, 1000);
        // The copies stay until the end, since ext4 is slow to reuse the inodes of files that it has just deleted.
        shell(&lab, "sync").await;
        tars.0.push(
            shell(&lab, &format!("mkdir tar-{round}; tar -C source -c . | tar -C tar-{round} -x"))
                .await,
        );
        let (id, seconds) = save(&lab).await;
        saves.0.push(seconds);
        downloads.0.push(shell(&lab, &format!("$0 download {id} --out copy-{round}")).await);
        shell(&lab, &format!("diff -r source copy-{round}")).await;
    }
    println!("  saving {saves:.2}, downloading {downloads:.2}, `tar` through a pipe {tars:.2}");
    at_most("saving, over tar", &saves.over(&tars), 3.0)
        & at_most("downloading, over tar", &downloads.over(&tars), 3.0)
}

pub async fn second_upload() -> bool {
    println!(
        "second-upload: a folder of 1 GB in 10,000 files, with one of them changed; {ROUNDS} rounds"
    );
    let lab = Lab::with(ROOMY).await;
    let wire = Relay::to(lab.port).await;
    write_files(&lab, "source", 10_000, 100_000);
    // A file that was written just now may change again unseen, so its hash would not be remembered.
    shell(&lab, "sync; sleep 3").await;
    let upload = format!("NATS_URL={} $0 upload source", wire.url);
    println!("  the first takes {:.1} s", shell(&lab, &upload).await);
    let [mut seconds, mut megabytes] = <[Rounds; 2]>::default();
    for round in 1..=ROUNDS {
        shell(
            &lab,
            &format!("head -c {} /dev/urandom > source/{round}0/{round}000", 100_000 + round),
        )
        .await;
        let before = wire.carried();
        seconds.0.push(shell(&lab, &upload).await);
        megabytes.0.push((wire.carried() - before) as f64 / 1e6);
    }
    at_most("seconds", &seconds, 1.0)
        & at_most("MB on the connection, in both directions", &megabytes, 1.0)
}
