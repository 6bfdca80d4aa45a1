//! One reading of GPU names, for what a driver reports and for what a person types.
//!
//! A name is split into tokens. Brand words are dropped, a size and a form factor are set aside, and
//! what remains must equal a name in the table, whole: an L4 is no L40, nor an RTX 4070 Ti an
//! RTX 4070.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Generation, Spec, Vendor, table::MODELS};
use crate::{Error, amount::Mebibytes, hardware::Device, phrase::quoted};

/// What is taken for a model is often a slip in one of the shorthand's other parts.
const FORMS: &str = "A count goes as in H100:2, memory as in 80GB, and a capability as in sm80";

const LONGEST_NAME: usize = 100;

/// Words that do not tell one model from another.
const NOISE: &[&str] = &[
    "NVIDIA",
    "TESLA",
    "GEFORCE",
    "QUADRO",
    "AMD",
    "RADEON",
    "INSTINCT",
    "GENERATION",
    "BLACKWELL",
    "WORKSTATION",
    "SERVER",
    "EDITION",
    "HBM2",
    "HBM2E",
    "HBM3",
    "HBM3E",
    "OAM",
    "DGXS",
    "GPU",
    // Cooling, board shapes and power limits
    "AC",
    "LC",
    "ACTIVE",
    "OEM",
    "SFF",
    "WITH",
    "MAXQ",
    // AMD's virtual and host functions
    "VF",
    "HF",
];

/// Words that mark a laptop's or an embedded chip. The last is from "with Max-Q Design".
const MOBILE: [&str; 4] = ["MOBILE", "LAPTOP", "EMBEDDED", "DESIGN"];

/// Names of boards and revisions, without separators, and the model that each is.
const ALIASES: [(&str, &str); 5] = [
    ("A100PG509200", "A100"),
    ("PG509210", "A100"),
    ("PG506232", "A100"),
    ("H203E", "H20"),
    ("RTX5090DV2", "RTX5090D"),
];

/// The driver names a form factor of these models only if it is not SXM.
const SXM_UNLESS_NAMED: [&str; 6] = ["H100", "H200", "H800", "H20", "B200", "B300"];

/// What providers put after a name to set one offering of it apart: `H100-MEGA`, `RTXPRO6000WS`.
const EDITIONS: [&str; 2] = ["MEGA", "WS"];

/// How a GPU is built into its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum FormFactor {
    #[serde(rename = "SXM")]
    Sxm,
    #[serde(rename = "PCIe")]
    Pcie,
    #[serde(rename = "NVL")]
    Nvl,
    #[serde(other)]
    Other,
}

/// A family such as `A100`, which takes all its variants, or one of them: `A100-80GB`, `H100-SXM`. It may
/// also be a whole generation, such as `Hopper`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Model {
    /// In upper case, with no separators.
    family: String,
    spec: Option<&'static Spec>,
    generation: Option<&'static Generation>,
    size_gb: Option<u32>,
    form_factor: Option<FormFactor>,
    edition: Option<&'static str>,
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_uppercase())
}

/// People leave the series out: 4090, A6000, 1080Ti, V520.
fn find(family: &str) -> Option<&'static Spec> {
    let family = ALIASES.iter().find(|(alias, _)| *alias == family).map_or(family, |it| it.1);
    ["", "RTX", "GTX", "PRO"].into_iter().find_map(|series| {
        MODELS.iter().find(|spec| letters(spec.name).eq(series.bytes().chain(family.bytes())))
    })
}

fn form_factor_of(token: &str) -> Option<FormFactor> {
    match token {
        "SXM" | "SXM2" | "SXM3" | "SXM4" | "SXM5" | "SXM6" => Some(FormFactor::Sxm),
        "PCIE" => Some(FormFactor::Pcie),
        "NVL" | "NVL16" => Some(FormFactor::Nvl),
        _ => None,
    }
}

/// Splits a name into tokens in upper case. A size stays with its unit, as in `80 GB`, and a form factor
/// comes off a known model, as in `H100SXM`.
fn tokens(name: &str) -> Vec<String> {
    let mut tokens: Vec<String> = Vec::new();
    let upper = name.to_ascii_uppercase();
    for token in upper.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()) {
        let joined = (1..token.len())
            .map(|at| token.split_at(at))
            .find(|(model, form)| form_factor_of(form).is_some() && find(model).is_some());
        match (tokens.last_mut(), token, joined) {
            (Some(last), "GB" | "GIB", _) if last.parse::<u32>().is_ok() => last.push_str("GB"),
            (Some(last), "Q", _) if last == "MAX" => last.push('Q'),
            (.., Some((model, form))) => tokens.extend([model.into(), form.into()]),
            _ => tokens.push(token.into()),
        }
    }
    tokens
}

impl Model {
    fn read(name: &str) -> Self {
        let (mut family, mut size_gb, mut form_factor) = (String::new(), None, None);
        let tokens = tokens(name);
        for token in tokens.iter().map(String::as_str) {
            let size = ["GIB", "GB", "G"].iter().find_map(|unit| token.strip_suffix(unit));
            match (size.map(str::parse), form_factor_of(token)) {
                (Some(Ok(size)), _) if !family.is_empty() => size_gb = Some(size),
                (_, Some(form)) => form_factor = Some(form),
                _ if MOBILE.contains(&token) && !family.is_empty() => family.push_str(MOBILE[0]),
                // Before any model, this word is the generation that is asked for.
                _ if token == "BLACKWELL" && family.is_empty() => family.push_str(token),
                _ if NOISE.contains(&token) => {}
                _ => family.push_str(token),
            }
        }
        let generation = Generation::named(&family);
        if let Some(generation) = generation {
            family = letters(generation.name).map(char::from).collect();
        } else if let Some(model) = family.strip_prefix("BLACKWELL") {
            family = model.into();
        }
        let edition = EDITIONS.into_iter().find(|edition| {
            family.strip_suffix(edition).is_some_and(|family| find(family).is_some())
        });
        let spec = find(&family[..family.len() - edition.map_or(0, str::len)]);
        if let Some(spec) = spec {
            family = letters(spec.name).map(char::from).collect();
        }
        Self { family, spec, generation, size_gb, form_factor, edition }
    }

    /// Reads the name that a driver gives a card, with the form factor that the name implies.
    pub fn as_reported(name: &str) -> Self {
        let model = Self::read(name);
        let is_sxm = name.starts_with("NVIDIA ")
            && model.spec.is_some_and(|spec| SXM_UNLESS_NAMED.contains(&spec.name));
        Self { form_factor: model.form_factor.or(is_sxm.then_some(FormFactor::Sxm)), ..model }
    }

    /// Whether it is in the table of models, or is a generation.
    pub fn is_known(&self) -> bool {
        self.spec.is_some() || self.generation.is_some()
    }

    /// Its row in the table of models.
    pub fn spec(&self) -> Option<&'static Spec> {
        self.spec
    }

    /// The sizes that a card of this name may have, the usual one first.
    pub fn sizes_gb(&self) -> &[u32] {
        let sizes = self.spec.map_or(&[][..], |spec| spec.sizes);
        match (self.size_gb, self.form_factor, self.spec.map(|spec| spec.name)) {
            (Some(_), ..) => self.size_gb.as_slice(),
            // Only as an NVL does the H100 have its larger size.
            (_, Some(FormFactor::Nvl), Some("H100")) => &sizes[1..],
            _ => sizes,
        }
    }

    /// The size that the name states, or else the model's usual one.
    pub fn usual_size_gb(&self) -> Option<u32> {
        self.sizes_gb().first().copied()
    }

    /// Its family's name, if it is narrowed by a form factor or an edition.
    pub fn wider(&self) -> Option<&'static str> {
        self.spec
            .filter(|_| self.form_factor.is_some() || self.edition.is_some())
            .map(|spec| spec.name)
    }

    /// Whether a card that a provider calls `offered`, of that size, is one of these.
    pub fn takes(&self, offered: &Self, size_gb: Option<u32>) -> bool {
        let is_of_its_kind = match self.generation {
            Some(generation) => offered.spec.is_some_and(|spec| spec.generation == generation.name),
            None => self.family == offered.family,
        };
        is_of_its_kind
            && self.size_gb.is_none_or(|size| size_gb == Some(size))
            && self.form_factor.is_none_or(|form| offered.form_factor == Some(form))
            && self.edition.is_none_or(|edition| offered.edition == Some(edition))
    }

    pub fn matches(&self, card: &Device) -> bool {
        let same_family = match (self.generation, self.spec) {
            (Some(_), _) => card.compute_capability.map(Generation::of) == self.generation,
            (_, Some(_)) => letters(&card.product_id).eq(self.family.bytes()),
            (None, None) => Self::read(&card.product_id).family == self.family,
        };
        same_family
            && self.size_gb.is_none_or(|size| card.gpu_memory_gb == Some(size))
            && self.form_factor.is_none_or(|form| card.form_factor == Some(form))
    }

    /// Refuses a name that is neither in the table nor that of one of `cards`, and suggests the
    /// nearest one.
    pub fn check<'a>(&self, cards: impl Iterator<Item = &'a Device>) -> Result<(), Error> {
        self.check_among(cards.map(|card| card.product_id.as_str()))
    }

    /// As [`Self::check`], with the names of the cards.
    pub fn check_among<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        if self.is_known() {
            return Ok(());
        }
        let mut names: Vec<&str> = names.collect();
        names.dedup();
        names.extend(MODELS.iter().map(|spec| spec.name));
        // An O for a 0 is the usual slip.
        let typed = self.family.replace('O', "0");
        let mut nearest = (usize::MAX, "");
        for name in names {
            let family = Self::read(name).family;
            if family == self.family {
                return Ok(());
            }
            let family = family.replace('O', "0");
            let bare = family.trim_start_matches("RTX").trim_start_matches("GTX");
            let distance =
                strsim::osa_distance(&typed, &family).min(strsim::osa_distance(&typed, bare));
            if distance < nearest.0 {
                nearest = (distance, name);
            }
        }
        Err(Error::invalid(format!(
            "unknown GPU model `{self}`; the nearest is {}. {FORMS}",
            nearest.1
        )))
    }
}

impl FromStr for Model {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let model = Self::read(name);
        // It travels and is stored as it is displayed, and `S-XM` would come back as a form factor alone.
        let reads_back = |shown: String| shown.len() <= LONGEST_NAME && Self::read(&shown) == model;
        let is_name = !model.family.is_empty() && name.len() <= LONGEST_NAME && name.is_ascii();
        if !is_name || (model.spec.is_none() && !reads_back(model.to_string())) {
            return Err(Error::invalid(format!("{} names no GPU model", quoted(name))));
        }
        Ok(model)
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = self.spec.map(|spec| spec.name).or(self.generation.map(|it| it.name));
        f.write_str(&known.unwrap_or(&self.family).replace(' ', "-"))?;
        if let Some(size) = self.size_gb {
            write!(f, "-{size}GB")?;
        }
        if let Some(form_factor) = self.form_factor {
            f.write_str("-")?;
            form_factor.serialize(&mut *f)?;
        }
        self.edition.map_or(Ok(()), |edition| write!(f, "-{edition}"))
    }
}

impl Device {
    /// Describes a GPU from the name and the memory that its driver reports.
    pub fn gpu(
        vendor: Vendor,
        name: &str,
        memory: Option<Mebibytes>,
        device_uuid: String,
        index: u32,
    ) -> Self {
        let model = Model::as_reported(name);
        Self {
            name: name.into(),
            device_type: "GPU".into(),
            acc_type: "Compute".into(),
            acc_capability: vendor.platform().into(),
            vendor_id: vendor.id().into(),
            product_id: model.spec.map_or(name, |spec| spec.name).into(),
            remotable: 0,
            device_uuid: Some(device_uuid),
            index: Some(index),
            pci_address: None,
            partition: None,
            memory_mib: memory,
            gpu_memory_gb: memory.map(|memory| advertised(model.spec, memory)),
            compute_capability: model.spec.and_then(|spec| spec.capability),
            form_factor: model.form_factor,
            simulated: false,
        }
    }
}

/// A card reports a little less than is advertised, since error correction takes some. One that is
/// far from every size in the table keeps its own.
fn advertised(spec: Option<&Spec>, reported: Mebibytes) -> u32 {
    let gb = reported.as_gb();
    let mut sizes = spec.into_iter().flat_map(|spec| spec.sizes).copied();
    sizes.find(|&size| (0.9..1.03).contains(&(gb / f64::from(size)))).unwrap_or(gb.round() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(name: &str, mib: u64) -> Device {
        Device::gpu(Vendor::Nvidia, name, Some(Mebibytes(mib)), "GPU-0".into(), 0)
    }

    fn matches(request: &str, name: &str, mib: u64) -> bool {
        request.parse::<Model>().unwrap().matches(&card(name, mib))
    }

    #[test]
    fn a_drivers_name_and_memory_give_the_model_and_its_advertised_size() {
        for (name, mib, model, gb) in [
            ("Tesla T4", 15360, "T4", 16),
            ("Tesla K80", 11441, "K80", 12),
            ("NVIDIA A10G", 22888, "A10G", 24),
            ("NVIDIA L40S", 45776, "L40S", 48),
            ("NVIDIA A100-PCIE-40GB", 40960, "A100", 40),
            ("NVIDIA A100-SXM4-80GB", 81920, "A100", 80),
            ("NVIDIA H100 80GB HBM3", 81559, "H100", 80),
            ("NVIDIA H100 NVL", 95830, "H100", 94),
            ("NVIDIA H200", 143771, "H200", 141),
            ("NVIDIA GeForce RTX 4090", 24564, "RTX4090", 24),
            ("NVIDIA GeForce RTX 4070 Ti SUPER", 16376, "RTX4070-Ti-Super", 16),
            ("Quadro RTX 6000", 24576, "RTX6000", 24),
            ("NVIDIA RTX 6000 Ada Generation", 49140, "RTX6000-Ada", 48),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, "RTXPRO6000", 96),
            ("GeForce GTX 1070 Ti", 4096, "GTX1070-Ti", 4),
            ("Quadro P400", 1998, "Quadro P400", 2),
            ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376, "RTX4090-Mobile", 16),
            ("Quadro RTX 5000 with Max-Q Design", 16384, "RTX5000-Mobile", 16),
            ("NVIDIA GeForce RTX 4090 D", 24564, "RTX4090D", 24),
            ("NVIDIA RTX 4000 SFF Ada Generation", 20475, "RTX4000-Ada", 20),
            ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 97887, "RTXPRO6000", 96),
            ("NVIDIA B300 SXM6 AC", 275040, "B300", 288),
            ("NVIDIA A100-PG509-200", 40960, "A100", 40),
            ("AMD Instinct MI300X VF", 196288, "MI300X", 192),
        ] {
            let card = card(name, mib);
            assert_eq!((card.product_id.as_str(), card.gpu_memory_gb), (model, Some(gb)), "{name}");
        }
    }

    #[test]
    fn names_match_whole() {
        assert!(!matches("L4", "NVIDIA L40", 46068));
        assert!(!matches("L40", "NVIDIA L40S", 46068));
        assert!(!matches("A10", "NVIDIA A100-PCIE-40GB", 40960));
        assert!(!matches("T4", "NVIDIA T4G", 15360));
        assert!(matches("a6000", "NVIDIA RTX A6000", 49140));
        assert!(matches("p400", "Quadro P400", 1998));
    }

    #[test]
    fn a_family_takes_its_variants_and_a_variant_only_itself() {
        assert!(matches("A100", "NVIDIA A100-SXM4-80GB", 81920));
        assert!(matches("a100-80gb", "NVIDIA A100 80GB PCIe", 81920));
        assert!(!matches("A100-80GB", "NVIDIA A100-PCIE-40GB", 40960));
        assert!(matches("H100-SXM", "NVIDIA H100 80GB HBM3", 81559));
        assert!(!matches("H100-SXM", "NVIDIA H100 PCIe", 81559));
    }

    #[test]
    fn a_name_is_read_as_people_and_providers_write_it() {
        for (typed, model) in [
            ("H100 80 GB", "H100-80GB"),
            ("H100 (80 GB SXM5)", "H100-80GB-SXM"),
            ("h100sxm", "H100-SXM"),
            ("A100 40GiB", "A100-40GB"),
            ("tesla_v100-pcie-32gb", "V100-32GB-PCIe"),
            ("Blackwell B200", "B200"),
            ("volta", "Volta"),
            ("ada", "Ada-Lovelace"),
            ("NVIDIA Blackwell", "Blackwell"),
            ("ampere-80gb", "Ampere-80GB"),
        ] {
            assert_eq!(typed.parse::<Model>().unwrap().to_string(), model);
            assert_eq!(model.parse::<Model>(), typed.parse());
        }
        assert!(matches("H200-SXM", "NVIDIA H200", 143771));
        assert!(!matches("H200-SXM", "NVIDIA H200 NVL", 143771));
    }

    #[test]
    fn a_generation_takes_its_own_cards_and_no_newer_ones() {
        let (volta, v100) = ("volta".parse::<Model>().unwrap(), "V100".parse().unwrap());
        assert!(matches("volta", "NVIDIA TITAN V", 12288));
        assert!(!matches("volta", "Tesla T4", 15360));
        assert!(matches("ampere", "NVIDIA A10", 23028) && !matches("ampere", "NVIDIA L4", 23034));
        assert!(volta.takes(&v100, None) && !volta.takes(&"A100".parse().unwrap(), None));
        assert_eq!(volta.check(std::iter::empty()), Ok(()));
    }

    #[test]
    fn a_providers_name_is_taken_by_its_family_and_by_itself() {
        let model = |name: &str| name.parse::<Model>().unwrap();
        for (request, offered, is_taken) in [
            ("H100", "H100-MEGA", true),
            ("h100-mega", "H100-MEGA", true),
            ("H100-MEGA", "H100", false),
            ("H100-SXM", "H100", false),
            ("H100-94GB", "H100-NVL", true),
            ("A100-80GB", "A100-80GB-SXM", true),
            ("RTXPRO6000", "RTXPRO6000WS", true),
            ("V520", "Radeon Pro V520", true),
            ("RTX6000", "RTX6000-Ada", false),
        ] {
            let offered = model(offered);
            assert_eq!(model(request).takes(&offered, offered.usual_size_gb()), is_taken);
            assert_eq!(model(&offered.to_string()), offered);
        }
    }

    #[test]
    fn every_name_in_the_table_reads_as_its_own_row() {
        for spec in MODELS {
            assert_eq!(Model::read(spec.name).spec, Some(spec));
        }
    }

    #[test]
    fn a_misspelling_gets_the_nearest_name_unless_a_host_has_such_a_card() {
        let owned = [card("Quadro P400", 1998)];
        let check = |name: &str| name.parse::<Model>().unwrap().check(owned.iter());
        for (typed, nearest) in [("H1OO", "H100"), ("A1009", "A100"), ("RTX4009", "RTX4090")] {
            let expected =
                format!("unknown GPU model `{typed}`; the nearest is {nearest}. {FORMS}");
            assert_eq!(check(typed).unwrap_err().message, expected);
        }
        assert_eq!(check("P400"), Ok(()));
    }
}
