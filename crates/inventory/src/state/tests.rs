//! Each test compares every event that a command causes.

use accelbus_protocol::{
    amount::Mebibytes,
    gpu::Vendor,
    hardware::{AcceleratorStatus, Sighting},
};
use serde_json::{Value, json};

use super::*;

const NOTHING: [&str; 0] = [];

#[derive(Default)]
struct Lab(Inventory);

fn t4(uuid: &str, slot: u32) -> Sighting {
    let device = Device::gpu(Vendor::Nvidia, "Tesla T4", Some(Mebibytes(15360)), uuid.into(), slot);
    let device = Device { pci_address: Some(format!("0000:0{slot}:00.0")), ..device };
    Sighting::available(device)
}

fn without_driver(slot: u32) -> Sighting {
    let device = Device { name: "TU104GL".into(), ..t4(&format!("PCI-{slot}"), slot).device };
    Sighting { device, status: AcceleratorStatus::NoDriver, fault: None }
}

fn typed(mut fields: Value) -> Value {
    let rest = json!({"name": "mine", "device_type": "GPU", "acc_type": "Compute",
        "acc_capability": "CUDA", "vendor_id": "NVIDIA", "product_id": "T4", "remotable": 0});
    for (name, value) in rest.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    fields
}

impl Lab {
    /// Gives the refusal or the faults, or else each event about an accelerator as `id what status`.
    fn apply(&mut self, command: Command) -> Vec<String> {
        let input = Input { actor: None, command, ticket: None, seed: Uuid::new_v4() };
        let mut seen = match self.0.apply(&input, Timestamp::UNIX_EPOCH) {
            Err(error) => vec![error.message],
            Ok(Output::Imported(Imported { faults, .. })) => {
                faults.iter().map(|fault| format!("{} {}", fault.row, fault.column)).collect()
            }
            Ok(_) => Vec::new(),
        };
        for event in self.0.take_changes().events.iter().filter(|event| event.kind == "accelerator")
        {
            let card: Accelerator = serde_json::from_str(event.data.get()).unwrap();
            seen.push(format!("{} {} {:?}", card.id, event.what, card.status));
        }
        seen
    }

    fn report(&mut self, devices: &[Sighting], unsure: &[Probe]) -> Vec<String> {
        let (devices, unsure) = (devices.to_vec(), unsure.to_vec());
        let report = HardwareReport { devices, unsure, ..Default::default() };
        self.apply(Command::Report("gpu-1".parse().unwrap(), report))
    }

    fn card(&self, id: u64) -> &Accelerator {
        self.0.cards.values().map(|card| &card.record).find(|card| card.id == id).unwrap()
    }

    fn update(&mut self, id: u64, changes: Value) -> Vec<String> {
        let update = json!({"uuid": self.card(id).uuid, "changes": changes});
        self.apply(Command::Update(serde_json::from_value(update).unwrap()))
    }

    fn import(&mut self, rows: &[Value]) -> Vec<String> {
        let rows = rows.iter().map(|row| Row::read(row.as_object().unwrap().clone())).collect();
        self.apply(Command::Import { rows, dry_run: false })
    }
}

#[test]
fn a_card_keeps_its_record_while_it_goes_and_returns() {
    let (mut lab, both) = (Lab::default(), [t4("a", 0), t4("b", 1)]);
    assert_eq!(lab.report(&both, &[]), ["1 created Available", "2 created Available"]);
    assert_eq!(lab.report(&both, &[]), NOTHING);
    assert_eq!(lab.report(&both[1..], &[]), ["1 updated Missing"]);
    assert_eq!(lab.report(&both, &[]), ["1 updated Available"]);
    let replaced = [t4("c", 0), t4("b", 1)];
    assert_eq!(lab.report(&replaced, &[]), ["3 created Available", "1 updated Missing"]);
}

#[test]
fn a_failed_probe_keeps_its_vendors_cards_and_no_others() {
    let (mut lab, mut fpga) = (Lab::default(), t4("f", 1));
    fpga.device.device_type = "FPGA".into();
    lab.report(&[t4("a", 0), fpga], &[]);
    assert_eq!(lab.report(&[without_driver(0)], &[Probe::Nvidia]), ["2 updated Missing"]);
}

#[test]
fn a_card_is_one_record_with_its_driver_and_without() {
    let mut lab = Lab::default();
    assert_eq!(lab.report(&[without_driver(0)], &[Probe::Nvidia]), ["1 created NoDriver"]);
    assert_eq!(lab.report(&[t4("a", 0)], &[]), ["1 updated Available"]);
    assert_eq!(lab.report(&[without_driver(0)], &[]), ["1 updated NoDriver"]);
    assert_eq!(lab.report(&[without_driver(0)], &[]), NOTHING);
    assert_eq!(lab.card(1).device, t4("a", 0).device);
}

#[test]
fn what_a_person_edited_survives_rediscovery_and_the_rest_follows_it() {
    let (mut lab, mut card) = (Lab::default(), t4("a", 0));
    lab.report(&[card.clone()], &[]);
    lab.update(1, json!({"name": "left one", "compute_capability": null}));
    assert_eq!(lab.report(&[card.clone()], &[]), NOTHING);

    (card.device.name, card.device.memory_mib) = ("NVIDIA T4".into(), Some(Mebibytes(15000)));
    assert_eq!(lab.report(&[card.clone()], &[]), ["1 updated Available"]);
    let edited = Device { name: "left one".into(), compute_capability: None, ..card.device };
    assert_eq!(lab.card(1).device, edited);
}

#[test]
fn the_parts_of_a_repartitioned_card_have_its_owner_and_labels() {
    let (mut lab, mut part) = (Lab::default(), t4("MIG-a", 0));
    part.device.partition = Some("MIG 1g.5gb".into());
    lab.report(&[t4("a", 0)], &[]);
    lab.update(1, json!({"project_id": Uuid::max(), "labels": {"a": "b"}}));
    assert_eq!(lab.report(&[part], &[]), ["2 created Available", "1 updated Missing"]);
    assert_eq!(
        (lab.card(2).project_id, &lab.card(2).labels),
        (Some(Uuid::max()), &lab.card(1).labels)
    );
}

#[test]
fn discovery_adopts_a_typed_record_and_leaves_others_alone() {
    let mut lab = Lab::default();
    let rows = ["a", "b"]
        .map(|uuid| typed(json!({"host": "gpu-1", "device_uuid": uuid, "memory_mib": null})));
    lab.import(&rows);
    assert_eq!(lab.report(&[t4("a", 0)], &[]), ["1 updated Available"]);
    assert_eq!(lab.card(1).device, Device { name: "mine".into(), ..t4("a", 0).device });
    assert_eq!(lab.import(&rows), NOTHING);
}

#[test]
fn one_physical_card_cannot_get_a_second_record() {
    let mut lab = Lab::default();
    lab.report(&[t4("a", 0)], &[]);
    lab.import(&[typed(json!({"host": "gpu-1"}))]);
    assert!(lab.update(2, json!({"device_uuid": "a"}))[0].contains("`device_uuid` already"));
    lab.import(&[typed(json!({"host": "gpu-1", "name": "other"}))]);
    let twins = [2, 3].map(|id| json!({"uuid": lab.card(id).uuid, "device_uuid": "b"}));
    assert_eq!(lab.import(&twins), ["2 device_uuid"]);
    let refusal = "`host` cannot be changed while the host reports the card";
    assert_eq!(lab.update(1, json!({"host": "gpu-2"})), [refusal]);
    lab.report(&[], &[]);
    assert_eq!(lab.update(1, json!({"host": "gpu-2"})), ["1 updated Available"]);
}

#[test]
fn like_rows_without_ids_make_a_record_each_and_only_once() {
    let (mut lab, row) = (Lab::default(), typed(json!({"host": "gpu-1"})));
    let two = [row.clone(), row.clone()];
    assert_eq!(lab.import(&two), ["1 created Available", "2 created Available"]);
    assert_eq!(lab.import(&two), NOTHING);
    let described = typed(json!({"host": "gpu-1", "description": "noisy"}));
    let three = [row.clone(), described, row];
    assert_eq!(lab.import(&three), ["2 updated Available", "3 created Available"]);
}

#[test]
fn an_import_with_faults_names_each_and_changes_nothing() {
    let (mut lab, uuid) = (Lab::default(), Uuid::max());
    let rows = [
        typed(json!({"uuid": uuid})),
        typed(json!({"remotable": 2, "name": " ", "colour": "red"})),
        typed(json!({"uuid": uuid, "project": "nobody"})),
    ];
    assert_eq!(lab.import(&rows), ["2 colour", "2 remotable", "2 name", "3 uuid", "3 project"]);
    assert!(lab.0.cards.is_empty());
}

#[test]
fn only_what_is_still_retiring_is_deleted_and_its_id_is_not_used_again() {
    let mut lab = Lab::default();
    lab.report(&[t4("a", 0)], &[]);
    let key = Key::Accelerator(lab.card(1).uuid);
    assert_eq!(lab.apply(Command::Retire(key.clone())), ["1 retiring Available"]);
    assert_eq!(lab.apply(Command::Reinstate(None)), ["1 updated Available"]);
    let refusal = "it changed while it was being deleted; try again";
    assert_eq!(lab.apply(Command::Delete(key.clone())), [refusal]);
    lab.apply(Command::Retire(key.clone()));
    assert_eq!(lab.apply(Command::Delete(key)), ["1 deleted Available"]);
    assert_eq!(lab.report(&[t4("a", 0)], &[]), ["2 created Available"]);
}

#[test]
fn a_report_of_one_card_twice_is_refused() {
    let report = HardwareReport { devices: vec![t4("a", 0), t4("a", 1)], ..Default::default() };
    assert_eq!(check_report(&report).unwrap_err().field.unwrap(), "devices");
}
