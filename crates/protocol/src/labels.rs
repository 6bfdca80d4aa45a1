//! Labels on hosts and accelerators, by which a job can limit its place.

use std::{collections::BTreeMap, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, limits, phrase::quoted};

/// Names with values, by which a job can choose hosts and accelerators.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Labels(BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, String>> for Labels {
    type Error = Error;

    fn try_from(labels: BTreeMap<String, String>) -> Result<Self, Error> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
        if let Some(name) =
            labels.keys().find(|name| name.is_empty() || !name.chars().all(is_plain))
        {
            return Err(Error::invalid(format!(
                "{} is no label's name: use letters, digits and `-_./`, as in room=b12",
                quoted(name)
            )));
        }
        limits::check_size("labels", &labels, limits::TEXT_BYTES)?;
        Ok(Self(labels))
    }
}

impl Labels {
    /// From `name=value` pairs. A name alone has an empty value.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let mut labels = BTreeMap::<String, String>::new();
        for pair in pairs {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if labels.insert(name.trim().into(), value.trim().into()).is_some() {
                return Err(Error::invalid(format!("the label {} is given twice", quoted(name))));
            }
        }
        labels.try_into()
    }
}

impl Deref for Labels {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Reads `room=b12, nvlink`, or a JSON object.
impl FromStr for Labels {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.starts_with('{') {
            true => serde_json::from_str(text).map_err(|error| Error::invalid(error.to_string())),
            false => {
                Self::from_pairs(text.split([',', ';']).filter(|pair| !pair.trim().is_empty()))
            }
        }
    }
}

/// As pairs, or as JSON where those would not read back the same.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(name, value): (&String, &String)| match value.as_str() {
            "" => name.clone(),
            _ => format!("{name}={value}"),
        };
        let pairs = self.iter().map(pair).collect::<Vec<_>>().join(",");
        match pairs.parse::<Self>().is_ok_and(|read| read == *self) {
            true => f.write_str(&pairs),
            false => serde_json::json!(self).fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn labels_read_back_as_they_were_written(
            labels in prop::collection::btree_map("[a-c./é]{1,3}", "[a=,;{\" ]{0,4}", 0..4),
        ) {
            let labels = Labels::try_from(labels).unwrap();
            prop_assert_eq!(labels.to_string().parse(), Ok(labels));
        }
    }
}
