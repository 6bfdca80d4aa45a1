//! Paths in JSON. A name on Linux need not be UTF-8, and one that is not travels as a list of bytes.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    match path.to_str() {
        Some(text) => to.serialize_str(text),
        None => path.as_os_str().as_bytes().serialize(to),
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Spelling {
        Text(String),
        Bytes(Vec<u8>),
    }
    Ok(match Spelling::deserialize(from)? {
        Spelling::Text(text) => text.into(),
        Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
    })
}

/// For a map whose keys are paths, which JSON has to hold as a list of pairs.
pub mod keyed {
    use std::collections::BTreeMap;

    use super::*;
    use crate::listing::Cause;

    #[derive(Serialize, Deserialize)]
    struct Pair(#[serde(with = "super")] PathBuf, Cause);

    pub fn serialize<S: Serializer>(
        map: &BTreeMap<PathBuf, Cause>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(path, cause)| Pair(path.clone(), cause.clone())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<PathBuf, Cause>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(|Pair(path, cause)| (path, cause)).collect())
    }
}
