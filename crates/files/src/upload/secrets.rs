//! Recognises the secrets that an upload must not carry.
//!
//! Keys and backups are recognised by their content, since people give them any name. A file that only
//! mentions a key's header, as the source of a cryptography library does, is no secret.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
};

use flate2::read::GzDecoder;

use crate::BACKUP_MANIFEST;

/// How much of each file is examined. Key files are far smaller.
const HEAD_BYTES: u64 = 64 * 1024;
/// The body of the shortest private key has 64 characters.
const LEAST_KEY_CHARACTERS: usize = 40;
const NATS_SEED_CHARACTERS: usize = 58;
/// Within a deployment's folder.
const SIGNING_KEYS: &str = "inventory/keys.json";
/// By convention, a `.env.example` names the variables and has no real values.
const TEMPLATE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// Where other tools keep passwords and tokens, which have no form to recognise them by.
const TOKEN_FILES: [&str; 6] =
    [".netrc", ".git-credentials", ".pgpass", ".pypirc", ".aws/credentials", "huggingface/token"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secret {
    PrivateKey,
    Credential,
    SigningKeys,
    Backup,
    Home,
    Variables,
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PrivateKey => "a private key",
            Self::Credential => "a credential",
            Self::SigningKeys => "a deployment's signing keys",
            Self::Backup => "a backup of a deployment",
            Self::Home => "the keys and records of Accelbus",
            Self::Variables => "variables that Git does not track",
        })
    }
}

impl Secret {
    /// For a folder that is left out whole, because its databases hold variables and providers' keys.
    pub(super) fn in_folder(folder: &Path) -> Option<Self> {
        if folder.join(BACKUP_MANIFEST).is_file() {
            return Some(Self::Backup);
        }
        let keys = folder.join(SIGNING_KEYS);
        let has_keys =
            keys.is_file() && matches!(Self::in_file(&keys), Ok(Some(Self::SigningKeys)));
        has_keys.then_some(Self::Home)
    }

    /// The secret that a file of this name holds, unless Git tracks it.
    pub(super) fn in_name(path: &Path) -> Option<Self> {
        if is_named_like_env_file(path) {
            return Some(Self::Variables);
        }
        TOKEN_FILES.iter().any(|name| path.ends_with(name)).then_some(Self::Credential)
    }

    pub(super) fn in_file(path: &Path) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut head = Vec::with_capacity(size.min(HEAD_BYTES) as usize);
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Self::in_content(&head, size))
    }

    /// `head` is the start of a file of `size` bytes.
    pub(crate) fn in_content(head: &[u8], size: u64) -> Option<Self> {
        if is_backup(GzDecoder::new(head)) || is_backup(head) {
            return Some(Self::Backup);
        }
        if is_der_key(head, size) {
            return Some(Self::PrivateKey);
        }
        // Programs and libraries embed keys for their self-tests.
        if head.contains(&0) {
            return None;
        }
        let text = String::from_utf8_lossy(head);
        nats_seed_in(&text).or(has_text_key(&text).then_some(Self::PrivateKey))
    }
}

/// `.env`, and variants such as `.env.local`.
fn is_named_like_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_template = TEMPLATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
    name == ".env" || name == ".envrc" || (name.starts_with(".env.") && !is_template)
}

/// A backup's entries are sorted by name, which puts its manifest before its databases.
fn is_backup(tar: impl Read) -> bool {
    let mut archive = tar::Archive::new(tar.take(HEAD_BYTES));
    let mut entries = archive.entries().into_iter().flatten().map_while(Result::ok);
    entries.any(|entry| entry.path().is_ok_and(|path| path.ends_with(BACKUP_MANIFEST)))
}

/// In PKCS #1, #8 and #12 and in SEC 1, the whole file is one sequence that starts with a small version
/// number. A certificate or a public key starts with something else.
fn is_der_key(head: &[u8], size: u64) -> bool {
    let (length, content) = match head {
        [0x30, 0x82, high, low, content @ ..] => {
            (4 + u64::from(u16::from_be_bytes([*high, *low])), content)
        }
        [0x30, 0x81, length, content @ ..] => (3 + u64::from(*length), content),
        [0x30, length @ ..=0x7f, content @ ..] => (2 + u64::from(*length), content),
        _ => return false,
    };
    length == size && matches!(content, [0x02, 0x01, 0 | 1 | 3, 0x02 | 0x04 | 0x30, ..])
}

/// A seed has a checksum, so no other word passes for one. Its second letter says whose it is.
fn nats_seed_in(text: &str) -> Option<Secret> {
    let mut words = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let is_seed = |word: &&[u8]| {
        word.len() == NATS_SEED_CHARACTERS
            && word.starts_with(b"S")
            && str::from_utf8(word).is_ok_and(|word| nkeys::decode_seed(word).is_ok())
    };
    let seed = words.find(is_seed)?;
    Some(if seed.starts_with(b"SU") { Secret::Credential } else { Secret::SigningKeys })
}

/// PEM covers OpenSSH, OpenSSL and PGP, and the keys in a cloud service account's JSON.
fn has_text_key(text: &str) -> bool {
    let is_pem_key = |block: &str| {
        let Some((label, rest)) = block.split_once("-----") else { return false };
        let body = rest.split("-----").next().unwrap_or_default();
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '/';
        // In source code, a quote or a bracket follows the header. In JSON, the line break is escaped.
        (label.ends_with("PRIVATE KEY") || label.ends_with("PRIVATE KEY BLOCK"))
            && body.starts_with(['\n', '\r', '\\'])
            && body.split(|c| !is_base64(c)).any(|run| run.len() >= LEAST_KEY_CHARACTERS)
    };
    let is_age_key =
        |line: &str| line.starts_with("AGE-SECRET-KEY-1") && line.len() > LEAST_KEY_CHARACTERS;
    text.split("-----BEGIN ").skip(1).any(is_pem_key)
        || text.starts_with("PuTTY-User-Key-File-")
        || text.lines().any(is_age_key)
}
