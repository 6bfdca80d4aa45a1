//! What a job names in order to run in a container.

use std::{fmt, path::Path, str::FromStr};

use crate::{
    Error,
    limits::{NAME_BYTES, TEXT_BYTES},
    phrase::quoted,
};

/// Where a container has what Accelbus gives it.
pub const OWN_FOLDER: &str = "/accelbus";

/// An image's name, which no engine can take for an option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image(String);

impl FromStr for Image {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // Podman reads these from the host's files, with the agent's rights.
        const TRANSPORTS: [&str; 6] =
            ["dir", "oci", "oci-archive", "docker-archive", "containers-storage", "docker-daemon"];
        let name = text.strip_prefix("docker://").unwrap_or(text);
        let is_name = name.len() <= 2 * NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
            && !name.contains(":/")
            && name.split_once(':').is_none_or(|(prefix, _)| !TRANSPORTS.contains(&prefix));
        is_name.then(|| Self(name.into())).ok_or_else(|| {
            let example = "write one as in pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime";
            Error::invalid(format!("{} is no image's name; {example}", quoted(text)))
        })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `SOURCE[:TARGET][:ro]`, both absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// On the job's host.
    pub source: String,
    pub target: String,
    pub read_only: bool,
}

impl FromStr for Mount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |cause: &str| Error::invalid(format!("{} is no mount: {cause}", quoted(text)));
        let (paths, read_only) = match text.rsplit_once(':') {
            Some((paths, mode)) if mode.eq_ignore_ascii_case("ro") => (paths, true),
            Some((paths, mode)) if mode.eq_ignore_ascii_case("rw") => (paths, false),
            _ => (text, false),
        };
        let (source, target) = paths.split_once(':').unwrap_or((paths, paths));
        if !source.starts_with('/') || !target.starts_with('/') || target.contains(':') {
            return Err(bad("write SOURCE[:TARGET][:ro] with absolute paths, as in /data:/in:ro"));
        }
        if source.len().max(target.len()) > TEXT_BYTES || text.contains(char::is_control) {
            return Err(bad("it is too long, or holds a control character"));
        }
        if Path::new(target).parent().is_none() || Path::new(target).starts_with(OWN_FOLDER) {
            return Err(bad(&format!("the target can be neither / nor under {OWN_FOLDER}")));
        }
        Ok(Self { source: source.into(), target: target.into(), read_only })
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.source, self.target, if self.read_only { ":ro" } else { "" })
    }
}

text_on_the_wire!(Image, Mount);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_never_an_option_or_a_file() {
        for bad in ["", "--privileged", "a b", "dir:/root", "oci-archive:x.tar", "tarball:/x"] {
            assert!(bad.parse::<Image>().is_err(), "{bad}");
        }
        let image: Image = "docker://registry.example:5000/a/b@sha256:0f".parse().unwrap();
        assert_eq!(image.to_string(), "registry.example:5000/a/b@sha256:0f");
    }

    #[test]
    fn a_mount_goes_to_its_own_path_unless_it_names_another() {
        for (text, whole) in [("/a", "/a:/a"), ("/a:RO", "/a:/a:ro"), ("/a:/b:rw", "/a:/b")] {
            assert_eq!(text.parse::<Mount>().unwrap().to_string(), whole);
        }
        let long: Mount = format!("/{}", "a".repeat(TEXT_BYTES - 1)).parse().unwrap();
        assert_eq!(long.to_string().parse(), Ok(long), "as it is stored");
        for bad in ["a:/b", "/a:b", "/a:/b:z", "/a:/", "/a:/accelbus/output", "/a\n:/b"] {
            assert!(bad.parse::<Mount>().is_err(), "{bad}");
        }
    }
}
