//! GCP prices GPUs and their host apart. A row with no instance type is the price of that many GPUs,
//! and becomes an offer with each host in its zone that may carry them.

use accelbus_protocol::{
    amount::{Mebibytes, Millicores},
    money::MicroDollars,
    offer::Cards,
};
use foldhash::{HashMap, HashSet};

use super::{
    Machine, Name, Skip, Tally,
    fold::{Fold, Gpus, Price},
};

/// Where four P100s get a smaller host than elsewhere.
const SMALL_P100_ZONES: [&str; 3] = ["us-east1-c", "europe-west1-b", "europe-west1-d"];

enum Hosts {
    Named(Vec<String>),
    /// The general-purpose n1 types, up to so many cores and GB.
    N1(u64, u64),
}

fn hosts(model: &str, count: u64, zone: &str) -> Option<Hosts> {
    let named = |name: String| Hosts::Named(vec![name]);
    Some(match (model.to_ascii_uppercase().as_str(), count) {
        ("A100", 16) => named("a2-megagpu-16g".into()),
        ("A100", _) => named(format!("a2-highgpu-{count}g")),
        ("A100-80GB", _) => named(format!("a2-ultragpu-{count}g")),
        ("H100", _) => named(format!("a3-highgpu-{count}g")),
        ("H100-MEGA", 8) => named("a3-megagpu-8g".into()),
        ("H200", 8) => named("a3-ultragpu-8g".into()),
        ("B200", 8) => named("a4-highgpu-8g".into()),
        ("L4", 1) => Hosts::Named([4, 8, 12, 16, 32].map(|n| format!("g2-standard-{n}")).into()),
        ("L4", 2 | 4 | 8) => named(format!("g2-standard-{}", 12 * count)),
        ("RTXPRO6000", 1 | 2 | 4 | 8) => named(format!("g4-standard-{}", 48 * count)),
        ("T4", 1 | 2) => Hosts::N1(48, 312),
        ("P100", 4) if SMALL_P100_ZONES.contains(&zone) => Hosts::N1(64, 208),
        ("T4" | "P100", 4) => Hosts::N1(96, 624),
        ("P100", 1 | 2) => Hosts::N1(16 * count, 104 * count),
        ("V100", _) => Hosts::N1(12 * count, 78 * count),
        ("P4", _) => Hosts::N1(24 * count, 156 * count),
        _ => return None,
    })
}

impl Hosts {
    fn admit(&self, instance_type: &str, host: &Machine) -> bool {
        match *self {
            Self::Named(ref names) => names.iter().any(|name| name == instance_type),
            Self::N1(cores, gb) => {
                is_n1(instance_type)
                    && host.cpu <= Millicores(cores * 1000)
                    && host.memory <= Mebibytes(gb * 1024)
            }
        }
    }
}

fn is_n1(instance_type: &str) -> bool {
    ["n1-standard-", "n1-highmem-", "n1-highcpu-"].iter().any(|n1| instance_type.starts_with(n1))
}

/// These types are never sold without their GPUs, so their own price is no offer.
pub fn needs_gpus(instance_type: &str) -> bool {
    match instance_type.as_bytes() {
        [b'a', b'2'..=b'4', b'-', ..] => instance_type.contains("gpu-"),
        [b'g', b'2' | b'4', rest @ ..] => rest.starts_with(b"-standard-"),
        _ => false,
    }
}

pub fn may_host(instance_type: &str) -> bool {
    is_n1(instance_type) || needs_gpus(instance_type)
}

/// Collects GCP's rows of GPUs and of hosts, in order to pair them.
#[derive(Default)]
pub struct Join {
    /// With their line and their region.
    gpus: Vec<(u64, Gpus, Name, Price)>,
    /// By region and zone, then by machine. One that is listed twice keeps its lower prices.
    hosts: HashMap<(Name, Name), HashMap<Machine, Price>>,
    /// Each host's line, with its region, zone and type.
    lines: Vec<(u64, [Name; 3])>,
}

impl Join {
    pub fn add_gpus(&mut self, line: u64, gpus: Gpus, region: Name, price: Price) {
        self.gpus.push((line, gpus, region, price));
    }

    pub fn add_host(&mut self, line: u64, host: Machine, price: Price) {
        self.lines.push((line, [host.region, price.zone, host.instance_type]));
        let zone = self.hosts.entry((host.region, price.zone)).or_default();
        let kept = zone.entry(host).or_insert(price);
        kept.on_demand = kept.on_demand.into_iter().chain(price.on_demand).min();
        kept.spot = kept.spot.into_iter().chain(price.spot).min();
    }

    pub fn finish(self, fold: &mut Fold, tally: &mut Tally) {
        let mut joined = HashSet::default();
        for (line, gpus, region, price) in self.gpus {
            let (model, count) = (fold.text(gpus.model), gpus.count);
            let whole =
                Some(count.0 / Cards::ONE.0).filter(|whole| whole * Cards::ONE.0 == count.0);
            let Some(permitted) = whole.and_then(|n| hosts(model, n, fold.text(price.zone))) else {
                let reason =
                    format!("InstanceType is empty, and no known host takes {count} x {model}");
                tally.skip(line, Skip::Fault(reason));
                continue;
            };
            let mut is_offered = false;
            for (host, own) in self.hosts.get(&(region, price.zone)).into_iter().flatten() {
                if permitted.admit(fold.text(host.instance_type), host) {
                    joined.insert([region, price.zone, host.instance_type]);
                    let (on_demand, spot) =
                        (sum(price.on_demand, own.on_demand), sum(price.spot, own.spot));
                    is_offered |= fold.add(Some(gpus), *host, Price { on_demand, spot, ..price });
                }
            }
            if !is_offered {
                tally
                    .skip(line, Skip::NoOffer("its zone has no priced host for these GPUs".into()));
            }
        }
        for (line, host) in self.lines {
            if needs_gpus(fold.text(host[2])) && !joined.contains(&host) {
                tally.skip(
                    line,
                    Skip::NoOffer(
                        "it is sold only with GPUs, and its zone lists none for it".into(),
                    ),
                );
            }
        }
    }
}

/// One that is too high to be a price is none: no client could read a reply that held it.
fn sum(gpus: Option<MicroDollars>, host: Option<MicroDollars>) -> Option<MicroDollars> {
    Some(gpus? + host?).filter(|&sum| MicroDollars::try_from(f64::from(sum)).is_ok())
}
