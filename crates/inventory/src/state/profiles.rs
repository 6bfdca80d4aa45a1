//! Profiles that admins add. The built-in ones are not stored.

use accelbus_protocol::{
    Error, ProfileName,
    api::inventory::{NewProfile, ProfileUpdate},
    item::{Item, Key},
    limits::TEXT_BYTES,
    profile::Profile,
};

use super::{
    Inventory, check_revision, conflict,
    edit::{check_text, set},
    not_found,
};

impl Inventory {
    pub(super) fn on_create_profile(&mut self, new: &NewProfile) -> Result<Item, Error> {
        let NewProfile { name, description, resources, .. } = new.clone();
        if is_built_in(&name) || self.items.contains_key(&Key::Profile(name.clone())) {
            return Err(conflict(format!("profile {name} exists already")).at("name"));
        }
        self.put_profile(Profile { name, description, resources, built_in: false, revision: 0 })
    }

    pub(super) fn on_update_profile(&mut self, update: &ProfileUpdate) -> Result<Item, Error> {
        let (mut profile, changes) = (self.profile(&update.name)?, update.changes.clone());
        check_revision(update.revision, profile.revision)?;
        set(&mut profile.description, changes.description);
        set(&mut profile.resources, changes.resources.map(Option::unwrap_or_default));
        self.put_profile(profile)
    }

    pub(super) fn on_delete_profile(&mut self, name: &ProfileName) -> Result<Item, Error> {
        let profile = Item::Profile(self.profile(name)?.into());
        self.remove(&profile.key());
        Ok(profile)
    }

    fn profile(&self, name: &ProfileName) -> Result<Profile, Error> {
        let key = Key::Profile(name.clone());
        match self.items.get(&key) {
            Some(Item::Profile(profile)) => Ok(*profile.clone()),
            _ if is_built_in(name) => {
                Err(Error::invalid(format!("profile {name} is built in, and stays as it is"))
                    .at("name"))
            }
            _ => Err(not_found(&key)),
        }
    }

    fn put_profile(&mut self, mut profile: Profile) -> Result<Item, Error> {
        check_text("description", profile.description.as_ref(), TEXT_BYTES)?;
        if profile.resources.profile.is_some() {
            return Err(Error::field("resources.profile", "cannot be in a profile"));
        }
        profile.resources = profile.resources.spelt_out()?;
        let models = profile.resources.gpu_models.iter().chain(&profile.resources.prefer);
        for model in models {
            let cards = self.cards.values().map(|card| &card.record.device);
            model
                .check(cards.filter(|device| device.is_gpu()))
                .map_err(|error| error.at("resources"))?;
        }
        Ok(self.put(Item::Profile(profile.into()), "updated"))
    }
}

fn is_built_in(name: &ProfileName) -> bool {
    Profile::built_in().any(|profile| profile.name == *name)
}
