//! The GPU models that Accelbus knows, with the sizes that their makers advertise.

use super::{Capability, Vendor};

/// The published facts of one GPU model.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub name: &'static str,
    pub vendor: Vendor,
    /// The architecture, as its maker names it.
    pub generation: &'static str,
    pub capability: Option<Capability>,
    /// In GB, the usual one first. Empty where the card uses the host's memory.
    pub sizes: &'static [u32],
}

impl Spec {
    /// The Ti and Super models that bear this one's name.
    pub fn upgrades(&self) -> impl Iterator<Item = &'static Self> {
        MODELS.iter().filter(|other| {
            let suffix = other.name.strip_prefix(self.name).unwrap_or_default();
            suffix.starts_with("-Ti") || suffix.starts_with("-Super")
        })
    }
}

const fn nvidia(name: &'static str, capability: u16, sizes: &'static [u32]) -> Spec {
    let generation = match capability {
        ..50 => "Kepler",
        50..60 => "Maxwell",
        60..70 => "Pascal",
        70..75 => "Volta",
        75..80 => "Turing",
        80..89 => "Ampere",
        89 => "Ada Lovelace",
        90..100 => "Hopper",
        100.. => "Blackwell",
    };
    let capability = Some(Capability(capability));
    Spec { name, vendor: Vendor::Nvidia, generation, capability, sizes }
}

const fn amd(name: &'static str, generation: &'static str, sizes: &'static [u32]) -> Spec {
    Spec { name, vendor: Vendor::Amd, generation, capability: None, sizes }
}

const fn intel(name: &'static str, generation: &'static str, sizes: &'static [u32]) -> Spec {
    Spec { name, vendor: Vendor::Intel, generation, capability: None, sizes }
}

/// Where a misspelling is equally near to two names the earlier is suggested, so the models that
/// are most asked for come first.
pub static MODELS: &[Spec] = &[
    // Data centre
    nvidia("A100", 80, &[40, 80]),
    nvidia("H100", 90, &[80, 94]),
    nvidia("H200", 90, &[141]),
    nvidia("B200", 100, &[180]),
    nvidia("V100", 70, &[16, 32]),
    nvidia("L40S", 89, &[48]),
    nvidia("L40", 89, &[48]),
    nvidia("L20", 89, &[48]),
    nvidia("L4", 89, &[24]),
    nvidia("T4", 75, &[16]),
    nvidia("T4G", 75, &[16]),
    nvidia("A10", 86, &[24]),
    nvidia("A10G", 86, &[24]),
    nvidia("A2", 86, &[16]),
    nvidia("A16", 86, &[16]),
    nvidia("A30", 80, &[24]),
    nvidia("A40", 86, &[48]),
    nvidia("A800", 80, &[80, 40]),
    nvidia("H20", 90, &[96, 141]),
    nvidia("H800", 90, &[80]),
    nvidia("GH200", 90, &[96, 144]),
    nvidia("GB200", 100, &[186]),
    nvidia("B300", 103, &[288]),
    nvidia("GB10", 121, &[]),
    nvidia("V100S", 70, &[32]),
    nvidia("P100", 60, &[16, 12]),
    nvidia("P40", 61, &[24]),
    nvidia("P4", 61, &[8]),
    nvidia("M60", 52, &[8]),
    nvidia("M40", 52, &[12, 24]),
    nvidia("K80", 37, &[12]),
    // Desktop
    nvidia("RTX5090", 120, &[32]),
    nvidia("RTX5080", 120, &[16]),
    nvidia("RTX5070-Ti", 120, &[16]),
    nvidia("RTX5070", 120, &[12]),
    nvidia("RTX5060-Ti", 120, &[16, 8]),
    nvidia("RTX5060", 120, &[8]),
    nvidia("RTX4090", 89, &[24, 48]),
    nvidia("RTX4080-Super", 89, &[16]),
    nvidia("RTX4080", 89, &[16]),
    nvidia("RTX4070-Ti-Super", 89, &[16]),
    nvidia("RTX4070-Ti", 89, &[12]),
    nvidia("RTX4070-Super", 89, &[12]),
    nvidia("RTX4070", 89, &[12]),
    nvidia("RTX4060-Ti", 89, &[16, 8]),
    nvidia("RTX4060", 89, &[8]),
    nvidia("RTX3090-Ti", 86, &[24]),
    nvidia("RTX3090", 86, &[24]),
    nvidia("RTX3080-Ti", 86, &[12]),
    nvidia("RTX3080", 86, &[10]),
    nvidia("RTX3070-Ti", 86, &[8]),
    nvidia("RTX3070", 86, &[8]),
    nvidia("RTX3060-Ti", 86, &[8]),
    nvidia("RTX3060", 86, &[12, 8]),
    nvidia("RTX2080-Ti", 75, &[11]),
    nvidia("RTX2080", 75, &[8]),
    nvidia("RTX2070", 75, &[8]),
    nvidia("RTX2060", 75, &[6, 12]),
    nvidia("GTX1080-Ti", 61, &[11]),
    nvidia("GTX1080", 61, &[8]),
    nvidia("GTX1070-Ti", 61, &[8]),
    nvidia("GTX1070", 61, &[8]),
    nvidia("Titan-RTX", 75, &[24]),
    nvidia("Titan-V", 70, &[12]),
    nvidia("Titan-Xp", 61, &[12]),
    // Workstation
    nvidia("RTXPRO6000", 120, &[96]),
    nvidia("RTXPRO5000", 120, &[48, 72]),
    nvidia("RTXPRO4500", 120, &[32]),
    nvidia("RTXPRO4000", 120, &[24]),
    nvidia("RTX6000-Ada", 89, &[48]),
    nvidia("RTX5880-Ada", 89, &[48]),
    nvidia("RTX5000-Ada", 89, &[32]),
    nvidia("RTX4500-Ada", 89, &[24]),
    nvidia("RTX4000-Ada", 89, &[20]),
    nvidia("RTX2000-Ada", 89, &[16]),
    nvidia("RTXA6000", 86, &[48]),
    nvidia("RTXA5500", 86, &[24]),
    nvidia("RTXA5000", 86, &[24]),
    nvidia("RTXA4500", 86, &[20]),
    nvidia("RTXA4000", 86, &[16]),
    nvidia("RTXA2000", 86, &[6, 12]),
    nvidia("RTX8000", 75, &[48]),
    nvidia("RTX6000", 75, &[24]),
    nvidia("RTX5000", 75, &[16]),
    nvidia("RTX4000", 75, &[8]),
    nvidia("P6000", 61, &[24]),
    nvidia("P5000", 61, &[16]),
    nvidia("P4000", 61, &[8]),
    nvidia("M4000", 52, &[8]),
    // AMD
    amd("MI300X", "CDNA 3", &[192]),
    amd("MI325X", "CDNA 3", &[256]),
    amd("MI355X", "CDNA 4", &[288]),
    amd("MI350X", "CDNA 4", &[288]),
    amd("MI300A", "CDNA 3", &[128]),
    amd("MI250X", "CDNA 2", &[128]),
    amd("MI250", "CDNA 2", &[128]),
    amd("MI210", "CDNA 2", &[64]),
    amd("MI100", "CDNA", &[32]),
    amd("MI25", "GCN 5", &[16]),
    amd("Pro-V520", "RDNA", &[8]),
    amd("Pro-V620", "RDNA 2", &[32]),
    amd("Pro-V710", "RDNA 3", &[28]),
    // Intel
    intel("Gaudi-HL-205", "Gaudi", &[32]),
    intel("Gaudi2", "Gaudi 2", &[96]),
    intel("Gaudi3", "Gaudi 3", &[128]),
];
