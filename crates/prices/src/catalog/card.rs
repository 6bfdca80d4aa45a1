//! What card a row sells.
//!
//! `GpuInfo` may be per card or summed, in MiB or GB, or no figure at all. So the size comes from the
//! table of models, and the row only chooses among a name's sizes, or speaks for a model that the
//! table lacks. Where it can be read two ways, the smaller card is assumed.

use std::sync::Arc;

use accelbus_protocol::{
    gpu::{Model, Spec},
    offer::Cards,
};

/// Parts of the names of accelerators that are not GPUs, in lower case.
const NOT_GPUS: [&str; 8] =
    ["tpu", "inferentia", "trainium", "fpga", "virtex", "xilinx", "alveo", "qualcomm"];

/// The GPU model and size of a catalog row.
#[derive(Debug)]
pub struct Card {
    /// As the catalog writes it.
    pub name: Arc<str>,
    pub model: Model,
    pub size_gb: Option<u32>,
    pub generation: Option<Arc<str>>,
}

pub fn is_gpu(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !NOT_GPUS.iter().any(|part| name.contains(part))
}

pub fn size_gb(model: &Model, count: Cards, info: &str, instance_type: &str) -> Option<u32> {
    let mut sizes = model.sizes_gb().to_vec();
    // A marketplace files an RTX 4060 Ti under RTX4060, and only the type's name says so.
    let mut words = instance_type.split(|c: char| !c.is_ascii_alphanumeric());
    if words.any(|word| word.eq_ignore_ascii_case("ti") || word.eq_ignore_ascii_case("super")) {
        let upgrades = model.spec().into_iter().flat_map(Spec::upgrades);
        sizes.extend(upgrades.flat_map(|spec| spec.sizes));
    }
    if let [only] = sizes[..] {
        return Some(only);
    }

    let (info, count) = (info.to_ascii_lowercase(), f64::from(count).max(1.0));
    let (total, each) = (figure(&info, "totalgpumemoryinmib"), figure(&info, "sizeinmib"));
    let shared = |gb: Option<f64>| gb.map(|gb| gb / count);
    if sizes.is_empty() {
        return shared(total).or(each).map(|gb| gb.round() as u32);
    }
    let is_near = |gb: f64, size: u32| (0.9..1.05).contains(&(gb / f64::from(size)));
    let mut readings = [shared(total), shared(each), each].into_iter().flatten();
    let chosen = readings.find_map(|gb| sizes.iter().copied().find(|&size| is_near(gb, size)));
    chosen.or(model.usual_size_gb())
}

/// In GB: the number after `key` in a Python dict.
fn figure(info: &str, key: &str) -> Option<f64> {
    let value = info.split_once(key)?.1.trim_start_matches(|c: char| !c.is_alphanumeric());
    let digits = value.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    match digits.parse().ok()? {
        mib @ 2048.0.. => Some(mib / 1024.0),
        gb @ 1.0.. => Some(gb),
        _ => None,
    }
}
