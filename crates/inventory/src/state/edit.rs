//! What a person's fields make of an accelerator's record, for a create, an update or an import.

use accelbus_protocol::{
    Error, ProjectName,
    amount::Mebibytes,
    api::inventory::AcceleratorFields,
    gpu::FormFactor,
    hardware::{Accelerator, AcceleratorStatus},
    item::Key,
    limits::{NAME_BYTES, TEXT_BYTES},
    people::Owner,
};

use super::{Inventory, conflict};

impl Inventory {
    /// Gives every fault, each with its field.
    pub(super) fn edited(
        &self,
        known: Option<&Accelerator>,
        fields: &AcceleratorFields,
    ) -> Result<Accelerator, Vec<Error>> {
        let mut record = known.cloned().unwrap_or_default();
        let mut faults = set_plain_fields(&mut record, fields);
        faults.extend(self.set_owners(&mut record, fields).err());
        faults.extend(self.check_place(known, &mut record).err());
        match (known, fields.uuid) {
            (Some(known), Some(uuid)) if uuid != Some(known.uuid) => {
                faults.push(Error::field("uuid", "cannot be changed"))
            }
            (None, Some(Some(uuid))) if uuid.is_nil() => {
                faults.push(Error::field("uuid", "is all zeros; leave it out to get one"))
            }
            (None, uuid) => record.uuid = uuid.flatten().unwrap_or_default(),
            (Some(_), _) => {}
        }
        if known.is_some() && fields.request_id.is_some() {
            faults.push(Error::field("request_id", "is no field of a record"));
        }
        if faults.is_empty() { Ok(record) } else { Err(faults) }
    }

    fn set_owners(
        &self,
        record: &mut Accelerator,
        fields: &AcceleratorFields,
    ) -> Result<(), Error> {
        let project_id = match fields
            .project
            .clone()
            .map(|name| name.filter(|name| *name != ProjectName::shared()))
        {
            Some(Some(name)) if !self.items.contains_key(&Key::Project(name.clone())) => {
                let complaint =
                    format!("is {name}, which is no project; see `accelbus project list`");
                return Err(Error::field("project", complaint));
            }
            name => name.map(|name| name.as_ref().map(ProjectName::uuid)),
        };
        set(&mut record.project_id, either("project", project_id, fields.project_id)?);

        let project = record.project_id.and_then(|id| self.owners.get(&id));
        let user_id = match (&fields.user, project) {
            (Some(Some(_)), None) => return Err(Error::field("user", "needs a `project` too")),
            (Some(Some(user)), Some(project)) => {
                if !self.items.contains_key(&Key::User(project.clone(), user.clone())) {
                    let complaint = format!("is {user}, who is no user of project {project}");
                    return Err(Error::field("user", complaint));
                }
                Some(Some(Owner::new(project, user).user_id))
            }
            (Some(None), _) => Some(None),
            // Giving a card back to the pool takes it from its user too.
            (None, _)
                if fields.project.is_some()
                    && record.project_id.is_none()
                    && fields.user_id.is_none() =>
            {
                Some(None)
            }
            (None, _) => None,
        };
        set(&mut record.user_id, either("user", user_id, fields.user_id)?);

        match (project, record.user_id.and_then(|id| self.owners.get(&id))) {
            (Some(project), Some(other)) if project != other => Err(Error::field(
                "user_id",
                format!("is a user of {other}, not of {project}; change or clear that too"),
            )),
            _ => Ok(()),
        }
    }

    /// One physical card must never have two records, or it could be given out twice.
    fn check_place(
        &self,
        known: Option<&Accelerator>,
        record: &mut Accelerator,
    ) -> Result<(), Error> {
        let place =
            |record: &Accelerator| record.host.clone().zip(record.device.device_uuid.clone());
        if let Some(known) = known.filter(|known| known.discovered && place(known) != place(record))
        {
            if known.status != AcceleratorStatus::Missing {
                let field = if known.host == record.host { "device_uuid" } else { "host" };
                return Err(Error::field(
                    field,
                    "cannot be changed while the host reports the card",
                ));
            }
            // Someone has moved it. It is there on their word until an agent finds it.
            (record.discovered, record.status) = (false, AcceleratorStatus::Available);
            record.device.index = None;
        }
        match place(record).and_then(|place| self.by_device.get(&place)) {
            Some(other) if known.is_none_or(|known| known.uuid != *other) => {
                let message =
                    format!("accelerator {other} has this `host` and `device_uuid` already");
                Err(conflict(message).at("device_uuid"))
            }
            _ => Ok(()),
        }
    }
}

fn set_plain_fields(record: &mut Accelerator, fields: &AcceleratorFields) -> Vec<Error> {
    let (device, mut faults) = (&mut record.device, Vec::new());
    for (name, slot, given) in [
        ("name", &mut device.name, &fields.name),
        ("device_type", &mut device.device_type, &fields.device_type),
        ("acc_type", &mut device.acc_type, &fields.acc_type),
        ("acc_capability", &mut device.acc_capability, &fields.acc_capability),
        ("vendor_id", &mut device.vendor_id, &fields.vendor_id),
        ("product_id", &mut device.product_id, &fields.product_id),
    ] {
        set(slot, given.clone().map(Option::unwrap_or_default));
        if slot.trim().is_empty() {
            faults.push(required(name));
        } else if given.is_some() {
            faults.extend(check_text(name, Some(slot), NAME_BYTES).err());
        }
    }
    for (name, slot, given, most) in [
        ("description", &mut record.description, &fields.description, TEXT_BYTES),
        ("device_uuid", &mut device.device_uuid, &fields.device_uuid, NAME_BYTES),
        ("pci_address", &mut device.pci_address, &fields.pci_address, NAME_BYTES),
    ] {
        set(slot, given.clone().map(|text| text.filter(|text| !text.is_empty())));
        faults.extend(check_text(name, slot.as_ref(), most).err());
    }
    match fields.remotable {
        Some(Some(flag)) => device.remotable = flag.0,
        None if record.id != 0 => {}
        _ => faults.push(required("remotable")),
    }
    if fields.form_factor == Some(Some(FormFactor::Other)) {
        faults.push(Error::field("form_factor", "must be SXM, PCIe or NVL"));
    }
    set(
        &mut device.memory_mib,
        fields.memory_mib.map(|mib| mib.map(|mib| Mebibytes(mib.0.into()))),
    );
    set(&mut device.gpu_memory_gb, fields.gpu_memory_gb.map(|gb| gb.map(|gb| gb.0)));
    set(&mut device.compute_capability, fields.compute_capability);
    set(&mut device.form_factor, fields.form_factor);
    set(&mut record.host, fields.host.clone());
    set(&mut record.labels, fields.labels.clone().map(Option::unwrap_or_default));
    faults
}

pub(super) fn set<T>(slot: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *slot = value;
    }
}

/// An owner may be given by name or by UUID. A null beside a value gives way, as an empty cell would.
fn either<T: PartialEq>(
    field: &str,
    by_name: Option<Option<T>>,
    by_uuid: Option<Option<T>>,
) -> Result<Option<Option<T>>, Error> {
    match (by_name, by_uuid) {
        (Some(Some(a)), Some(Some(b))) if a != b => {
            Err(Error::field(field, format!("contradicts `{field}_id`: give only one")))
        }
        (Some(None) | None, by_uuid @ Some(_)) => Ok(by_uuid),
        (by_name, _) => Ok(by_name),
    }
}

fn required(field: &str) -> Error {
    Error::field(field, "is required, and cannot be empty")
}

pub(super) fn check_text(field: &str, text: Option<&String>, most: usize) -> Result<(), Error> {
    if text.is_some_and(|text| text.contains('\0')) {
        return Err(Error::field(field, "holds a NUL character"));
    }
    // The quotes of its JSON do not count.
    accelbus_protocol::limits::check_size(field, &text, most + 2)
}
