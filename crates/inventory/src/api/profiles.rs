//! Profiles: the built-in ones, and those in the database.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, ProfileName, api::inventory::*, item::Key, limits, profile::Profile,
};

use super::{Api, ticket};
use crate::state::Command;

impl Api {
    pub(super) async fn create_profile(
        self: Arc<Self>,
        caller: Caller,
        new: NewProfile,
    ) -> Result<Profile, Error> {
        let ticket = ticket::<CreateProfile>(&caller, new.request_id.as_ref(), &new)?;
        self.write(&caller, Command::CreateProfile(new.into()), ticket).await
    }

    pub(super) async fn get_profile(
        self: Arc<Self>,
        _: Caller,
        ByName { name }: ByName<ProfileName>,
    ) -> Result<Profile, Error> {
        let built_in = Profile::built_in().find(|profile| profile.name == name);
        match built_in {
            Some(profile) => Ok(profile),
            None => self.read(Key::Profile(name)).await,
        }
    }

    pub(super) async fn list_profiles(
        self: Arc<Self>,
        _: Caller,
        page: Page<ProfileName>,
    ) -> Result<ProfilePage, Error> {
        let (mut profiles, more_stored) =
            self.page::<Profile>(("profile", ""), page.clone()).await?;
        let last_stored = profiles.last().filter(|_| more_stored).map(|last| last.name.clone());
        profiles.extend(Profile::built_in().filter(|Profile { name, .. }| {
            Some(name) > page.marker.as_ref() && last_stored.as_ref().is_none_or(|last| name < last)
        }));
        profiles.sort_by(|a, b| a.name.cmp(&b.name));
        let (profiles, more) = limits::fill_page(profiles, limits::page_length(page.limit)?);
        let last = profiles.last().filter(|_| more || more_stored);
        Ok(ProfilePage { next_marker: last.map(|last| last.name.clone()), profiles })
    }
}
