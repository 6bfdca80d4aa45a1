//! The ways in which Slurm's sites have a script name its cards.

use accelbus_protocol::{
    amount::Mebibytes,
    gpu::{Model, shorthand},
    phrase::quoted,
};

use super::values::{self, number};

/// Above this, `--gpu` would take a number for a model.
pub const MOST_CARDS: u32 = 64;
/// Parts of the names that sites give to a host's own disk.
const DISKS: [&str; 5] = ["scratch", "tmp", "ssd", "nvme", "disk"];

/// One entry of `--gres`.
pub enum Resource {
    None,
    Cards(Cards),
    /// The least memory of each card.
    CardMemory(Mebibytes),
    /// The least compute capability of each card, as `--gpu` takes it.
    Capability(String),
    Cores(u32),
    Disk(String),
}

impl Resource {
    pub fn read(entry: &str) -> Result<Self, String> {
        let entry = entry.trim_start_matches("gres/").trim_start_matches("gres:");
        let (name, rest) = entry.split_once([':', '=']).unwrap_or((entry, ""));
        Ok(match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "gpu" => Self::Cards(Cards::read(rest)?),
            "none" => Self::None,
            "cpu" => Self::Cores(values::count(rest)?),
            "gpumem" | "gpumemory" | "gmem" | "vram" => match number::<u64>(rest) {
                // Sites differ in the unit of a bare number, and no card has less than 1,000 MB or more than 1,000 GB.
                Some(gb @ 1..1000) => Self::CardMemory(Mebibytes(gb << 10)),
                _ => Self::CardMemory(values::memory(rest)?),
            },
            "mincudacc" | "cudacc" | "gpucc" | "cc" => {
                let capability = format!("sm{}", rest.replace('.', ""));
                let is_one = shorthand::parse(&capability).is_ok() && !rest.contains(':');
                Self::Capability(
                    is_one.then_some(capability).ok_or("write a compute capability such as 80")?,
                )
            }
            lower if DISKS.iter().any(|disk| lower.contains(disk)) => Self::Disk(name.into()),
            _ => {
                let way_out = "ask for whole cards as gpu:N, or for others with --accelerator";
                return Err(format!("there is no resource {}; {way_out}", quoted(name)));
            }
        })
    }
}

/// A number of cards, perhaps of one model.
#[derive(Clone, Debug, PartialEq)]
pub struct Cards {
    pub model: Option<Model>,
    pub count: u32,
}

impl Cards {
    /// `[type:][count]`
    pub fn read(text: &str) -> Result<Self, String> {
        let (kind, count) = match (text.split_once(':'), number(text)) {
            (Some((kind, count)), _) => (Some(kind), number(count)),
            _ if text.is_empty() => (None, Some(1)),
            (None, Some(count))
                if !text.parse().is_ok_and(|it: Model| count > MOST_CARDS && it.is_known()) =>
            {
                (None, Some(count))
            }
            (None, _) => (Some(text), Some(1)),
        };
        let count = count.filter(|_| !text.contains(',')).ok_or("write one type, and a count")?;
        // It was NVIDIA's name for all of its cards for servers.
        let kind = kind.filter(|kind| !kind.eq_ignore_ascii_case("tesla"));
        Ok(Self { model: kind.map(model).transpose()?.filter(|_| count > 0), count })
    }
}

fn model(kind: &str) -> Result<Model, String> {
    let lower = kind.to_lowercase();
    // Read as a model, `a100_1g.5gb` would be an A100 of 5 GB.
    if lower.match_indices("g.").any(|(at, _)| lower[..at].ends_with(|c: char| c.is_ascii_digit()))
    {
        return Err("a MIG profile cannot be named; ask for its memory, as in --gpu 10GB".into());
    }
    // Sites often leave the unit out: `a100_80`. In `a100_2`, the number is something else.
    let has_real_size = |it: &Model| {
        it.spec().is_some_and(|spec| it.sizes_gb().iter().all(|size| spec.sizes.contains(size)))
    };
    let with_unit = format!("{kind}gb").parse().ok().filter(has_real_size);
    let is_name = kind.chars().all(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
    let typed = kind.parse().ok().filter(|_| is_name && !kind.starts_with('-'));
    let model = typed.clone().filter(Model::is_known).or(with_unit).or(typed);
    // It goes on as `--gpu`, where a type such as `2` would be a second count.
    let model = model.filter(|model| shorthand::parse(&format!("{model}:1")).is_ok());
    model.ok_or_else(|| format!("{} names no GPU model; write one such as a100", quoted(kind)))
}

/// The model that the name of a partition or of a feature holds, as `gpu-a100-80` and `v100q` do. `no_v100` holds none.
pub fn model_in(name: &str) -> Option<Model> {
    let lower = name.to_lowercase().replace("gpu", "-");
    let words: Vec<_> =
        lower.split(['-', '_', ':']).filter(|word| !word.is_empty()).take(8).collect();
    if words.iter().any(|word| ["no", "non", "not"].contains(word)) {
        return None;
    }
    let known = |words: &[&str]| {
        let joined = words.join("_");
        [joined.as_str(), joined.trim_end_matches('q')]
            .into_iter()
            .find_map(|it| model(it).ok().filter(Model::is_known))
    };
    (1..=words.len()).rev().find_map(|length| words.windows(length).find_map(known))
}
