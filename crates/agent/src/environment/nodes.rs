//! The variables with which launchers find a job's other nodes.
//!
//! Those that describe the node replace the submitter's, since one value for all nodes cannot be right. The others
//! are defaults. `LOCAL_RANK` is never set, since Lightning would then start no processes.

use std::{net::IpAddr, path::Path};

use accelbus_protocol::{
    api::gathering::Peers,
    gpu::VISIBILITY_VARIABLES,
    job::{NODE_VARIABLES_VARIABLE, RANK_VARIABLE},
    slurm::FOLDER_VARIABLE,
};
use itertools::Itertools;

use super::Environment;

/// The first is torchrun's own.
pub const MASTER_PORT_VARIABLES: [&str; 2] = ["PET_MASTER_PORT", "MASTER_PORT"];
const MASTER_ADDRESS_VARIABLES: [&str; 2] = ["PET_MASTER_ADDR", "MASTER_ADDR"];

/// The files of the launchers' folder. The first two list the nodes, for Open MPI and for MPICH.
pub const HOSTFILE: &str = "hostfile";
pub const HYDRA_HOSTFILE: &str = "hydra-hostfile";
/// MPI runs this in place of `ssh`.
pub const REMOTE_SHELL: &str = "remote-shell";

/// Where InfiniBand's devices are, on a host that has any.
pub const INFINIBAND: &str = "/dev/infiniband";

/// What a keeper knows of its node once all nodes are prepared.
pub struct Node<'a> {
    pub rank: u32,
    pub peers: &'a Peers,
    /// The network interface that has the node's address.
    pub interface: Option<String>,
    pub gpu_count: u64,
    /// The launchers' folder, as the job sees it.
    pub folder: String,
}

/// The launcher's port, if the submitter has chosen one.
pub fn own_master_port(env: &Environment) -> Option<u16> {
    MASTER_PORT_VARIABLES
        .iter()
        .find_map(|name| env.get(*name)?.parse().ok().filter(|port| *port > 0))
}

/// Sets the variables that every job has. `addresses` are by rank.
pub fn describe(env: &mut Environment, rank: u32, addresses: &[IpAddr]) {
    set(env, &[RANK_VARIABLE], rank);
    set(env, &["ACCELBUS_NODE_COUNT"], addresses.len());
    set(env, &["ACCELBUS_NODE_ADDRESSES"], addresses.iter().join(","));
}

pub fn add_variables(env: &mut Environment, node: &Node) {
    let submitted = env.clone();
    add_all(env, node);
    let added = env.iter().filter(|(name, value)| submitted.get(*name) != Some(value));
    let names = added.map(|(name, _)| name).join(",");
    set(env, &[NODE_VARIABLES_VARIABLE], names);
}

fn add_all(env: &mut Environment, node: &Node) {
    let addresses: Vec<_> = node.peers.keepers.iter().map(|keeper| keeper.ip()).collect();
    describe(env, node.rank, &addresses);
    set(env, &["ACCELBUS_NODE_ADDRESS"], addresses[node.rank as usize]);
    set(env, &["ACCELBUS_HOSTFILE"], format!("{}/{HOSTFILE}", node.folder));
    set(env, &["PET_LOCAL_ADDR"], addresses[node.rank as usize]);
    if env.contains_key(FOLDER_VARIABLE) {
        // A Slurm script tells its launchers itself where to meet. Open MPI must go by the hostfile.
        default(env, &MASTER_PORT_VARIABLES, node.peers.master_port);
        default(env, &["OMPI_MCA_ras", "PRTE_MCA_ras"], "^slurm");
    } else {
        add_for_python(env, node, &addresses);
    }
    add_for_mpi(env, node);
    if let Some(interface) = &node.interface {
        // Without the `=`, NCCL takes the name for a prefix.
        default(env, &["NCCL_SOCKET_IFNAME"], format!("={interface}"));
        default(
            env,
            &["GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "FI_TCP_IFACE", "FI_SOCKETS_IFACE"],
            interface,
        );
        // For UCX the variable also lists the InfiniBand devices that it may use.
        if !Path::new(INFINIBAND).exists() {
            default(env, &["UCX_NET_DEVICES"], interface);
        }
    }
}

/// For torchrun, Lightning and JAX.
fn add_for_python(env: &mut Environment, node: &Node, addresses: &[IpAddr]) {
    let (master, port) = (addresses[0], node.peers.master_port);
    // Many a login has `MASTER_ADDR=localhost`, at which each node would wait for itself.
    let is_loopback =
        |text: &str| text == "localhost" || text.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    env.retain(|name, value| {
        !(MASTER_ADDRESS_VARIABLES.contains(&name.as_str()) && is_loopback(value))
    });
    let own_master = MASTER_ADDRESS_VARIABLES.iter().find_map(|name| env.get(*name).cloned());
    default(env, &MASTER_ADDRESS_VARIABLES, own_master.unwrap_or(master.to_string()));
    default(env, &MASTER_PORT_VARIABLES, port);
    set(env, &["NODE_RANK", "PET_NODE_RANK"], node.rank);
    set(env, &["PET_NNODES", "PL_TRAINER_NUM_NODES"], addresses.len());
    default(env, &["PET_NPROC_PER_NODE"], node.gpu_count.max(1));
    default(env, &["JAX_COORDINATOR_ADDRESS"], std::net::SocketAddr::new(master, port));
}

/// Open MPI 5 ignores the settings of version 4, and would then run every rank on one host.
fn add_for_mpi(env: &mut Environment, Node { peers, folder, .. }: &Node) {
    let (shell, hostfile) = (format!("{folder}/{REMOTE_SHELL}"), format!("{folder}/{HOSTFILE}"));
    // Open MPI's daemons all get these settings and look for the program, but only this node has the script.
    default(env, &["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"], format!("/bin/sh {shell}"));
    default(env, &["OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"], 1);
    default(env, &["HYDRA_LAUNCHER_EXEC"], shell);
    default(env, &["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"], hostfile);
    default(env, &["HYDRA_HOST_FILE"], format!("{folder}/{HYDRA_HOSTFILE}"));
    default(env, &["HYDRA_LAUNCHER"], "ssh");
    // MPICH would give every rank the variables of node 0, and so that node's cards and interface.
    default(env, &["HYDRA_ENV"], "none");
    // Open MPI would bind the first rank of every job to the host's first core.
    default(
        env,
        &["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"],
        "none",
    );
    // It passes these on to all nodes, so they name subnets and not interfaces. It refuses a list of each kind.
    for name in ["OMPI_MCA_btl_tcp_if", "OMPI_MCA_oob_tcp_if", "PRTE_MCA_prte_if"] {
        if !env.contains_key(&format!("{name}_exclude")) {
            default(env, &[&format!("{name}_include")], peers.subnets.iter().join(","));
        }
    }
}

/// The variables that a command on another node gets from the process that asks for it: those which the job has set
/// or changed since its start, as by activating an environment.
pub fn passed_on(at_start: &Environment, mut now: Environment) -> Environment {
    let describes_this_node = |name: &str| {
        name.starts_with("ACCELBUS_")
            || VISIBILITY_VARIABLES.contains(&name)
            || ["HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_", "TMUX", "TMUX_PANE", "TMUX_TMPDIR"]
                .contains(&name)
    };
    now.retain(|name, value| at_start.get(name) != Some(value) && !describes_this_node(name));
    now
}

fn set(env: &mut Environment, names: &[&str], value: impl ToString) {
    env.extend(names.iter().map(|&name| (name.into(), value.to_string())));
}

fn default(env: &mut Environment, names: &[&str], value: impl ToString) {
    for &name in names {
        env.entry(name.into()).or_insert(value.to_string());
    }
}
