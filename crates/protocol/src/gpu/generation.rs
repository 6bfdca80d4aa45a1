//! NVIDIA's architectures, by which people and Slurm's sites often ask for a card.

use super::Capability;

/// One of NVIDIA's architectures.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Generation {
    pub name: &'static str,
    /// The lowest compute capability of its cards.
    pub least_capability: Capability,
}

const fn generation(name: &'static str, least_capability: u16) -> Generation {
    Generation { name, least_capability: Capability(least_capability) }
}

/// From the oldest to the newest.
static GENERATIONS: [Generation; 9] = [
    generation("Kepler", 30),
    generation("Maxwell", 50),
    generation("Pascal", 60),
    generation("Volta", 70),
    generation("Turing", 75),
    generation("Ampere", 80),
    generation("Ada Lovelace", 89),
    generation("Hopper", 90),
    generation("Blackwell", 100),
];

impl Generation {
    /// Takes any letter case and any separators. `Ada` and `Lovelace` each name Ada Lovelace.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        GENERATIONS.iter().find(|generation| {
            generation.name.replace(' ', "").eq_ignore_ascii_case(&name)
                || generation.name.split(' ').any(|word| word.eq_ignore_ascii_case(&name))
        })
    }

    /// The generation of the cards that have this capability.
    pub const fn of(capability: Capability) -> &'static Self {
        let mut place = GENERATIONS.len() - 1;
        while place > 0 && GENERATIONS[place].least_capability.0 > capability.0 {
            place -= 1;
        }
        &GENERATIONS[place]
    }
}
