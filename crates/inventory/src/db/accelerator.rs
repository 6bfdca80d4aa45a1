//! The `accelerator` table. A record is kept whole as JSON, beside a column for each field by which a
//! list can be sorted or filtered.

use accelbus_protocol::hardware::Accelerator;
use accelbus_store::{from_json, from_text, to_json, to_text};
use sea_orm::entity::prelude::*;

use crate::state::Card;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "accelerator")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub uuid: String,
    pub name: String,
    pub description: Option<String>,
    pub project_id: Option<String>,
    pub user_id: Option<String>,
    pub host: Option<String>,
    pub device_type: String,
    pub acc_type: String,
    pub acc_capability: String,
    pub vendor_id: String,
    pub product_id: String,
    pub remotable: bool,
    pub device_uuid: Option<String>,
    pub index: Option<i64>,
    pub pci_address: Option<String>,
    pub partition: Option<String>,
    pub memory_mib: Option<i64>,
    pub gpu_memory_gb: Option<i64>,
    pub compute_capability: Option<f64>,
    pub form_factor: Option<String>,
    pub simulated: bool,
    pub status: String,
    pub discovered: bool,
    pub retiring: bool,
    pub revision: i64,
    /// In milliseconds since 1970, which sort the same in every database.
    pub created_at: i64,
    pub updated_at: i64,

    pub labels: String,
    pub seen_by: String,
    pub record: String,
    pub found: Option<String>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub fn row(Card { record, found, seen_by }: &Card) -> Result<Model, DbErr> {
    let Accelerator { device, description, .. } = record.clone();
    Ok(Model {
        id: record.id as i64,
        uuid: record.uuid.to_string(),
        name: device.name,
        description,
        project_id: record.project_id.map(to_text),
        user_id: record.user_id.map(to_text),
        host: record.host.as_ref().map(to_text),
        device_type: device.device_type,
        acc_type: device.acc_type,
        acc_capability: device.acc_capability,
        vendor_id: device.vendor_id,
        product_id: device.product_id,
        remotable: device.remotable != 0,
        device_uuid: device.device_uuid,
        index: device.index.map(Into::into),
        pci_address: device.pci_address,
        partition: device.partition,
        memory_mib: device.memory_mib.map(|memory| memory.0 as i64),
        gpu_memory_gb: device.gpu_memory_gb.map(Into::into),
        compute_capability: device
            .compute_capability
            .and_then(|text| text.to_string().parse().ok()),
        form_factor: device.form_factor.map(to_text),
        simulated: device.simulated,
        status: to_text(record.status),
        discovered: record.discovered,
        retiring: record.retiring,
        revision: record.revision as i64,
        created_at: record.created_at.as_millisecond(),
        updated_at: record.updated_at.as_millisecond(),
        labels: to_json(&record.labels)?,
        seen_by: seen_by.to_string(),
        record: to_json(record)?,
        found: found.as_ref().map(to_json).transpose()?,
    })
}

pub fn card(row: Model) -> Result<Card, DbErr> {
    Ok(Card {
        record: from_json(&row.record)?,
        found: row.found.as_deref().map(from_json).transpose()?,
        seen_by: from_text(row.seen_by)?,
    })
}
