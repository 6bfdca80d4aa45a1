//! The loop and the outbox on a real SQLite file, under a machine that stores notes.

use std::sync::{Arc, Mutex};

use accelbus_protocol::{
    Caller, Timestamp,
    api::tracker::TrackerFeed,
    event::{EventPage, EventsRequest},
};
use sea_orm::ConnectionTrait;
use tempfile::TempDir;
use tokio::time;

use super::*;
use crate::{OpenError, Writes, outbox, schema::Schema};

const SCHEMA: Schema = Schema { service: "test", migrations: &[] };

/// Each note is a project's name. It answers how many are stored, and `poison` cannot be. `unsure` is
/// stored by a commit that then fails.
#[derive(Default)]
struct Notes {
    count: u64,
    commits: Arc<Mutex<Vec<Vec<&'static str>>>>,
}

impl Machine for Notes {
    type Input = &'static str;
    type Output = u64;
    type Changes = Vec<&'static str>;

    async fn reload(&mut self, database: &Database) -> Result<(), DbErr> {
        self.count = outbox::head(database.reader()).await?.sequence;
        Ok(())
    }

    async fn decide(
        &mut self,
        database: &Database,
        notes: &[&'static str],
    ) -> Result<Step<Self>, DbErr> {
        let outputs = (self.count + 1..).take(notes.len()).collect();
        self.count += notes.len() as u64;
        let event = |note: &&str| {
            Draft::new(note.parse().unwrap(), ("job", 2, "queued"), Timestamp::UNIX_EPOCH, note)
        };
        if notes == ["unsure"] {
            let mut writes = database.writes();
            writes.add_sql(
                "INSERT INTO event VALUES (?, 'admin', '', '')",
                [(self.count as i64).into()],
            );
            return database.commit(writes).await.and(Err(DbErr::Custom("no answer".into())));
        }
        Ok(Step { outputs, events: notes.iter().map(event).collect(), changes: notes.to_vec() })
    }

    fn write(writes: &mut Writes, notes: &Self::Changes) -> Result<(), DbErr> {
        // The first of the two works, and must be undone.
        if notes.contains(&"poison") {
            let insert = "INSERT INTO event VALUES (99, 'admin', '', '')";
            (0..2).for_each(|_| writes.add_sql(insert, []));
        }
        Ok(())
    }

    async fn committed(&mut self, notes: Self::Changes, _: Vec<Sealed>) {
        self.commits.lock().unwrap().push(notes);
    }
}

async fn open(folder: &TempDir) -> Result<Database, OpenError> {
    Database::open(&crate::Location::Sqlite(folder.path().join("what? 100%.db")), &SCHEMA).await
}

async fn start(folder: &TempDir, notes: Notes) -> (Writer<Notes>, Outbox) {
    let (commits, writer, outbox) =
        CommitLoop::new("test", &open(folder).await.unwrap(), notes).await.unwrap();
    tokio::spawn(commits.run());
    (writer, outbox)
}

async fn read(
    outbox: &Outbox,
    project: &str,
    after: Option<&str>,
    limit: u32,
) -> Result<EventPage, Error> {
    let caller = Caller { project: project.parse().unwrap(), ..Caller::admin() };
    let after = after.map(Into::into);
    let request = EventsRequest { after, limit: Some(limit), timeout_ms: Some(0), types: vec![] };
    outbox.read::<TrackerFeed>(&caller, request).await
}

fn notes_in(page: &EventPage) -> Vec<(u64, String)> {
    page.events
        .iter()
        .map(|event| (event.cursor().unwrap().sequence, event.record().unwrap()))
        .collect()
}

#[tokio::test]
async fn inputs_that_wait_together_share_one_commit() {
    let (folder, notes) = (TempDir::new().unwrap(), Notes::default());
    let commits = notes.commits.clone();
    let (writer, _) = start(&folder, notes).await;

    let answers = tokio::join!(writer.apply("a"), writer.apply("b"), writer.apply("c"));

    assert_eq!(answers, (Ok(1), Ok(2), Ok(3)));
    assert_eq!(*commits.lock().unwrap(), [["a", "b", "c"]]);
}

#[tokio::test]
async fn an_input_that_cannot_be_stored_fails_alone_and_leaves_no_gap() {
    let folder = TempDir::new().unwrap();
    let (writer, outbox) = start(&folder, Notes::default()).await;

    let (a, poison, b) = tokio::join!(writer.apply("a"), writer.apply("poison"), writer.apply("b"));

    assert_eq!((a, poison.unwrap_err().code, b), (Ok(1), ErrorCode::Unavailable, Ok(2)));
    let page = read(&outbox, "admin", None, 10).await.unwrap();
    assert_eq!(notes_in(&page), [(1, "a".into()), (2, "b".into())]);
}

#[tokio::test]
async fn what_a_failed_commit_has_stored_becomes_known_without_another_input() {
    let folder = TempDir::new().unwrap();
    let (writer, outbox) = start(&folder, Notes::default()).await;

    writer.apply("unsure").await.unwrap_err();

    // It was tried twice.
    let mut head = outbox.head();
    let known = time::timeout(Duration::from_secs(60), head.wait_for(|head| head.sequence == 2));
    assert!(known.await.is_ok());
}

#[tokio::test]
async fn a_member_pages_through_its_projects_events_and_the_shared_ones() {
    let folder = TempDir::new().unwrap();
    let (writer, outbox) = start(&folder, Notes::default()).await;
    for project in ["lab", "other", "shared", "other"] {
        writer.apply(project).await.unwrap();
    }

    let first = read(&outbox, "lab", None, 1).await.unwrap();
    let second = read(&outbox, "lab", Some(&first.next), 1).await.unwrap();
    let third = read(&outbox, "lab", Some(&second.next), 1).await.unwrap();

    assert_eq!(notes_in(&first), [(1, "lab".into())]);
    assert_eq!(notes_in(&second), [(3, "shared".into())]);
    assert_eq!((third.events.len(), third.timed_out), (0, true));
}

#[tokio::test]
async fn a_cursor_from_another_database_has_expired() {
    let folder = TempDir::new().unwrap();
    let (_writer, outbox) = start(&folder, Notes::default()).await;
    let foreign = Cursor { generation: uuid::Uuid::new_v4(), sequence: 0 }.to_string();

    let error = read(&outbox, "admin", Some(&foreign), 1).await.unwrap_err();

    assert_eq!(error.code, ErrorCode::CursorExpired);
}

#[tokio::test]
async fn a_writer_that_has_been_replaced_commits_nothing_not_even_an_empty_commit() {
    let folder = TempDir::new().unwrap();
    let (replaced, _) = start(&folder, Notes::default()).await;
    let beside = open(&folder).await.unwrap();
    let (leader, outbox) = start(&folder, Notes::default()).await;

    assert!(replaced.apply("late").await.unwrap_err().message.contains("has taken over"));
    assert!(beside.commit(beside.writes()).await.is_err());
    assert_eq!(leader.apply("a").await, Ok(1));
    assert_eq!(notes_in(&read(&outbox, "admin", None, 10).await.unwrap()), [(1, "a".into())]);
}

#[tokio::test]
async fn a_database_is_refused_when_a_later_release_wrote_it() {
    let folder = TempDir::new().unwrap();
    let database = open(&folder).await.unwrap();

    let later = "INSERT INTO seaql_migrations VALUES ('m9999_later', 0)";
    database.reader().execute_unprepared(later).await.unwrap();
    database.close().await.unwrap();
    assert!(matches!(open(&folder).await, Err(OpenError::Newer(_))));
}
