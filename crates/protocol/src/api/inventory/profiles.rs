//! Profiles, which every member sees and uses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ByName, Page, ProfileFields};
use crate::{
    ProfileName,
    operation::{operations, paged},
    profile::Profile,
    resources::Resources,
};

operations! {
    /// Gives a resource spec a name.
    CreateProfile = "inventory.profile.create" by Admins: NewProfile => Profile;
    /// One profile.
    GetProfile = "inventory.profile.get" by Members: ByName<ProfileName> => Profile;
    /// By name, the built-in ones included.
    ListProfiles = "inventory.profile.list" by Members: Page<ProfileName> => ProfilePage;
    /// Jobs that were already submitted keep what they got.
    UpdateProfile = "inventory.profile.update" by Admins: ProfileUpdate => Profile;
    /// Any but a built-in one.
    DeleteProfile = "inventory.profile.delete" by Admins: ByName<ProfileName> => Profile;
}

paged! {
    ListProfiles => ProfilePage: profiles of Profile, by ProfileName;
}

/// A request to create a profile.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewProfile {
    pub name: ProfileName,
    pub description: Option<String>,
    pub resources: Resources,
    pub request_id: Option<String>,
}

/// Changes to one profile.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProfileUpdate {
    pub name: ProfileName,
    pub changes: ProfileFields,
    pub revision: Option<u64>,
}
