//! The agent's own visibility variable, which limits the cards that it offers.

/// Its entries, or `None` where it is not set.
#[derive(Clone, Debug, Default)]
pub struct Visible(pub Option<Vec<String>>);

impl Visible {
    pub fn from_env(variable: &str) -> Self {
        let value = std::env::var(variable).ok();
        Self(value.map(|value| value.split(',').map(|entry| entry.trim().into()).collect()))
    }

    /// An entry is an index, or the start of a UUID.
    pub fn has(&self, index: u32, uuid: &str) -> bool {
        let names_it = |entry: &String| {
            entry.parse() == Ok(index) || (entry.len() > 4 && uuid.starts_with(entry))
        };
        self.0.as_ref().is_none_or(|entries| entries.iter().any(names_it))
    }

    /// Turns indices into UUIDs, or a lost card would shift them onto cards that are someone else's.
    pub fn pin(&mut self, numbering: &[(u32, String)]) {
        for entry in self.0.iter_mut().flatten() {
            if let Some((_, uuid)) = numbering.iter().find(|(index, _)| entry.parse() == Ok(*index))
            {
                entry.clone_from(uuid);
            }
        }
    }
}
