//! `accelbus demo`: real commands against a deployment in a temporary folder.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio, time::Duration};

use accelbus_agent::{RunAs, discovery::Discovery};
use accelbus_deployment::{
    Deployment,
    agent_flags::AgentFlags,
    home::{HOME_VARIABLE, Home},
    note,
    services::Kind,
};
use accelbus_protocol::{gpu::Vendor, hardware::Device};
use anyhow::ensure;
use tokio::process::Command;

use super::pretend_cloud;
use crate::{print, signals::Stop};

const SIMULATED: &str = "H100:2";
/// The folder of the pretended provider's machines.
const MACHINES: &str = "machines";

pub async fn run() -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    let found = Discovery::of_this_machine().search().await;
    // The tour's jobs run `nvidia-smi`, and one of them takes all the cards at once.
    let is_whole_nvidia = |card: &Device| card.vendor_id == Vendor::Nvidia.id() && !card.is_mig();
    let gpus: Vec<_> = found.all_usable().filter(|card| card.is_gpu()).collect();
    let real = if gpus.iter().copied().all(is_whole_nvidia) { gpus.len() } else { 0 };
    let mut flags = AgentFlags {
        name: Some("demo".parse()?),
        run_as: Some(RunAs::Agent),
        ..Default::default()
    };
    if real == 0 {
        flags.cards.simulate_gpus = Some(SIMULATED.parse()?);
    }
    let folder = tempfile::Builder::new().prefix("accelbus-demo-").tempdir()?;
    fs::create_dir(folder.path().join("work"))?;
    let services = Vec::from_iter(Kind::ALL.into_iter().filter(|&kind| kind != Kind::Web));
    let mut deployment = Deployment::open(
        Home::at(folder.path()),
        Some(0),
        &Default::default(),
        &Default::default(),
        &services,
    )
    .await?;
    let tour = Tour { home: folder.path(), url: deployment.url() };

    let toured = tokio::select! {
        () = stop.requested() => Err(anyhow::anyhow!("the demo was interrupted")),
        toured = async {
            for kind in services {
                deployment.start_service(kind, &Default::default()).await?;
            }
            let host = deployment.start_agent(&flags).await?;
            let why = if real == 0 { " They are pretended, for want of whole NVIDIA cards." } else { "" };
            print::line(&format!("# A throw-away deployment is up: {host}.{why}"))?;
            tour.take(real).await
        } => toured,
    };
    if toured.is_err() {
        // Jobs outlive a deployment, and the tour's must not.
        for arguments in [["cancel", "2-9"], ["wait", "2-3"], ["wait", "4"], ["wait", "5"]] {
            let _ =
                tour.command(&arguments).stdout(Stdio::null()).stderr(Stdio::null()).status().await;
        }
    }
    deployment.stop().await;
    pretend_cloud::switch_all_off(&folder.path().join(MACHINES));
    folder.close()?;
    toured?;
    note!("\nThe demo has removed all that it made. To keep a deployment, run `accelbus up`.");
    Ok(())
}

struct Tour<'a> {
    home: &'a Path,
    url: String,
}

impl Tour<'_> {
    async fn take(&self, real_cards: usize) -> anyhow::Result<()> {
        let all = if real_cards == 0 { 2 } else { real_cards }.to_string();
        let hello = match real_cards {
            0 => "echo job $ACCELBUS_JOB_ID has card $CUDA_VISIBLE_DEVICES",
            _ => {
                "nvidia-smi -i $CUDA_VISIBLE_DEVICES --query-gpu=index,name,memory.total --format=csv"
            }
        };
        self.step("Run a job on one card.", &["run", "--gpu", "1", "--", "sh", "-c", hello])
            .await?;
        let hog = ["submit", "--gpu", &all, "--time-limit", "5m", "--", "sleep", "300"];
        self.step("One job takes every card, so the next has to wait.", &hog).await?;
        self.step("", &["submit", "--gpu", "1", "--", "echo", "my turn"]).await?;
        self.step("", &["gpus"]).await?;
        self.step("", &["why", "4"]).await?;
        self.rent().await?;
        self.step("Cancel the first job, and the second runs.", &["cancel", "3"]).await?;
        self.step("", &["logs", "-f", "4"]).await?;
        self.step(
            "Each completion is an event on NATS.",
            &["events", "--type", "job.completed", "--no-follow"],
        )
        .await
    }

    /// While every card is held.
    async fn rent(&self) -> anyhow::Result<()> {
        let words = [std::env::current_exe()?, "pretend-cloud".into(), self.home.join(MACHINES)];
        let cloud = print::command(&words.map(|word| word.to_string_lossy().into_owned()));
        let script = self.home.join("work/simulated-cloud");
        fs::write(&script, format!("#!/bin/sh\nexec {cloud} \"$1\"\n"))?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
        fs::write(
            self.home.join("work/train.sh"),
            "echo trained on a rented machine | tee \"$ACCELBUS_OUTPUT/model\"\n",
        )?;

        let steps = [
            (
                "Or rent. This provider is simulated: its machines are processes here, and no money is spent.",
                format!(
                    "provider add simulated --command simulated-cloud --broker-url {} --idle 0",
                    self.url
                ),
            ),
            ("", "budget set 20 --project admin --per day".into()),
            ("", "why 4".into()),
            ("", "run --gpu 1 --rent now --time-limit 2h --upload -- sh train.sh".into()),
        ];
        for (comment, line) in &steps {
            self.step(comment, &line.split(' ').collect::<Vec<_>>()).await?;
        }
        let is_given_back = async {
            while self.command(&["rentals", "--open", "--json"]).output().await?.stdout != b"[]\n" {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            anyhow::Ok(())
        };
        tokio::time::timeout(Duration::from_secs(60), is_given_back).await??;
        self.step(
            "The simulated machine is given back, and the job's output is kept.",
            &["rentals"],
        )
        .await?;
        self.step("", &["download", "5", "--out", "result"]).await
    }

    async fn step(&self, comment: &str, arguments: &[&str]) -> anyhow::Result<()> {
        if !comment.is_empty() {
            print::line("")?;
            print::line(&format!("# {comment}"))?;
        }
        let typed = print::command(&arguments.iter().map(ToString::to_string).collect::<Vec<_>>());
        print::line(&format!("$ accelbus {typed}"))?;
        let status = self.command(arguments).status().await?;
        ensure!(status.success(), "`accelbus {typed}` failed ({status})");
        Ok(())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("accelbus").args(arguments).env(HOME_VARIABLE, self.home).kill_on_drop(true);
        // Its `run` would otherwise take the input of whoever started the demo.
        command.current_dir(self.home.join("work")).stdin(Stdio::null());
        command.env_remove("NATS_URL").env_remove("NATS_CREDS").env_remove("ACCELBUS_JOB_ID");
        command
    }
}
