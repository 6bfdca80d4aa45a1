//! A compose project of its own name and ports, which is removed on drop.

use std::{
    env,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::lab::{Client, Lab, Ran, free_port, in_repository, until};

pub struct Stack {
    /// For the command line on Docker's host, and for files.
    pub lab: Lab,
    overrides: &'static [&'static str],
    ports: [u16; 3],
    pub web_port: u16,
}

impl Stack {
    /// Nothing runs in it yet.
    pub fn new(overrides: &'static [&'static str]) -> Self {
        let lab = Lab::new();
        lab.write("env", "");
        Self { ports: [lab.port, free_port(), free_port()], web_port: free_port(), lab, overrides }
    }

    /// Starts it and logs in, as the manual says.
    pub async fn up(&self) {
        self.ok("up -d").await;
        self.until_healthy().await;
        self.lab.write("admin.creds", self.ok("run --rm -T admin credential").await);
        self.lab.ok("login admin.creds").await;
    }

    pub async fn until_healthy(&self) {
        let containers = self.containers("").await;
        until("every container is healthy", async || {
            inspect(&containers).await.iter().all(|container| match service(container) {
                "init" => container["State"]["Status"] == "exited",
                _ => container["State"]["Health"]["Status"] == "healthy",
            })
        })
        .await
    }

    /// At the addresses that the credential names.
    pub async fn admin(&self) -> Client {
        let last_line = self.lab.lines("admin.creds").pop().unwrap();
        let servers = last_line.rsplit(' ').next().unwrap();
        Client::connect(servers, &self.lab.path("admin.creds"), "admin", "admin").await
    }

    /// `docker compose LINE`
    pub fn command(&self, line: &str) -> Command {
        let program = shlex::split(&given("ACCELBUS_TEST_COMPOSE")).unwrap();
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]).args(["-p", &self.project()]).arg("--env-file");
        command.arg(self.lab.path("env")).args(["-f", "docker-compose.yml"]);
        command.args(self.overrides.iter().flat_map(|file| ["-f", file]));
        let ports = self.ports.map(|port| port.to_string());
        command
            .envs(["ACCELBUS_PORT", "ACCELBUS_PORT_2", "ACCELBUS_PORT_3"].into_iter().zip(ports));
        command.env("ACCELBUS_WEB_PORT", self.web_port.to_string());
        command.args(shlex::split(line).unwrap());
        command.current_dir(in_repository("")).stdin(Stdio::null());
        command
    }

    pub async fn ok(&self, line: &str) -> String {
        Ran::of(self.command(line).into()).await.succeeded()
    }

    /// Removes the containers as `down` does, but leaves the network. Docker sometimes miscounts the endpoints of
    /// containers that stop together, and then refuses for good to remove their network.
    pub async fn remove_containers(&self) {
        self.ok("rm --stop --force").await;
        assert_eq!(self.containers("").await, Vec::<String>::new());
    }

    pub async fn remove_volumes(&self) {
        let filter = format!("label=com.docker.compose.project={}", self.project());
        let volumes = docker(&["volume", "ls", "--quiet", "--filter", &filter]).await.succeeded();
        docker(&Vec::from_iter(["volume", "rm"].into_iter().chain(volumes.lines())))
            .await
            .succeeded();
    }

    fn project(&self) -> String {
        format!("{}-{}", given("ACCELBUS_TEST_PROJECT"), self.lab.port)
    }

    /// The ids of the containers of these services, or of all, stopped ones too.
    pub async fn containers(&self, services: &str) -> Vec<String> {
        self.ok(&format!("ps --all --quiet {services}")).await.lines().map(Into::into).collect()
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.command("logs --no-color --tail 15").status();
        }
        let _ = self.command("down --volumes --timeout 0").output();
    }
}

fn given(variable: &str) -> String {
    env::var(variable).expect("run this test with `scripts/dev compose`")
}

pub async fn docker(arguments: &[&str]) -> Ran {
    let mut command = tokio::process::Command::new("docker");
    command.args(arguments);
    Ran::of(command).await
}

pub async fn inspect(containers: &[String]) -> Vec<Value> {
    let arguments: Vec<_> =
        ["inspect"].into_iter().chain(containers.iter().map(String::as_str)).collect();
    serde_json::from_str(&docker(&arguments).await.succeeded()).unwrap()
}

pub fn service(container: &Value) -> &str {
    container["Config"]["Labels"]["com.docker.compose.service"].as_str().unwrap()
}
