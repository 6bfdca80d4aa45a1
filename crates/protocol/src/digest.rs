//! What content is known by.

use std::{fmt, str::FromStr};

use sha2::{Digest as _, Sha256};

use crate::{Error, phrase::quoted};

/// A SHA-256, in lower-case hex. So it is safe as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(String);

impl Digest {
    pub fn of(content: impl AsRef<[u8]>) -> Self {
        let mut hasher = Hasher::default();
        hasher.add(content.as_ref());
        hasher.finish()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// For content that comes in parts.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn add(&mut self, part: &[u8]) {
        self.0.update(part);
    }

    pub fn finish(self) -> Digest {
        let hash = self.0.finalize();
        let half = |bytes: &[u8]| bytes.iter().fold(0, |all, &byte| all << 8 | u128::from(byte));
        Digest(format!("{:032x}{:032x}", half(&hash[..16]), half(&hash[16..])))
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(Self(text.to_ascii_lowercase())),
            false => Err(Error::invalid(format!("{} is no SHA-256 in hex", quoted(text)))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

text_on_the_wire!(Digest);
