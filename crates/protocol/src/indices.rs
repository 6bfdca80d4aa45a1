//! An array's indices, as people write them: `1-100%8`, `0-15:4`, `1,3,5-7`.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    str::FromStr,
};

use crate::{
    Error,
    limits::{INDICES_BYTES, JOBS_PER_ARRAY},
    phrase::quoted,
};

/// At least one index, and none twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indices {
    runs: Vec<Run>,
    most_at_once: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    first: u32,
    last: u32,
    step: u32,
}

impl Run {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse::<u32>().ok();
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        let last = last - last.checked_sub(first)?.checked_rem(step)?;
        // One index is written without its step, and must read back the same.
        Some(Self { first, last, step: if first == last { 1 } else { step } })
    }

    fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }
}

impl Indices {
    pub fn count(&self) -> u32 {
        self.runs.iter().map(|run| run.count() as u32).sum()
    }

    /// The index of the array's job at `offset`, from 0.
    pub fn at(&self, mut offset: u64) -> Option<u32> {
        for run in &self.runs {
            match offset.checked_sub(run.count()) {
                Some(further) => offset = further,
                None => return Some(run.first + offset as u32 * run.step),
            }
        }
        None
    }

    /// The opposite of [`Self::at`].
    pub fn offset_of(&self, index: u32) -> Option<u32> {
        let mut before = 0;
        for run in &self.runs {
            if (run.first..=run.last).contains(&index)
                && (index - run.first).is_multiple_of(run.step)
            {
                return Some(before + (index - run.first) / run.step);
            }
            before += run.count() as u32;
        }
        None
    }

    /// Writes indices as `--array` takes them, in order and with runs joined: `3,17,40-44`.
    pub fn write(indices: impl IntoIterator<Item = u32>) -> String {
        let sorted = Vec::from_iter(BTreeSet::from_iter(indices));
        let runs = sorted.chunk_by(|before, after| before + 1 == *after).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            alone => alone[0].to_string(),
        });
        runs.collect::<Vec<_>>().join(",")
    }

    /// In the order of the array's jobs.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize))
    }

    /// Takes the cap of `other`, unless it has its own.
    pub fn or_cap_of(self, other: &Self) -> Self {
        Self { most_at_once: self.most_at_once.or(other.most_at_once), ..self }
    }

    pub fn one_at_a_time(self) -> Self {
        Self { most_at_once: Some(1), ..self }
    }

    /// The cap on how many of the jobs have a host at one time.
    pub fn most_at_once(&self) -> Option<u32> {
        self.most_at_once
    }

    pub fn least(&self) -> u32 {
        self.runs.iter().map(|run| run.first).min().unwrap_or_default()
    }

    pub fn greatest(&self) -> u32 {
        self.runs.iter().map(|run| run.last).max().unwrap_or_default()
    }

    /// Of the first run.
    pub fn step(&self) -> u32 {
        self.runs[0].step
    }
}

impl FromStr for Indices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |cause: &str| Error::invalid(format!("{} is no array: {cause}", quoted(text)));
        if text.len() > INDICES_BYTES {
            return Err(bad(&format!("it takes more than {INDICES_BYTES} bytes")));
        }
        let (list, cap) =
            text.split_once('%').map_or((text, None), |(list, cap)| (list, Some(cap)));
        let most_at_once = cap.map(|cap| {
            let most = cap.trim().parse().ok().filter(|&most| most > 0);
            most.ok_or_else(|| bad("after `%` comes how many may run at once, from 1"))
        });
        let runs: Vec<_> = list.split(',').map(Run::parse).collect::<Option<_>>().ok_or_else(|| {
            bad("write indices from 0, the lower first, as in 1-100, 1,3,5-7, 0-15:4 or 1-100%8")
        })?;
        let count: u64 = runs.iter().map(|run| run.count()).sum();
        if count > JOBS_PER_ARRAY {
            return Err(bad(&format!("it has {count} jobs, and the limit is {JOBS_PER_ARRAY}")));
        }
        if runs.windows(2).any(|pair| pair[0].last >= pair[1].first) {
            let mut seen = HashSet::new();
            let mut all =
                runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize));
            if let Some(index) = all.find(|index| !seen.insert(*index)) {
                return Err(bad(&format!("it has the index {index} twice")));
            }
        }
        Ok(Self { runs, most_at_once: most_at_once.transpose()? })
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.runs.iter().map(|Run { first, last, step }| match step {
            _ if first == last => first.to_string(),
            1 => format!("{first}-{last}"),
            _ => format!("{first}-{last}:{step}"),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))?;
        self.most_at_once.map_or(Ok(()), |most| write!(f, "%{most}"))
    }
}

text_on_the_wire!(Indices);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_indices_in_the_order_written() {
        for (text, all, most) in [
            ("5", &[5][..], None),
            ("1-3%2", &[1, 2, 3], Some(2)),
            ("0-10:4", &[0, 4, 8], None),
            (" 7, 1 - 2 ", &[7, 1, 2], None),
            ("0-4:2,1-3:2", &[0, 2, 4, 1, 3], None),
            ("5-6:3", &[5], None),
            ("4294967295", &[u32::MAX], None),
        ] {
            let indices: Indices = text.parse().unwrap();
            assert_eq!((0..).map_while(|offset| indices.at(offset)).collect::<Vec<_>>(), all);
            assert_eq!((indices.count() as usize, indices.most_at_once()), (all.len(), most));
            for index in (0..12).chain([u32::MAX]) {
                let offset = all.iter().position(|it| *it == index).map(|at| at as u32);
                assert_eq!(indices.offset_of(index), offset, "{index} in {text}");
            }
            assert_eq!(indices.to_string().parse(), Ok(indices));
        }
    }

    #[test]
    fn a_bad_array_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "write indices"),
            ("9-1", "the lower first"),
            ("-1", "from 0"),
            ("1-9:0", "write indices"),
            ("1-9%0", "at once"),
            ("1-5,5", "index 5 twice"),
            ("0-4294967295", "4294967296 jobs"),
        ] {
            let message = text.parse::<Indices>().unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
