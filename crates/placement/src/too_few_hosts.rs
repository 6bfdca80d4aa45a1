//! Words for a job whose number of nodes does not suit the fleet, with the number that would.

use accelbus_protocol::{
    hardware::Host,
    job::Needs,
    limits::{CARDS_PER_JOB, NODES_PER_JOB},
    phrase::{counted, listed},
};

use crate::{Demand, Fleet, Pool};

pub(crate) fn fits(fleet: &Fleet, demand: &Demand) -> bool {
    !fleet.pools(demand).is_empty()
}

fn names(hosts: &[&Host]) -> String {
    listed(hosts.iter().map(|host| &host.name), "and")
}

/// Describes a job for which some hosts could hold a node, but too few of them together.
pub(crate) fn describe(fleet: &Fleet, demand: &Demand) -> String {
    let needs = format!("it needs {} hosts with {} each", demand.nodes, demand.describe_node());
    let pools = fleet.hosts_by_kind(demand, |_| None);
    let most = pools.iter().map(|pool| fleet.most_nodes(demand, pool, |_| true)).max().unwrap_or(0);
    let ask_for = if most > 0 { format!("--nodes {most}") } else { "less".into() };

    if fits(fleet, &Demand { mixed_gpus: true, ..demand.clone() }) {
        let describe_pool = |pool: &Pool| {
            let model = pool.kind.as_ref()?.describe()?;
            Some(format!("{} with {model}", counted(pool.hosts.len(), "host")))
        };
        let there_are = match pools.is_empty() {
            true => "no host has enough cards of one model".into(),
            false => {
                format!("the fleet has {}", listed(pools.iter().filter_map(describe_pool), "and"))
            }
        };
        return format!(
            "{needs}, all of one GPU model, and {there_are}. Allow different models with --mixed-gpus, or ask for {ask_for}"
        );
    }

    let mut able = fleet.allowed_hosts(demand);
    able.retain(|host| fleet.could_hold(host, demand));
    if able.len() >= demand.nodes as usize {
        let gpus_alone = Demand { others: Vec::new(), mixed_gpus: true, ..demand.clone() };
        let obstacle = match fits(fleet, &gpus_alone) {
            true => "two nodes cannot share a remote accelerator",
            false => "one job cannot use GPUs of different vendors",
        };
        return format!("{needs}, and {obstacle}. Ask for {ask_for}");
    }
    let among = match (demand.hosts.is_empty(), demand.ruled_out.is_empty()) {
        (false, _) => " of the hosts that it names",
        (true, false) => " of the hosts that it does not exclude",
        (true, true) => "",
    };
    let (obstacle, way_out) = obstacle(fleet, demand);
    format!(
        "{needs}, and{among} only {} could hold a node{obstacle}. Ask for {ask_for}, or {way_out}",
        names(&able),
    )
}

/// What keeps the job off further hosts, as the end of a sentence, and how to change that.
fn obstacle(fleet: &Fleet, demand: &Demand) -> (&'static str, &'static str) {
    if fits(fleet, &Demand { hosts: Vec::new(), ..demand.clone() }) {
        ("", "name more hosts")
    } else if fits(fleet, &Demand { needs: Needs::Nothing, ..demand.clone() }) {
        (", since the other agents cannot use Docker or Podman", "see `accelbus doctor` there")
    } else if fits(fleet, &Demand { preemptible: true, ..demand.clone() }) {
        (", since the other cards are owned by others", "borrow those with --preemptible")
    } else if fits(fleet, &Demand { owner: None, ..demand.clone() }) {
        (", since the other hosts serve only another project or user", "add a host")
    } else if !fleet.out_of_use_for(demand, &fleet.allowed_hosts(demand)).is_empty() {
        (", while some cards are out of use", "see `accelbus gpus`")
    } else {
        ("", "add a host")
    }
}

/// Advises the fewest nodes over which the job's cards would fit, with at most `most_cards` on each.
pub(crate) fn advise_more_nodes(
    fleet: &Fleet,
    demand: &Demand,
    most_cards: usize,
) -> Option<String> {
    let total = demand.gpu_count * demand.nodes as usize;
    let counts = (1..=most_cards).rev().filter(|&count| total.is_multiple_of(count));
    let mut spreads = counts.filter(|_| total <= CARDS_PER_JOB).filter_map(|gpu_count| {
        let nodes = u32::try_from(total / gpu_count).ok().filter(|&it| it <= NODES_PER_JOB)?;
        Some(Demand { nodes, gpu_count, stays_on: None, ..demand.clone() })
    });
    let spread = spreads.find(|spread| fits(fleet, spread))?;

    Some(format!("To run it across hosts, use `--nodes {} {}`", spread.nodes, spread.gpu_flags(),))
}
