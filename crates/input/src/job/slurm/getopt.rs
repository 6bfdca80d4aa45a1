//! Reads a command line as Slurm's commands do, which is as GNU's `getopt_long` does.

use accelbus_protocol::phrase::{listed, quoted};

use crate::job::{nearest, variable::without_value};

/// The options of one command. `T` says what becomes of each.
pub struct Table<T: 'static> {
    /// Each option is `name`, then `/x` if it has a letter, then `=` if it needs a value. Of two with one name
    /// or letter, the first holds.
    pub rows: &'static [&'static [(T, &'static str)]],
    /// Older and shorter names, each with the name that it stands for.
    pub aliases: &'static [(&'static str, &'static str)],
}

/// One option of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known<T> {
    pub name: &'static str,
    letter: Option<char>,
    /// Otherwise it has a value only after `=`, or as digits right after its letter.
    pub(super) needs_value: bool,
    pub treatment: T,
}

/// An option as it was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Given<T> {
    pub option: Known<T>,
    /// Empty for an option that has none.
    pub value: String,
}

/// An option, with its value if that is in the same word.
type InWord<'a, T> = (Known<T>, Option<&'a str>);

/// What a word that is no option means.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    /// It is a mistake.
    None,
    /// It is a program, and all that follows is that program's.
    Last,
    /// Options may follow it.
    Anywhere,
}

impl<T: Copy> Table<T> {
    /// Gives the options, and the other words.
    pub fn read(
        &self,
        words: Vec<String>,
        kind: Operands,
    ) -> Result<(Vec<Given<T>>, Vec<String>), String> {
        let (mut words, mut given, mut operands) = (words.into_iter(), Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            if kind != Operands::None && (word == "--" || word == "-" || !word.starts_with('-')) {
                let is_last = word == "--" || kind == Operands::Last;
                operands.extend(Some(word).filter(|word| word != "--"));
                if is_last {
                    operands.extend(words.by_ref());
                }
                continue;
            }
            for (option, value) in self.options_in(&word)? {
                let value = match value {
                    Some(value) => value.into(),
                    None if !option.needs_value => String::new(),
                    None => {
                        // In a script, `--time --mem=4G` would lose the memory.
                        let next = words
                            .next()
                            .filter(|next| kind != Operands::None || !next.starts_with("--"));
                        next.ok_or_else(|| format!("--{} needs a value", option.name))?
                    }
                };
                given.push(Given { option, value });
            }
        }
        Ok((given, operands))
    }

    /// One long option, or a run of letters of which the last may have its value attached.
    fn options_in<'a>(&self, word: &'a str) -> Result<Vec<InWord<'a, T>>, String> {
        if let Some(long) = word.strip_prefix("--") {
            let (name, value) = long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v)));
            return Ok(vec![(self.by_name(name)?, value)]);
        }
        let letters =
            word.strip_prefix('-').filter(|letters| !letters.is_empty()).ok_or_else(|| {
                let form =
                    "write --name=value with no spaces around `=`, and quote a value that has any";
                format!("{} is no option; {form}", quoted(&without_value(word)))
            })?;
        // As letters, `-mem=4G` would be `-m em=4G`, and the memory would be lost.
        if let Some((name, _)) = letters.split_once('=')
            && name.len() > 2
            && self.by_name(name).is_ok()
        {
            return Err(format!("{} needs two dashes", quoted(&without_value(word))));
        }
        let mut found = Vec::new();
        for (at, letter) in letters.char_indices() {
            let option = self.all().find(|known| known.letter == Some(letter));
            let option = option.ok_or(format!("`-{letter}` is unknown"))?;
            let rest = &letters[at + letter.len_utf8()..];
            if option.needs_value || rest.starts_with(|c: char| c.is_ascii_digit()) {
                let rest = rest.strip_prefix('=').unwrap_or(rest);
                found.push((option, Some(rest).filter(|rest| !rest.is_empty())));
                break;
            }
            found.push((option, None));
        }
        Ok(found)
    }

    /// By its whole name, or by a start that no other name has.
    pub fn by_name(&self, typed: &str) -> Result<Known<T>, String> {
        let name = typed.to_lowercase().replace('_', "-");
        let name = self
            .aliases
            .iter()
            .find(|(alias, _)| *alias == name)
            .map_or(name.as_str(), |(_, own)| own);
        if let Some(known) = self.all().find(|known| known.name == name) {
            return Ok(known);
        }
        let typed = quoted(&format!("--{typed}"));
        let mut candidates: Vec<Known<T>> = Vec::new();
        for known in self.all().filter(|known| known.name.starts_with(name)) {
            if candidates.iter().all(|earlier| earlier.name != known.name) {
                candidates.push(known);
            }
        }
        match candidates[..] {
            [known] => Ok(known),
            [] => {
                let nearest = nearest(name, self.all().map(|known| known.name));
                Err(format!("{typed} is unknown; the nearest is --{nearest}"))
            }
            ref several => {
                let names = several.iter().map(|known| format!("--{}", known.name));
                Err(format!("{typed} could be {}", listed(names, "or")))
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Known<T>> {
        self.rows.iter().copied().flatten().flat_map(|&(treatment, options)| {
            options.split_whitespace().map(move |option| {
                let (option, needs_value) =
                    option.strip_suffix('=').map_or((option, false), |option| (option, true));
                let (name, letter) = option.split_once('/').unwrap_or((option, ""));
                Known { name, letter: letter.chars().next(), needs_value, treatment }
            })
        })
    }
}
