//! A stand-in for the inventory: its records, its feed, and the steps in which it removes a host.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use accelbus_bus::CALL_TIMEOUT;
use accelbus_protocol::{
    Error, HostName, ProjectName, Timestamp,
    amount::Mebibytes,
    api::inventory::InventoryFeed,
    event::{Draft, Feed},
    gpu::Vendor,
    hardware::{self, Abilities, Accelerator, Device, HostFacts},
    item::{Change, Item, Key},
    rental::Rented,
};
use accelbus_service::Runtime;
use serde_json::json;

use crate::{
    host::Host,
    world::{Process, World, ms, note, seconds},
};

pub type Items = BTreeMap<Key, Item>;

pub async fn run(process: Process) {
    let world = &process.world;
    let hosts: Vec<_> = world.hosts.borrow().iter().map(|host| host.name.clone()).collect();
    hosts.iter().for_each(|name| _ = set_retiring(world, name, false));
    world.services.hardware.serve(process.clone()).await;
}

pub fn snapshot(world: &World) -> Vec<Change> {
    world.services.items.borrow().values().cloned().map(Change::Put).collect()
}

pub fn write(world: &World, change: Change) {
    let (mut items, outbox) = (world.services.items.borrow_mut(), &world.services.hardware);
    let (item, what) = match change {
        Change::Put(item) => {
            items.insert(item.key(), item.clone());
            (item, "updated")
        }
        Change::Deleted(key) => match items.remove(&key) {
            Some(item) => (item, "deleted"),
            None => return,
        },
    };
    // An item is written as an object whose one field holds its record.
    let (tagged, (kind, id)) = (json!(item), item.key().kind_and_id());
    let record = tagged.as_object().and_then(|fields| fields.values().next());
    let draft = Draft::new(ProjectName::shared(), (kind, id, what), Timestamp::UNIX_EPOCH, &record);
    let events = [draft.seal(InventoryFeed::SERVICE, outbox.stored_head().next())];
    outbox.append(&events);
    if let Some(owner) = outbox.owner.get() {
        outbox.announce(&owner, &events);
    }
}

fn record(world: &World, name: &HostName) -> Option<hardware::Host> {
    world.services.items.borrow().get(&Key::Host(name.clone()))?.clone().try_into().ok()
}

/// As its agent's report of its hardware does.
pub fn register(world: &World, host: &Host, before: Option<hardware::Host>) {
    let abilities = Abilities { container_engine: Some("docker".into()), ..Abilities::default() };
    let (cpu, memory_mib, abilities) = (8.0, Mebibytes(65_536), Some(abilities));
    let facts = HostFacts { cpu, memory_mib, abilities, ..HostFacts::default() };
    let before =
        before.unwrap_or_else(|| hardware::Host::new(host.name.clone(), Timestamp::UNIX_EPOCH));
    write(world, Change::Put(Item::Host(hardware::Host { facts, joined: true, ..before })));
    for (index, &uuid) in (0..).zip(&host.cards) {
        let memory = Some(Mebibytes(15_360));
        let device = Device::gpu(Vendor::Nvidia, "T4", memory, format!("GPU-{index}"), index);
        let host = Some(host.name.clone());
        let card = Accelerator { uuid, host, device, discovered: true, ..Accelerator::default() };
        write(world, Change::Put(Item::Accelerator(card.into())));
    }
}

/// Unless it has been removed since it was enrolled.
pub fn register_rented(world: &World, host: &Host) {
    if let Some(before) = record(world, &host.name) {
        register(world, host, Some(before));
    }
}

pub fn enrol(world: &World, name: HostName, rented: Rented) {
    if record(world, &name).is_none() {
        let host = hardware::Host::new(name, Timestamp::UNIX_EPOCH);
        write(
            world,
            Change::Put(Item::Host(hardware::Host { rented: Some(rented.into()), ..host })),
        );
    }
}

/// Says whether there is such a host.
fn set_retiring(world: &World, name: &HostName, retiring: bool) -> bool {
    let Some(host) = record(world, name) else { return false };
    if host.retiring != retiring {
        write(world, Change::Put(Item::Host(hardware::Host { retiring, ..host })));
    }
    true
}

/// Says whether the tracker has come to go by all that is written.
async fn settle(process: &Process, timeout: Duration) -> bool {
    let (services, deadline) = (&process.world.services, process.since_boot() + timeout);
    let head = services.hardware.stored_head();
    while services.tracker.get().is_none_or(|tracker| !tracker.copied.borrow().has_reached(head)) {
        if process.since_boot() > deadline {
            return false;
        }
        process.sleep(ms(100)).await;
    }
    true
}

/// By force, whatever runs there.
pub async fn remove(process: Rc<Process>, name: HostName) -> Result<(), Error> {
    let (world, host) = (&process.world, Host::named(&process.world, &name));
    // The inventory removes one at a time.
    while record(world, &name).is_some_and(|host| host.retiring) {
        process.sleep(ms(100)).await;
    }
    if set_retiring(world, &name, true) {
        if !settle(&process, seconds(4)).await {
            set_retiring(world, &name, false);
            return Err(Error::unavailable("the tracker does not answer"));
        }
        note!(world, "inventory deletes {name}");
        host.iter().for_each(|host| host.is_removed.set(true));
        let cards = host.iter().flat_map(|host| &host.cards).map(|card| Key::Accelerator(*card));
        cards.chain([Key::Host(name)]).for_each(|key| write(world, Change::Deleted(key)));
        settle(&process, seconds(1)).await;
    }
    host.iter().for_each(|host| host.revoke(world));
    Ok(())
}

/// The admin tries until it has worked. A rented host is the renter's to remove.
pub fn remove_as_admin(world: &Rc<World>, name: HostName) {
    let admin = Process::sturdy(world, &world.nodes.borrow()[0]);
    admin.clone().spawn(async move {
        let inventory = || admin.world.services.hardware.owner.get();
        while !name.is_reserved_for_rentals() {
            let name = name.clone();
            let serve = move |inventory| remove(inventory, name.clone());
            if admin.request(inventory(), "a removal", CALL_TIMEOUT, serve).await.is_ok() {
                break;
            }
            admin.sleep(seconds(3)).await;
        }
    });
}
