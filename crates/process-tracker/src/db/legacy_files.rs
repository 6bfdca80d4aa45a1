//! The files that release 0.1.0 kept in the database, which are read once to move them to the file store.

use accelbus_store::Database;
use sea_orm::{ColumnTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

pub use super::tables::file::Model as LegacyFile;
use super::{
    Reader,
    tables::{file, part},
};

/// Deleted pages are overwritten, which takes as long as writing them did.
const PARTS_PER_COMMIT: u64 = 8;

/// The file whose name comes next after this one, if there is any.
pub async fn next(reader: &Reader, after: &str) -> Result<Option<LegacyFile>, DbErr> {
    file::Entity::find()
        .filter(file::Column::Name.gt(after))
        .order_by_asc(file::Column::Name)
        .one(reader)
        .await
}

/// The part of a file that begins at `start`. It is empty at the file's end.
pub async fn part(reader: &Reader, name: &str, start: i64) -> Result<Vec<u8>, DbErr> {
    let part = part::Entity::find_by_id((name.to_owned(), start)).one(reader).await?;
    Ok(part.map(|part| part.data).unwrap_or_default())
}

/// Deletes a file in small commits. It first counts as empty, so a crash leaves nothing half read.
pub async fn delete(database: &Database, file: &LegacyFile) -> Result<(), DbErr> {
    let mut writes = database.writes();
    writes.upsert(vec![LegacyFile { size: 0, is_whole: false, ..file.clone() }], &[]);
    let of_file = part::Column::File.eq(&file.name);
    loop {
        let starts =
            part::Entity::find().filter(of_file.clone()).select_only().column(part::Column::Start);
        let starts: Vec<i64> =
            starts.limit(PARTS_PER_COMMIT).into_tuple().all(database.reader()).await?;
        if starts.is_empty() {
            writes.delete::<file::Entity>(&[&file.name]);
            return database.commit(writes).await;
        }
        writes.add(
            part::Entity::delete_many()
                .filter(of_file.clone())
                .filter(part::Column::Start.is_in(starts)),
        );
        database.commit(std::mem::replace(&mut writes, database.writes())).await?;
    }
}
