//! The manual's lab: three hosts and five laptops, each with its own network, name and disk.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use rustix::process::Signal;

use crate::{
    lab::{ACCELBUS, Ran, in_repository, nats_server, signal},
    nodes::cluster::Cluster,
};

const HOSTS: u32 = 3;
const PEOPLE: [&str; 5] = ["ann", "bob", "cho", "dee", "eli"];

/// An agent that `join` has started. It does not work in the lab's folder, so the lab would not end it.
struct Agent(i32);

impl Drop for Agent {
    fn drop(&mut self) {
        signal(self.0, Signal::TERM);
    }
}

/// The two scripts put `accelbus` into `disk/bin`.
async fn build_the_lab(install_on_a_host: &str, install_on_a_laptop: &str) {
    let mut cluster = Cluster::empty().await;
    fs::set_permissions(cluster.lab.path(""), Permissions::from_mode(0o755)).unwrap();
    let accounts =
        PEOPLE.iter().zip(3001..).map(|(name, id)| format!("{name}:x:{id}:{id}::/:/bin/sh\n"));
    cluster
        .lab
        .write("passwd", fs::read_to_string("/etc/passwd").unwrap() + &String::from_iter(accounts));
    for number in 1..=HOSTS + PEOPLE.len() as u32 {
        cluster.add_machine(number).await;
        let install = if number <= HOSTS { install_on_a_host } else { install_on_a_laptop };
        cluster.sh(number, &format!("mount --bind passwd /etc/passwd; {install}")).await;
    }
    let on = |machine, line: &str| {
        let script = format!("PATH=$PWD/disk/bin:$PATH; cd project; exec accelbus {line}");
        let mut command = cluster.on(machine, &script);
        command.env_remove("ACCELBUS_NATS_SERVER").env_remove("ACCELBUS_RUN_AS");
        command
    };
    let ok = async |machine, line: &str| Ran::of(on(machine, line)).await.succeeded();

    let _broker = cluster.lab.launch(on(1, "up --listen 10.77.0.1")).await;
    let mut agents = Vec::new();
    for host in 2..=HOSTS {
        let news = ok(host, &format!("join {}", ok(1, "invite host").await)).await;
        let pid = news
            .split_once("as process ")
            .and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        agents.push(Agent(pid.expect(&news)));
    }
    for (laptop, name) in (HOSTS + 1..).zip(PEOPLE) {
        let token = ok(1, &format!("invite user {name} --project vision")).await;
        ok(laptop, &format!("join {token}")).await;

        let host = format!("host-{}", laptop % HOSTS + 1);
        let said = ok(laptop, &format!("run --host {host} -- sh -c 'id -un; hostname -s'")).await;
        assert_eq!(said, format!("{name}\n{host}\n"));
    }
}

#[tokio::test]
async fn as_root_one_command_on_each_machine_has_each_persons_job_run_under_their_account() {
    let copy = format!(
        "mkdir disk/bin; touch disk/bin/accelbus; mount --bind {ACCELBUS} disk/bin/accelbus; ln -s {} disk/bin/accelbus-nats-server",
        nats_server().display()
    );
    build_the_lab(&copy, &copy).await;
}

#[tokio::test]
#[ignore = "needs the packages; run `scripts/dev lab`"]
async fn as_root_the_same_lab_is_built_from_the_tarball_and_the_wheel() {
    let packages =
        env::var("ACCELBUS_TEST_PACKAGES").expect("ACCELBUS_TEST_PACKAGES names no folder");
    let tarball = format!(
        "mkdir disk/bin; tar -xzf {packages}/accelbus-*.tar.gz -C disk/bin --strip-components 1"
    );
    // No index is in reach, and only the Python client needs other packages.
    let python = in_repository(".dev/venv/bin/python");
    let wheel = format!(
        "{0} -m venv --without-pip disk; {0} -m pip --python disk/bin/python install --no-index --no-deps {packages}/*.whl",
        python.display()
    );
    build_the_lab(&tarball, &wheel).await;
}
