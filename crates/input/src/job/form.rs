//! The shapes in which an option's value is written.

/// The shape of an option's value. It decides how a flag is parsed, how a job file's entry is taken
/// apart into texts, and what the job file's schema allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A list of words, or a text for `sh -c`.
    Command,
    /// A mapping of the keys that ask for resources.
    Resources,
    Text,
    /// The GPU shorthand.
    Cards,
    /// A word or a duration.
    When,
    /// One text or a list of them.
    List,
    /// As `List`, and each text names a file that is read.
    Files,
    /// As `List`, and each text may hold several, joined by commas.
    Joined,
    /// A mapping, or a list of `NAME=VALUE`.
    Pairs,
    /// As `Pairs`, and each text of the list may hold several, joined by commas.
    JoinedPairs,
    Switch,
    Duration,
    Milliseconds,
    Size,
    Amount,
    /// From 0 to the given number.
    Whole(u32),
}

impl Form {
    pub fn is_joined(self) -> bool {
        matches!(self, Self::Joined | Self::JoinedPairs)
    }

    /// Whether the option takes any number of values.
    pub fn is_repeated(self) -> bool {
        self.is_joined() || matches!(self, Self::List | Self::Files | Self::Pairs)
    }
}
