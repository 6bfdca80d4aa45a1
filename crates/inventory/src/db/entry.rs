//! The `entry` table: all but accelerators, as JSON under a name. An item's name is its key, and the
//! names of the inventory's own entries start with `_`.

use sea_orm::entity::prelude::*;

pub const LAST_ID: &str = "_last_id";
pub const REPLY_PREFIX: &str = "_receipt.";

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "entry")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub record: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub fn row(name: &impl ToString, record: &impl serde::Serialize) -> Result<Model, DbErr> {
    Ok(Model { name: name.to_string(), record: accelbus_store::to_json(record)? })
}
