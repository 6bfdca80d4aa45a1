//! Invitations, with which a person or a host joins under a key that it has made itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostName, ProjectName, Timestamp, UserName, contract::Time, operation::operations};

operations! {
    /// Adds the user, and gives a token with which one machine can log in as them.
    InviteUser = "inventory.user.invite" by Admins: UserInvitation => Invited;
    /// Gives a token with which one machine can join as a host.
    InviteHost = "inventory.host.invite" by Admins: HostInvitation => Invited;

    /// Spends an invitation. The same key can ask again, until the invitation expires.
    AcceptInvitation = "inventory.join" by FromMachine: Acceptance => Accepted;
}

/// What a token says of the broker, and how long it works.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenTerms {
    /// The server's address as the joining machine reaches it.
    pub server: String,
    /// The certificate of the server's CA, in PEM. The token carries its fingerprint.
    pub ca: Option<String>,
    /// An hour by default, and a week at most.
    pub valid_for_ms: Option<u64>,
}

/// A request to invite a person.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UserInvitation {
    /// It is created if it is new.
    pub project: ProjectName,
    pub name: UserName,
    /// As for `inventory.user.add`.
    pub account: Option<String>,
    /// As for `inventory.user.add`.
    pub expires_after_ms: Option<u64>,
    /// As for `inventory.user.add`.
    #[serde(default)]
    pub reuse_name: bool,
    pub token: TokenTerms,
}

/// A request to invite a host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostInvitation {
    /// Without it, the machine joins under any name that no host has. With that of a known host, the join replaces that host's credential.
    pub name: Option<HostName>,
    pub token: TokenTerms,
}

/// An invitation.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Invited {
    /// For `accelbus join`. It is a secret until it has been used.
    pub token: String,
    #[schemars(with = "Time")]
    pub expires_at: Timestamp,
}

/// A machine's request to spend the invitation that its subject names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acceptance {
    pub public_key: String,
    /// The key's signature of the invitation's name, so that nobody can join with another's key and have that revoked.
    pub proof: Vec<u8>,
    /// The name that it asks for as a host.
    pub host: Option<HostName>,
}

/// The half of a credential that goes with the machine's own key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub jwt: String,
}
