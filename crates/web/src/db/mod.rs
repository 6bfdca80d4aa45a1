//! All of sea-orm in this service. It has two tables, each of JSON records under a name.

pub mod backup;
mod migration;

use std::collections::HashMap;

use accelbus_protocol::{audit::AuditEntry, event::Sealed, name::WebhookName};
use accelbus_store::{
    Database, Writes,
    commit::{Machine, Step},
    from_json, to_json,
};
pub use migration::SCHEMA;
use sea_orm::{DbErr, EntityTrait};
use serde::de::DeserializeOwned;
use serde_json::Value;

macro_rules! table {
    ($module:ident, $name:literal) => {
        mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            #[sea_orm(table_name = $name)]
            pub struct Model {
                #[sea_orm(primary_key, auto_increment = false)]
                pub name: String,
                pub record: String,
            }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}
table!(login, "login");
table!(webhook, "webhook");

/// A change to the stored webhooks or logins.
#[derive(Clone)]
pub enum Write {
    Hook(WebhookName, Value),
    DeleteHook(WebhookName),
    Login(String, Value),
    EndLogins(Vec<String>),
    /// A change, with its entry in the audit trail.
    Audited(Box<Write>, AuditEntry),
}

/// The state machine of the commit loop. It only writes, and the loop keeps the writes in order.
pub struct Stored;

impl Machine for Stored {
    type Input = Write;
    type Output = ();
    type Changes = Vec<Write>;

    async fn reload(&mut self, _: &Database) -> Result<(), DbErr> {
        Ok(())
    }

    async fn decide(&mut self, _: &Database, inputs: &[Write]) -> Result<Step<Self>, DbErr> {
        Ok(Step { outputs: vec![(); inputs.len()], events: Vec::new(), changes: inputs.to_vec() })
    }

    fn write(writes: &mut Writes, changes: &Vec<Write>) -> Result<(), DbErr> {
        for change in changes {
            match change {
                Write::Hook(name, hook) => {
                    let name = name.to_string();
                    writes.upsert(vec![webhook::Model { name, record: to_json(hook)? }], &[]);
                }
                Write::DeleteHook(name) => writes.delete::<webhook::Entity>(&[name.to_string()]),
                Write::Login(name, login) => {
                    writes.upsert(
                        vec![login::Model { name: name.clone(), record: to_json(login)? }],
                        &[],
                    );
                }
                Write::EndLogins(names) => writes.delete::<login::Entity>(names),
                Write::Audited(change, entry) => {
                    Self::write(writes, &vec![(**change).clone()])?;
                    accelbus_store::audit::append(writes, std::slice::from_ref(entry))?;
                }
            }
        }
        Ok(())
    }

    async fn committed(&mut self, _: Vec<Write>, _: Vec<Sealed>) {}
}

pub async fn logins<T: DeserializeOwned>(database: &Database) -> Result<HashMap<String, T>, DbErr> {
    let rows = login::Entity::find().all(database.reader()).await?;
    rows.into_iter().map(|row| Ok((row.name, from_json(&row.record)?))).collect()
}

pub async fn hooks<T: DeserializeOwned>(database: &Database) -> Result<Vec<T>, DbErr> {
    let rows = webhook::Entity::find().all(database.reader()).await?;
    rows.iter().map(|row| from_json(&row.record)).collect()
}
