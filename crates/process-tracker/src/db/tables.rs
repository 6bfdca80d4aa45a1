//! The tracker's tables. A record is kept whole as JSON, beside the columns by which it is found.

pub mod job {
    use accelbus_store::{from_json, to_json};
    use sea_orm::entity::prelude::*;

    use crate::record::{Digest, JobRecord};

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "job")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub project: String,
        pub user_name: String,
        pub state: String,
        pub outcome: Option<String>,
        pub request_key: String,
        pub record: String,
        pub detail: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn row(JobRecord { job, request_key, detail }: &JobRecord) -> Result<Model, DbErr> {
        Ok(Model {
            id: job.id.get() as i64,
            project: job.project.to_string(),
            user_name: job.user.to_string(),
            state: job.state.to_string(),
            outcome: job.outcome.map(|outcome| outcome.to_string()),
            request_key: request_key.0.clone(),
            record: to_json(job)?,
            detail: to_json(detail)?,
        })
    }

    pub fn record(row: Model) -> Result<JobRecord, DbErr> {
        Ok(JobRecord {
            job: from_json(&row.record)?,
            request_key: Digest(row.request_key),
            detail: from_json(&row.detail)?,
        })
    }
}

pub mod host {
    use sea_orm::entity::prelude::*;

    use crate::record::HostRecord;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "host")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub record: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn row(host: &HostRecord) -> Result<Model, DbErr> {
        Ok(Model { name: host.name().to_string(), record: accelbus_store::to_json(host)? })
    }
}

/// The environments of unfinished jobs, by content.
pub mod environment {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "environment")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub digest: String,
        pub variables: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// The tracker's copy of the inventory's feed, so that it can check assignments on its own.
pub mod inventory {
    use accelbus_protocol::item::Item;
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "inventory")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub record: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn row(item: &Item) -> Result<Model, DbErr> {
        Ok(Model { name: item.key().to_string(), record: accelbus_store::to_json(item)? })
    }
}
