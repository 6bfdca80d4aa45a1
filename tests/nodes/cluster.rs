//! Hosts as they really are: each with its own network, name and disk.
//!
//! The broker and the command line are in a network of their own, which has the switch. Host N has the address
//! `10.77.0.N` on `fabricN`, and a name that does not resolve. Its decoys lead nowhere: `eth0`, which comes first, has
//! the default route and shares a subnet with the other hosts' `eth0`, and `docker0`.

use std::{fs::File, os::fd::AsFd};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::lab::{ACCELBUS, Lab, Process, Ran, assert_root};

const BROKER: &str = "10.77.0.254";

pub struct Cluster {
    /// The first keeps the switch's network alive, and the others the hosts' namespaces.
    anchors: Vec<Process>,
    pub lab: Lab,
}

impl Cluster {
    /// Has only the switch, and moves this thread into the switch's network.
    pub async fn empty() -> Self {
        assert_root();
        let lab = Lab::on_sqlite();
        for folder in ["project", "disk"] {
            std::fs::create_dir(lab.path(folder)).unwrap();
        }
        let switch = format!(
            "ip link add switch type bridge; ip address add {BROKER}/24 dev switch; ip link set switch up"
        );
        let mut cluster = Self { anchors: Vec::new(), lab };
        cluster.add_anchor(&["--net"], &switch).await;
        let network = File::open(format!("/proc/{}/ns/net", cluster.anchors[0].pid)).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        cluster
    }

    /// Jobs are submitted from the lab's folder `project`, which no host has.
    pub async fn of(hosts: u32, cards: &str) -> Self {
        let mut cluster = Self::empty().await;
        cluster
            .lab
            .start(&format!(
                "up --without agent --listen {BROKER} {}",
                crate::lab::SHORT_HOST_TIMEOUT
            ))
            .await;
        for number in 1..=hosts {
            cluster.add_host(number, cards).await;
        }
        cluster
    }

    async fn add_anchor(&mut self, namespaces: &[&str], script: &str) {
        let mut unshare = self.lab.program("unshare");
        let script = format!(
            "PATH=$PATH:/usr/sbin; ip link set lo up; {script}; echo ready; exec sleep infinity"
        );
        unshare.args(namespaces).args(["sh", "-ec", &script]);
        self.anchors.push(self.lab.launch(unshare).await);
    }

    /// Machines are added in the order of their numbers, from 1.
    pub async fn add_machine(&mut self, n: u32) {
        let setup = format!(
            "hostname host-{n}.invalid; mkdir disk-{n}; mount --bind disk-{n} disk
            mount -t tmpfs none project; mount -t tmpfs none /dev/shm
            ip link add eth0 type bridge; ip address add 192.168.77.{n}/24 dev eth0; ip link set eth0 up
            ip route add default dev eth0
            ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
            ip link add fabric{n} type veth peer name port{n} netns {}
            ip address add 10.77.0.{n}/24 dev fabric{n}; ip link set fabric{n} up
            mkdir -p disk/etc; echo 'hosts: files' > disk/etc/nsswitch.conf; mount --bind disk/etc/nsswitch.conf /etc/nsswitch.conf",
            self.anchors[0].pid
        );
        self.add_anchor(&["--net", "--uts", "--mount"], &setup).await;
        self.sh(0, &format!("ip link set port{n} master switch up")).await;
    }

    async fn add_host(&mut self, n: u32, cards: &str) {
        self.add_machine(n).await;
        self.lab.ok(&format!("host add gpu-{n} --out gpu-{n}.creds")).await;
        let agent = self.on(
            n,
            &format!("exec {ACCELBUS} agent join gpu-{n}.creds --simulate-gpus {cards} --cpus 8"),
        );
        self.lab.launch(agent).await;
    }

    pub fn on(&self, host: u32, script: &str) -> tokio::process::Command {
        let mut command = self.lab.program("nsenter");
        let script = format!("cd {}; PATH=$PATH:/usr/sbin; {script}", self.lab.path("").display());
        command.args([
            "--net",
            "--uts",
            "--mount",
            "--target",
            &self.anchors[host as usize].pid.to_string(),
        ]);
        command.args(["sh", "-ec", &script]).env("ACCELBUS_HOME", self.lab.path("disk/state"));
        command
    }

    /// Runs a script on a host or, with 0, at the switch.
    pub async fn sh(&self, host: u32, script: &str) {
        Ran::of(self.on(host, script)).await.succeeded();
    }

    /// `accelbus LINE`, in the folder `project`.
    pub fn command(&self, line: &str) -> tokio::process::Command {
        let mut command = self.lab.command(line);
        command.current_dir(self.lab.path("project"));
        command
    }

    pub async fn cli(&self, line: &str) -> Ran {
        Ran::of(self.command(line)).await
    }
}
