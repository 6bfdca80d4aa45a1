//! The outbox's two tables.

use sea_orm::ActiveValue::Set;
use sea_orm_migration::{prelude::*, schema};

pub mod event {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "event")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub sequence: i64,
        pub project: String,
        pub event_type: String,
        pub body: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// One row, made with the database.
pub mod feed {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "feed")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub generation: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// The first migration of every service's database.
pub struct CreateOutbox;

impl MigrationName for CreateOutbox {
    fn name(&self) -> &str {
        "m0000_outbox"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for CreateOutbox {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let mut events = Table::create();
        events.table("event").col(schema::big_integer("sequence").primary_key());
        events
            .col(schema::text("project"))
            .col(schema::text("event_type"))
            .col(schema::text("body"));
        manager.create_table(events).await?;

        let mut feeds = Table::create();
        feeds.table("feed").col(schema::text("generation").primary_key());
        manager.create_table(feeds).await?;
        let row = feed::ActiveModel { generation: Set(uuid::Uuid::new_v4().to_string()) };
        <feed::Entity as sea_orm::EntityTrait>::insert(row)
            .exec_without_returning(manager.get_connection())
            .await?;
        Ok(())
    }
}
