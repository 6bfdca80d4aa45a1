//! What an executable needs of a machine, and what a machine has: its processor and its C library.

use std::{fmt, fs::File, str::FromStr};

use elf::{ElfStream, abi, endian::AnyEndian};
use serde::Deserialize;

/// The version of glibc in the systems that images are named after, without separators.
const GLIBC_BY_SYSTEM: [(&str, Glibc); 12] = [
    ("ubuntu1804", Glibc(27)),
    ("ubuntu2004", Glibc(31)),
    ("ubuntu2204", Glibc(35)),
    ("ubuntu2404", Glibc(39)),
    ("debian11", Glibc(31)),
    ("debian12", Glibc(36)),
    ("rockylinux8", Glibc(28)),
    ("rockylinux9", Glibc(34)),
    // Lambda's families of images
    ("stack2204", Glibc(35)),
    ("stack2404", Glibc(39)),
    ("base2204", Glibc(35)),
    ("base2404", Glibc(39)),
];

/// `None` stands for what is not known, and never rules a machine out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Platform {
    pub processor: Option<Processor>,
    pub glibc: Option<Glibc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Processor {
    #[serde(alias = "amd64")]
    X86_64,
    #[serde(alias = "arm64")]
    Aarch64,
    /// That of an executable which is for neither, or not for Linux.
    #[serde(skip)]
    Other,
}

/// The minor version of glibc 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Glibc(u32);

impl Platform {
    pub fn of_image(processor: Processor, image: &str) -> Self {
        let name: String = image.to_lowercase().matches(char::is_alphanumeric).collect();
        let system = GLIBC_BY_SYSTEM.iter().find(|(system, _)| name.contains(system));
        Self { processor: Some(processor), glibc: system.map(|(_, glibc)| *glibc) }
    }

    /// What an executable needs. Nothing is known of one that is no ELF file, such as a script.
    pub fn needed_by(executable: File) -> Self {
        let Ok(mut elf) = ElfStream::<AnyEndian, _>::open_stream(executable) else {
            return Self::default();
        };
        let processor = Some(Processor::numbered(elf.ehdr.e_machine));
        let symbols = elf.dynamic_symbol_table().ok().flatten().map_or(0, |(table, _)| table.len());
        let glibc = elf.symbol_version_table().ok().flatten().and_then(|versions| {
            let names = (0..symbols).filter_map(|symbol| versions.get_requirement(symbol).ok()?);
            names.filter_map(|needed| needed.name.strip_prefix("GLIBC_")?.parse().ok()).max()
        });
        Self { processor, glibc }
    }

    /// What the first bytes of an executable say that it needs, which is only its processor.
    pub fn needed_by_head(head: &[u8]) -> Self {
        let number = head.get(18..20).filter(|_| head.starts_with(&abi::ELFMAGIC));
        let number = number.map(|bytes| u16::from_le_bytes([bytes[0], bytes[1]]));
        Self { processor: number.map(Processor::numbered), glibc: None }
    }

    /// Why an executable that needs this cannot run on `machine`, if that is known to be so.
    pub fn obstacle_on(self, machine: Self) -> Option<String> {
        match (self.processor.zip(machine.processor), self.glibc.zip(machine.glibc)) {
            (Some((needs, has)), _) if needs != has => {
                Some(format!("the agent is built for {needs}, and its machines have {has}"))
            }
            (_, Some((needs, has))) if needs > has => {
                Some(format!("the agent needs glibc {needs}, and its image has {has}"))
            }
            _ => None,
        }
    }
}

impl Processor {
    fn numbered(elf_machine: u16) -> Self {
        match elf_machine {
            abi::EM_X86_64 => Self::X86_64,
            abi::EM_AARCH64 => Self::Aarch64,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "Arm",
            Self::Other => "another system",
        })
    }
}

impl FromStr for Glibc {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let minor = text.strip_prefix("2.").and_then(|rest| rest.split('.').next()?.parse().ok());
        minor.map(Self).ok_or("a version of glibc is written as 2.35")
    }
}

impl TryFrom<String> for Glibc {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "2.{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_name_tells_its_c_library() {
        let glibc = |image| Platform::of_image(Processor::X86_64, image).glibc.map(|it| it.0);
        let images = [
            "lambda-stack-22-04",
            "nvidia/cuda:12.4.1-devel-Ubuntu20.04",
            "ubuntu2404",
            "own:2204",
        ];

        assert_eq!(images.map(glibc), [Some(35), Some(31), Some(39), None]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn an_executable_says_the_same_processor_in_its_head_and_needs_some_glibc() {
        let needs = Platform::needed_by(File::open("/bin/sh").unwrap());
        let head = Platform::needed_by_head(&std::fs::read("/bin/sh").unwrap());
        let ancient = Platform { glibc: Some(Glibc(1)), ..head };

        assert!(head.processor.is_some() && head.processor == needs.processor);
        assert_eq!(needs.obstacle_on(head), None);
        assert!(needs.obstacle_on(ancient).unwrap().ends_with("and its image has 2.1"));
    }
}
