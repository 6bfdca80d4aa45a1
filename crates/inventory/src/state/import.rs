//! Many rows at once, all or none.
//!
//! A row means the record with its `uuid`; failing that, the one with its `host` and `device_uuid`;
//! and failing that, the next one with its `host` and `name`. So a spreadsheet of eight like cards
//! with no ids makes eight records once, and changes nothing when it is imported again.

use std::collections::{HashMap, HashSet, VecDeque};

use accelbus_protocol::{
    Error, HostName,
    api::inventory::{AcceleratorFields, Fault, Imported},
    decode,
    hardware::Accelerator,
    limits,
    phrase::shortened,
};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Inventory, Output};

/// The fields that could be read, and what is wrong with the others.
pub struct Row {
    fields: AcceleratorFields,
    faults: Vec<Error>,
}

impl Row {
    pub fn read(mut cells: Map<String, Value>) -> Self {
        cells.retain(|name, _| !AcceleratorFields::DERIVED.contains(&name.as_str()));
        let read = |cells| decode::strictly::<AcceleratorFields>(Value::Object(cells));
        if let Ok(fields) = read(cells.clone()) {
            return Self { fields, faults: Vec::new() };
        }
        let mut faults = Vec::new();
        cells.retain(|name, value| {
            let alone = read(Map::from_iter([(name.clone(), value.clone())]));
            alone.map_err(|fault| faults.push(fault.at(&shortened(name, 100)))).is_ok()
        });
        Self { fields: read(cells).unwrap_or_default(), faults }
    }

    fn host(&self) -> Option<HostName> {
        self.fields.host.clone().flatten()
    }

    fn device(&self) -> Option<String> {
        self.fields.device_uuid.clone().flatten().filter(|device| !device.is_empty())
    }
}

impl Inventory {
    pub(super) fn on_import(&mut self, rows: &[Row], dry_run: bool) -> Output {
        let (mut tally, mut changed, mut faults) = (Imported::default(), Vec::new(), Vec::new());
        let (mut uuids, mut places) = (HashSet::new(), HashSet::new());
        for (number, (row, known)) in (1..).zip(rows.iter().zip(self.match_rows(rows))) {
            let mut found = row.faults.clone();
            let uuid = known.map(|known| known.uuid).or(row.fields.uuid.flatten());
            let edited = self.edited(known, &keeping_what_was_found(&row.fields, known));
            let place = match &edited {
                Ok(record) => record.host.clone().zip(record.device.device_uuid.clone()),
                Err(_) => row.host().zip(row.device()),
            };
            let twins = [
                ("uuid", uuid.is_some_and(|uuid| !uuids.insert(uuid))),
                ("device_uuid", place.is_some_and(|place| !places.insert(place))),
            ];
            if let Some((field, _)) = twins.iter().rfind(|(_, is_twin)| *is_twin) {
                found.push(Error::field(field, "is that of an earlier row"));
            }
            match edited {
                Ok(record) if known == Some(&record) => tally.unchanged += 1,
                Ok(record) => {
                    *if known.is_some() { &mut tally.updated } else { &mut tally.created } += 1;
                    changed.push(record);
                }
                // A field that could not be read is not also missing.
                Err(more) => {
                    found.extend(more.into_iter().filter(|fault| {
                        row.faults.iter().all(|unread| unread.field != fault.field)
                    }))
                }
            }
            faults.extend(found.into_iter().map(|Error { field, message, .. }| Fault {
                row: number,
                column: field.unwrap_or_default(),
                message,
            }));
        }

        if !faults.is_empty() {
            let fault_count = faults.len();
            let (faults, _) = limits::fill_page(faults, usize::MAX);
            return Output::Imported(Imported { faults, fault_count, ..Default::default() });
        }
        if !dry_run {
            changed.into_iter().for_each(|record| drop(self.put_card(record, None, "updated")));
        }
        Output::Imported(Imported { applied: !dry_run, ..tally })
    }

    /// The record that each row means, if there is one.
    fn match_rows(&self, rows: &[Row]) -> Vec<Option<&Accelerator>> {
        let by_id = |row: &Row| {
            let by_device = || self.by_device.get(&row.host().zip(row.device())?).copied();
            Some(&self.cards.get(&row.fields.uuid.flatten().or_else(by_device)?)?.record)
        };
        let mut matched: Vec<_> = rows.iter().map(by_id).collect();

        let taken: HashSet<Uuid> = matched.iter().flatten().map(|record| record.uuid).collect();
        let mut rest: Vec<_> = self.cards.values().map(|card| &card.record).collect();
        rest.retain(|record| !taken.contains(&record.uuid));
        rest.sort_by_key(|record| record.id);
        let mut by_name: HashMap<_, VecDeque<_>> = HashMap::new();
        for record in rest {
            by_name
                .entry((record.host.clone(), &record.device.name))
                .or_default()
                .push_back(record);
        }
        for (row, known) in rows.iter().zip(&mut matched) {
            if let (None, None, Some(Some(name))) =
                (&known, row.fields.uuid.flatten(), &row.fields.name)
                && let Some(alike) = by_name.get_mut(&(row.host(), name))
            {
                // With a `device_uuid` of its own it is no record that has another.
                let fits = |record: &&Accelerator| {
                    row.device().is_none()
                        || record.device.device_uuid == row.device()
                        || record.device.device_uuid.is_none()
                };
                *known = alike
                    .iter()
                    .take(limits::ACCELERATORS_PER_HOST)
                    .position(fits)
                    .and_then(|at| alike.remove(at));
            }
        }
        matched
    }
}

/// An empty cell clears its field, but not a record's identity, nor what discovery has filled in.
fn keeping_what_was_found(
    fields: &AcceleratorFields,
    known: Option<&Accelerator>,
) -> AcceleratorFields {
    fn keep<T>(field: &mut Option<Option<T>>) {
        field.take_if(|given| given.is_none());
    }
    let mut fields = fields.clone();
    keep(&mut fields.uuid);
    if known.is_some_and(|known| known.discovered) {
        keep(&mut fields.device_uuid);
        keep(&mut fields.pci_address);
        keep(&mut fields.memory_mib);
        keep(&mut fields.gpu_memory_gb);
        keep(&mut fields.compute_capability);
        keep(&mut fields.form_factor);
    }
    fields
}
