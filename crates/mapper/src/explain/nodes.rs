//! Which hosts a job on several hosts is gathering, and what keeps it off the rest of them, in words.

use std::collections::HashSet;

use accelbus_placement::fabric_of;
use accelbus_protocol::{
    HostName,
    phrase::{counted, listed},
};

use super::{Explainer, hosts::MOST_HOSTS};
use crate::plan::Gathering;

impl Explainer<'_> {
    /// Describes the hosts that the job waits for. The one at index `blamed` is described in any case.
    pub(super) fn explain_nodes(&mut self, blamed: Option<usize>) {
        let (view, demand) = (self.view, self.demand);
        let (plan, queue) = (self.plan, &view.queues[demand]);
        let gathering = plan.gathering(queue, self.job);
        let Some(Gathering { is_reserved, kind, free, mut awaited, free_elsewhere }) = gathering
        else {
            return;
        };
        let mut all = [free.as_slice(), &awaited].concat();
        all.sort();
        let (nodes, names, fabric) = (demand.nodes, self.names(&all), self.common_fabric(&all));
        self.say(match is_reserved {
            true => format!("It is gathering {nodes} hosts{fabric}: {names}."),
            false => format!("It needs {nodes} hosts at once, out of {names}{fabric}."),
        });
        if !free.is_empty() {
            let kept = if is_reserved { ", and kept for it" } else { "" };
            self.say(format!("{} free{kept}.", self.are(&free)));
        }

        // Hosts that take no work matter most if there are too few without them.
        let working = all.iter().filter(|&&at| view.layout.hosts[at].takes_work).count();
        awaited.sort_by_key(|&at| view.layout.hosts[at].takes_work != (working >= nodes as usize));
        for &at in awaited.iter().take(MOST_HOSTS) {
            self.explain_host(at, kind);
        }
        if awaited.len() > MOST_HOSTS {
            let more = counted(awaited.len() - MOST_HOSTS, "more host");
            self.say(format!("It may have to wait for {more}."));
        }
        if let Some(at) = blamed {
            for kind in plan.kinds_on(queue, at) {
                self.explain_host(at, kind);
            }
            let mut said = HashSet::new();
            self.answer.reasons.retain(|sentence| said.insert(sentence.clone()));
        }
        self.explain_free_elsewhere(&all, &free_elsewhere);
        let is_left_out =
            |name: &&HostName| view.layout.index_of(name).is_some_and(|at| !all.contains(&at));
        let excluded: Vec<_> = demand.excluded_hosts.iter().filter(is_left_out).collect();
        if !excluded.is_empty() {
            self.say(format!(
                "It keeps off {}, with which it could not start.",
                listed(excluded, "and")
            ));
        }
    }

    /// Says why free hosts do not help, which a user who sees them would otherwise wonder about.
    fn explain_free_elsewhere(&mut self, own: &[usize], free: &[usize]) {
        let fabric = |at: &usize| fabric_of(&self.view.layout.hosts[*at].machine.host);
        let is_on_one = own.iter().all(|at| fabric(at) == fabric(&own[0]));
        let (apart, unlike): (Vec<usize>, Vec<usize>) =
            free.iter().partition(|at| is_on_one && fabric(at) != fabric(&own[0]));
        if !apart.is_empty() {
            let are = self.are(&apart);
            self.say(format!("{are} free, but on another fabric, and its nodes stay on one."));
        }
        if !unlike.is_empty() && self.demand.gpu_count > 0 {
            let (are, what) =
                (self.are(&unlike), if self.demand.mixed_gpus { "vendor" } else { "model" });
            self.say(format!("{are} free, but its nodes must all have GPUs of one {what}."));
        }
    }

    /// "a, b and c"
    pub(super) fn names(&self, hosts: &[usize]) -> String {
        listed(hosts.iter().map(|&at| self.view.layout.hosts[at].name()), "and")
    }

    /// "a is", or "a and b are".
    pub(super) fn are(&self, hosts: &[usize]) -> String {
        format!("{} {}", self.names(hosts), if hosts.len() == 1 { "is" } else { "are" })
    }

    /// " on fabric ib1" if all `hosts` are on that, and otherwise nothing.
    fn common_fabric(&self, hosts: &[usize]) -> String {
        let mut fabrics =
            hosts.iter().map(|&at| fabric_of(&self.view.layout.hosts[at].machine.host));
        match fabrics.next().flatten() {
            Some(first) if fabrics.all(|other| other == Some(first)) => {
                format!(" on fabric {first}")
            }
            _ => String::new(),
        }
    }
}
