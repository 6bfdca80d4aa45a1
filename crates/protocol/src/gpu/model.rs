//! One reading of GPU names, for what a driver reports and for what a person types.
//!
//! A name is split into tokens. Brand words are dropped, a size and a form factor are set aside, and
//! what remains must equal a name in the table, whole: an L4 is no L40, nor an RTX 4070 Ti an
//! RTX 4070.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Spec, Vendor, table::MODELS};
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
];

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

/// A family such as `A100`, which takes all its variants, or one of them: `A100-80GB`, `H100-SXM`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Model {
    /// In upper case, with no separators.
    family: String,
    spec: Option<&'static Spec>,
    size_gb: Option<u32>,
    form_factor: Option<FormFactor>,
    edition: Option<&'static str>,
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_uppercase())
}

/// People leave the series out: 4090, A6000, 1080Ti, V520.
fn find(family: &str) -> Option<&'static Spec> {
    ["", "RTX", "GTX", "PRO"].into_iter().find_map(|series| {
        MODELS.iter().find(|spec| letters(spec.name).eq(series.bytes().chain(family.bytes())))
    })
}

impl Model {
    fn read(name: &str) -> Self {
        let (mut family, mut size_gb, mut form_factor) = (String::new(), None, None);
        let upper = name.to_ascii_uppercase();
        for token in upper.split(|c: char| !c.is_ascii_alphanumeric()) {
            let size = token.strip_suffix("GB").or(token.strip_suffix('G')).map(str::parse);
            match (token, size) {
                (_, Some(Ok(size))) if !family.is_empty() => size_gb = Some(size),
                ("SXM" | "SXM2" | "SXM3" | "SXM4" | "SXM5" | "SXM6", _) => {
                    form_factor = Some(FormFactor::Sxm)
                }
                ("PCIE", _) => form_factor = Some(FormFactor::Pcie),
                ("NVL", _) => form_factor = Some(FormFactor::Nvl),
                _ if NOISE.contains(&token) => {}
                _ => family.push_str(token),
            }
        }
        let edition = EDITIONS.into_iter().find(|edition| {
            family.strip_suffix(edition).is_some_and(|family| find(family).is_some())
        });
        let spec = find(&family[..family.len() - edition.map_or(0, str::len)]);
        if let Some(spec) = spec {
            family = letters(spec.name).map(char::from).collect();
        }
        Self { family, spec, size_gb, form_factor, edition }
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
        self.family == offered.family
            && self.size_gb.is_none_or(|size| size_gb == Some(size))
            && self.form_factor.is_none_or(|form| offered.form_factor == Some(form))
            && self.edition.is_none_or(|edition| offered.edition == Some(edition))
    }

    pub fn matches(&self, card: &Device) -> bool {
        let same_family = match self.spec {
            Some(_) => letters(&card.product_id).eq(self.family.bytes()),
            None => Self::read(&card.product_id).family == self.family,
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
        if self.spec.is_some() {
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
        f.write_str(self.spec.map_or(&self.family, |spec| spec.name))?;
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
        let model = Model::read(name);
        // The driver calls the SXM5 H100 only by its memory.
        let by_memory = name.ends_with("HBM3").then_some(FormFactor::Sxm);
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
            form_factor: model.form_factor.or(by_memory),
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
            ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376, "NVIDIA GeForce RTX 4090 Laptop GPU", 16),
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
        for (typed, nearest) in [("H1OO", "H100"), ("A1000", "A100"), ("RTX4009", "RTX4090")] {
            let expected =
                format!("unknown GPU model `{typed}`; the nearest is {nearest}. {FORMS}");
            assert_eq!(check(typed).unwrap_err().message, expected);
        }
        assert_eq!(check("P400"), Ok(()));
    }
}
