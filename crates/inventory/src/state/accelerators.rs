//! Creating and updating one accelerator.

use accelbus_protocol::{
    Error, HostName, ProjectName,
    api::inventory::{AcceleratorCordon, AcceleratorFields, AcceleratorUpdate},
    hardware::{Accelerator, Device},
    item::{Item, Key},
    limits::TEXT_BYTES,
};
use uuid::Uuid;

use super::{Card, Inventory, check_revision, conflict, edit::check_text, not_found};

impl Inventory {
    pub(super) fn on_create(&mut self, fields: &AcceleratorFields) -> Result<Item, Error> {
        if let Some(uuid) = fields.uuid.flatten().filter(|uuid| self.cards.contains_key(uuid)) {
            return Err(conflict(format!("accelerator {uuid} exists already")).at("uuid"));
        }
        let record = self.edited(None, fields).map_err(first)?;
        Ok(Item::Accelerator(self.put_card(record, None, "updated").into()))
    }

    pub(super) fn on_update(&mut self, update: &AcceleratorUpdate) -> Result<Item, Error> {
        let known = self.card(update.uuid)?;
        check_revision(update.revision, known.record.revision)?;
        let record = self.edited(Some(&known.record), &update.changes).map_err(|faults| {
            let fault = first(faults);
            let field = format!("changes.{}", fault.field.as_deref().unwrap_or_default());
            fault.at(&field)
        })?;
        Ok(Item::Accelerator(self.put_card(record, None, "updated").into()))
    }

    pub(super) fn on_cordon(&mut self, cordon: &AcceleratorCordon) -> Result<Item, Error> {
        check_text("reason", cordon.reason.as_ref(), TEXT_BYTES)?;
        let known = self.card(cordon.uuid)?.record.clone();
        let reason = cordon.reason.clone().or(known.reason.clone());
        let record = Accelerator { cordoned: true, reason, ..known };
        Ok(Item::Accelerator(self.put_card(record, None, "updated").into()))
    }

    /// The card's status stays as its agent reports it, so no job is sent there that the agent would refuse.
    pub(super) fn on_uncordon(&mut self, uuid: Uuid) -> Result<Item, Error> {
        let known = self.card(uuid)?.record.clone();
        // An admin who ends a cordon may not know of a fault that has arisen meanwhile.
        let fault_dismissed = known.fault.is_some() && !known.cordoned;
        let record = Accelerator { cordoned: false, reason: None, fault_dismissed, ..known };
        Ok(Item::Accelerator(self.put_card(record, None, "updated").into()))
    }

    pub(super) fn card(&self, uuid: Uuid) -> Result<&Card, Error> {
        self.cards.get(&uuid).ok_or_else(|| not_found(&Key::Accelerator(uuid)))
    }

    pub(super) fn cards_of(&self, host: &HostName) -> impl Iterator<Item = &Card> + use<'_> {
        self.by_host
            .get(host)
            .into_iter()
            .flat_map(|cards| cards.values())
            .map(|uuid| &self.cards[uuid])
    }

    /// As [`Self::put`]. A record is new if its `id` is 0, and gets a UUID if its own is nil. `found`
    /// is what discovery has just seen of it.
    pub(super) fn put_card(
        &mut self,
        mut record: Accelerator,
        found: Option<Device>,
        mut what: &'static str,
    ) -> Accelerator {
        if record.id == 0 {
            self.last_id += 1;
            self.changes.last_id = Some(self.last_id);
            (record.id, record.created_at, what) = (self.last_id, self.now, "created");
            if record.uuid.is_nil() {
                record.uuid = Uuid::new_v5(&self.seed, &record.id.to_be_bytes());
            }
        }
        let known = self.forget_card(record.uuid);
        let found = found.or_else(|| known.as_ref()?.found.clone()).filter(|_| record.discovered);
        if known.as_ref().is_none_or(|known| known.record != record) {
            (record.revision, record.updated_at) = (record.revision + 1, self.now);
            let old = known.as_ref().map(|known| Item::Accelerator(known.record.clone().into()));
            self.announce(old.as_ref(), &Item::Accelerator(record.clone().into()), what);
        }
        let card = Card { seen_by: self.seen_by(&record), record: record.clone(), found };
        if known.as_ref() != Some(&card) {
            self.changes.cards.insert(record.id, Some(card.clone()));
        }
        self.remember_card(card);
        record
    }

    pub(super) fn seen_by(&self, record: &Accelerator) -> ProjectName {
        match record.project_id.or(record.user_id) {
            Some(owner) => self.owners.get(&owner).cloned().unwrap_or_else(ProjectName::admin),
            None => ProjectName::shared(),
        }
    }
}

fn first(mut faults: Vec<Error>) -> Error {
    faults.swap_remove(0)
}
