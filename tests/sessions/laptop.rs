//! A machine with its own name and network, from which nothing can be reached but the broker's port.

use std::{fs::File, net::Ipv4Addr, os::fd::AsFd, path::Path};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::{net::TcpListener, process::Command};

use crate::lab::{ACCELBUS, Lab, Process, Ran, Relay, assert_root};

pub struct Laptop<'a> {
    lab: &'a Lab,
    /// It keeps the namespaces alive.
    anchor: Process,
}

impl<'a> Laptop<'a> {
    /// Its user is Ann, who works in the lab's folder `laptop`, and has `ssh-config`'s lines in `config` there.
    pub async fn of(lab: &'a Lab) -> Self {
        assert_root();
        lab.write("laptop/empty", "");
        lab.ok("user add ann --project vision --out laptop/ann.creds").await;
        let mut unshare = lab.program("unshare");
        let script = "PATH=$PATH:/usr/sbin; ip link set lo up; hostname laptop; echo ready; exec sleep infinity";
        unshare.args(["--net", "--uts", "sh", "-ec", script]);
        let laptop = Self { lab, anchor: lab.launch(unshare).await };

        let listener =
            laptop.within(|| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, lab.port)).unwrap());
        listener.set_nonblocking(true).unwrap();
        let broker = lab.port;
        // It has a thread of its own, which stays in the broker's network whatever the test's thread does.
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
                async {
                    Relay::from(TcpListener::from_std(listener).unwrap(), broker);
                    std::future::pending::<()>().await
                },
            )
        });
        laptop.ok("$0 login ann.creds; $0 ssh-config > config").await;
        laptop
    }

    /// Moves this thread into the laptop's network, with all that it starts from now on.
    pub fn enter(&self) {
        let network = File::open(format!("/proc/{}/ns/net", self.anchor.pid)).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// Does `work` in the laptop's network. The sockets that it makes stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let work = || {
            self.enter();
            work()
        };
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let (mut command, folder) = (self.lab.program("nsenter"), self.lab.path("laptop"));
        command
            .args(["--net", "--uts", "--target", &self.anchor.pid.to_string()])
            .arg(program.as_ref());
        command
            .env("HOME", &folder)
            .env("ACCELBUS_HOME", folder.join("its 100% own"))
            .current_dir(folder);
        command
    }

    /// A script for bash, in which `$0` is `accelbus`.
    pub fn script(&self, script: &str) -> Command {
        let mut bash = self.program("bash");
        bash.args(["-eo", "pipefail", "-c", script, ACCELBUS]);
        bash
    }

    pub async fn sh(&self, script: &str) -> Ran {
        Ran::of(self.script(script)).await
    }

    pub async fn ok(&self, script: &str) -> String {
        self.sh(script).await.succeeded()
    }

    pub fn spawn(&self, script: &str) -> Process {
        Process::spawn(self.script(script), &self.lab.path(""))
    }
}
