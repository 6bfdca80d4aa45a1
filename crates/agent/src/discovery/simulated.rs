//! Pretend cards, for trying Accelbus on a machine without any.

use std::str::FromStr;

use accelbus_protocol::{
    Error, HostName,
    amount::Mebibytes,
    gpu::{Model, Spec, shorthand},
    hardware::Device,
    limits::ACCELERATORS_PER_HOST,
    phrase::quoted,
};

/// `H100:8`, or several kinds: `A100:80GB:2,T4`. A bare count means H100s.
#[derive(Clone, Debug)]
pub struct Simulation(Vec<Card>);

#[derive(Clone, Debug)]
struct Card {
    model: Model,
    spec: &'static Spec,
    memory: Option<Mebibytes>,
}

impl FromStr for Simulation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut cards = Vec::new();
        for kind in text.split(',') {
            let asked = shorthand::parse(kind)?;
            let model = asked.gpu_models.first().cloned().map_or_else(|| "H100".parse(), Ok)?;
            model.check(std::iter::empty())?;
            let is_plain = asked.gpu_count != Some(0)
                && asked.gpu_fraction.is_none()
                && asked.gpu_vendor.is_none()
                && asked.gpu_min_capability.is_none()
                && asked.gpu_memory_max_gb.is_none();
            let bad = || {
                Error::invalid(format!(
                    "write {} as a model and a count, such as H100:8",
                    quoted(kind)
                ))
            };
            let spec = model.spec().filter(|_| is_plain).ok_or_else(bad)?;
            let memory = asked
                .gpu_memory_gb
                .or(model.usual_size_gb().map(Into::into))
                .map(Mebibytes::from_gb);
            cards.extend(std::iter::repeat_n(
                Card { model, spec, memory },
                asked.gpu_count.unwrap_or(1) as usize,
            ));
            if cards.len() > ACCELERATORS_PER_HOST {
                return Err(Error::invalid(format!(
                    "a host has at most {ACCELERATORS_PER_HOST} cards"
                )));
            }
        }
        Ok(Self(cards))
    }
}

impl Simulation {
    pub(super) fn devices(&self, host: &HostName) -> Vec<Device> {
        let device = |(index, Card { model, spec, memory }): (u32, &Card)| {
            let uuid = format!("SIMULATED-{host}-{model}-{index}");
            let device = Device::gpu(spec.vendor, &model.to_string(), *memory, uuid, index);
            Device { name: format!("{model} (simulated)"), simulated: true, ..device }
        };
        (0..).zip(&self.0).map(device).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_gives_its_cards_and_all_are_labelled() {
        let simulation: Simulation = "a100:80GB:2,MI300X".parse().unwrap();
        let cards = simulation.devices(&"a".parse().unwrap());
        let seen: Vec<_> = cards
            .iter()
            .map(|card| (card.index.unwrap(), card.name.as_str(), card.gpu_memory_gb))
            .collect();
        let a100 = "A100 (simulated)";
        assert_eq!(
            seen,
            [(0, a100, Some(80)), (1, a100, Some(80)), (2, "MI300X (simulated)", Some(192))]
        );
        assert!(cards.iter().all(|card| card.simulated));
        assert!(
            "H1OO:2".parse::<Simulation>().unwrap_err().message.contains("the nearest is H100")
        );
    }
}
