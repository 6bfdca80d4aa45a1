//! The `accelerator` table: a column for each field of the record.

use accelbus_protocol::{
    amount::Mebibytes,
    hardware::{Accelerator, Device},
};
use accelbus_store::{from_text, to_text};
use sea_orm::entity::prelude::*;

use super::from_ms;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "accelerator")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub uuid: String,
    pub host: Option<String>,
    pub name: String,
    pub device_type: String,
    pub acc_type: String,
    pub acc_capability: String,
    pub vendor_id: String,
    pub product_id: String,
    pub remotable: bool,
    pub device_uuid: String,
    pub device_index: i64,
    pub pci_address: Option<String>,
    pub memory_mib: Option<i64>,
    pub gpu_memory_gb: Option<i64>,
    pub compute_capability: Option<String>,
    pub form_factor: Option<String>,
    pub simulated: bool,
    pub status: String,
    pub revision: i64,
    pub created_at: i64,
    pub updated_at: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub fn row(card: &Accelerator) -> Model {
    let device = card.device.clone();
    Model {
        id: card.id as i64,
        uuid: card.uuid.to_string(),
        host: card.host.as_ref().map(to_text),
        name: device.name,
        device_type: device.device_type,
        acc_type: device.acc_type,
        acc_capability: device.acc_capability,
        vendor_id: device.vendor_id,
        product_id: device.product_id,
        remotable: device.remotable != 0,
        device_uuid: device.device_uuid,
        device_index: device.index.into(),
        pci_address: device.pci_address,
        memory_mib: device.memory_mib.map(|memory| memory.0 as i64),
        gpu_memory_gb: device.gpu_memory_gb.map(Into::into),
        compute_capability: device.compute_capability.map(to_text),
        form_factor: device.form_factor.map(to_text),
        simulated: device.simulated,
        status: to_text(card.status),
        revision: card.revision as i64,
        created_at: card.created_at.as_millisecond(),
        updated_at: card.updated_at.as_millisecond(),
    }
}

pub fn record(row: Model) -> Result<Accelerator, DbErr> {
    Ok(Accelerator {
        id: row.id as u64,
        uuid: from_text(row.uuid)?,
        host: row.host.map(from_text).transpose()?,
        device: Device {
            name: row.name,
            device_type: row.device_type,
            acc_type: row.acc_type,
            acc_capability: row.acc_capability,
            vendor_id: row.vendor_id,
            product_id: row.product_id,
            remotable: row.remotable.into(),
            device_uuid: row.device_uuid,
            index: row.device_index as u32,
            pci_address: row.pci_address,
            memory_mib: row.memory_mib.map(|mib| Mebibytes(mib as u64)),
            gpu_memory_gb: row.gpu_memory_gb.map(|gb| gb as u32),
            compute_capability: row.compute_capability.map(from_text).transpose()?,
            form_factor: row.form_factor.map(from_text).transpose()?,
            simulated: row.simulated,
        },
        status: from_text(row.status)?,
        revision: row.revision as u64,
        created_at: from_ms(row.created_at)?,
        updated_at: from_ms(row.updated_at)?,
    })
}
