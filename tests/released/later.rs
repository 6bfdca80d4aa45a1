//! What a later release wrote is refused, and keeps every byte.

use std::{collections::BTreeMap, fs, path::PathBuf};

use super::sample::{Sample, files_in, run_sql, tar};
use crate::lab::{Lab, Postgres, psql};

const SERVICES: [&str; 4] = ["inventory", "tracker", "renter", "web"];
const MIGRATE: &str = "INSERT INTO seaql_migrations VALUES ('m9999_later', 0)";
const LATER: &str = "a later release of Accelbus";
/// Only its version need be where it is today.
const LATER_FILE: &str = "{\"format\": 2}\n";

fn content(lab: &Lab, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |file: PathBuf| (file.clone(), fs::read(lab.path(folder).join(file)).unwrap());
    let files = files_in(&lab.path(folder)).into_iter();
    // A database is locked before it is read.
    files.filter(|file| file.extension().is_none_or(|it| it != "lock")).map(read).collect()
}

async fn is_refused_untouched(lab: &Lab, line: &str, folder: &str) {
    let before = content(lab, folder);
    lab.cli(line).await.failed(1, LATER);
    let after = content(lab, folder);
    let changed =
        before.keys().chain(after.keys()).find(|file| before.get(*file) != after.get(*file));
    assert_eq!(changed, None, "after `{line}`");
}

#[tokio::test]
async fn a_later_database_or_agents_folder_is_refused_by_its_part() {
    let (lab, sample) = (Lab::on_sqlite(), Sample::all().remove(0));
    sample.lay_out(&lab, "state");
    lab.up("--without inventory,tracker,mapper,renter,web,agent").await;

    for service in SERVICES {
        run_sql(&lab.path(&format!("state/{service}/{service}.db")), MIGRATE);
        is_refused_untouched(&lab, &format!("serve {service}"), &format!("state/{service}")).await;
    }
    let folder = "state/agents/gpu-2";
    lab.write(&format!("{folder}/journal"), LATER_FILE);
    is_refused_untouched(&lab, "agent --name gpu-2", folder).await;
    assert_eq!(fs::read_dir(lab.path(folder)).unwrap().count(), 1);
}

#[tokio::test]
async fn later_prices_are_left_out_and_later_keys_are_refused() {
    let lab = Lab::on_sqlite();
    let files = ["acme.imported", "acme.synced", "acme.tiers"];
    let files = files.map(|file| lab.write(&format!("state/mapper/prices/{file}"), LATER_FILE));
    let up = lab.up("--without renter,web,agent").await;
    assert_eq!(
        lab.json("catalog list").await.to_string().matches("needs a newer Accelbus").count(),
        2
    );
    lab.cli("map --provider acme").await.failed(1, "needs a newer Accelbus");
    up.ctrl_c().await;
    assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), [LATER_FILE; 3]);

    lab.write("state/inventory/keys.json", LATER_FILE);
    is_refused_untouched(&lab, "up", "state").await;
}

#[tokio::test]
async fn a_restore_changes_nothing_if_any_part_of_the_backup_or_of_the_deployment_is_later() {
    let (lab, sample) = (Lab::on_sqlite(), Sample::all().remove(0));
    sample.lay_out(&lab, "state");
    sample.lay_out(&lab, "backup");
    let databases = SERVICES.map(|it| [format!("backup/{it}.db"), format!("state/{it}/{it}.db")]);
    let files =
        ["backup/accelbus-backup.json", "backup/inventory/keys.json", "state/inventory/keys.json"];

    for file in databases.iter().flatten().map(String::as_str).chain(files) {
        let was = fs::read(lab.path(file)).unwrap();
        match file.ends_with(".db") {
            true => run_sql(&lab.path(file), MIGRATE),
            false => drop(lab.write(file, LATER_FILE)),
        }
        tar(&lab, "czf backup.tgz -C backup .").await;
        is_refused_untouched(&lab, "restore backup.tgz --force", "state").await;
        lab.write(file, was);
    }
}

#[tokio::test]
async fn a_later_schema_of_postgresql_is_not_taken_over() {
    let lab = Lab::on_sqlite();
    let mut postgres = Postgres::new(&lab).await;
    postgres.start().await;
    let url = postgres.url();
    lab.write("state/database-url", &url);
    lab.up("--without agent").await.ctrl_c().await;
    lab.up("--without inventory,tracker,mapper,renter,web,agent").await;

    for service in SERVICES {
        psql(&url, &format!("SET search_path = {service}; {MIGRATE}"));
        // Every row of every table, and every table's columns.
        let dump = format!("SELECT schema_to_xml_and_xmlschema('{service}', true, false, '')");
        let before = psql(&url, &dump);
        lab.cli(&format!("serve {service}")).await.failed(1, LATER);
        assert!(before.contains("<epoch>1</epoch>") && psql(&url, &dump) == before, "{service}");
    }
}
