//! The `host` table.

use accelbus_protocol::{
    amount::Mebibytes,
    hardware::{Host, HostFacts},
};
use accelbus_store::{from_text, to_text};
use sea_orm::entity::prelude::*;

use super::from_ms;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "host")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub machine: Option<String>,
    pub cpu: f64,
    pub memory_mib: i64,
    pub discovery_error: Option<String>,
    pub revision: i64,
    pub created_at: i64,
    pub updated_at: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub fn row(host: &Host) -> Model {
    Model {
        name: host.name.to_string(),
        machine: host.facts.machine.as_ref().map(to_text),
        cpu: host.facts.cpu,
        memory_mib: host.facts.memory_mib.0 as i64,
        discovery_error: host.facts.discovery_error.clone(),
        revision: host.revision as i64,
        created_at: host.created_at.as_millisecond(),
        updated_at: host.updated_at.as_millisecond(),
    }
}

pub fn record(row: Model) -> Result<Host, DbErr> {
    Ok(Host {
        name: from_text(row.name)?,
        facts: HostFacts {
            machine: row.machine.map(from_text).transpose()?,
            cpu: row.cpu,
            memory_mib: Mebibytes(row.memory_mib as u64),
            discovery_error: row.discovery_error,
        },
        revision: row.revision as u64,
        created_at: from_ms(row.created_at)?,
        updated_at: from_ms(row.updated_at)?,
    })
}
