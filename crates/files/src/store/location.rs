//! Where a file store is, as `--files` names it.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};
use url::Url;

const ADVICE: &str = "must be a folder, file:///FOLDER or s3://BUCKET/PREFIX. The keys and the endpoint \
                      of S3 go in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL";

/// The place of a file store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

impl FromStr for Location {
    type Err = &'static str;

    /// The error does not repeat the URL, which may hold a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.contains("://") {
            return std::path::absolute(text).map(Self::Folder).or(Err(ADVICE));
        }
        let url = Url::parse(text).or(Err(ADVICE))?;
        let is_plain = url.username().is_empty() && url.port().is_none() && url.query().is_none();
        match (url.scheme(), url.host_str()) {
            ("file", _) if is_plain => url.to_file_path().map(Self::Folder).or(Err(ADVICE)),
            ("s3", Some(bucket)) if is_plain => {
                let prefix = object_store::path::Path::from_url_path(url.path()).or(Err(ADVICE))?;
                Ok(Self::S3 { bucket: bucket.into(), prefix: prefix.into() })
            }
            _ => Err(ADVICE),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } if prefix.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}
