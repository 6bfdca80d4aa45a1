//! Import and export.

use serde_json::{Value, json};

use crate::lab::Lab;

const CLEAN: &str = "\
name,host,device_type,acc_type,acc_capability,vendor_id,product_id,remotable,gpu_memory_gb,description
left,gpu-1,GPU,Compute,CUDA,NVIDIA,A100,0,80,Bücherei
left,gpu-1,GPU,Compute,CUDA,NVIDIA,A100,0,80,
crypto,,FPGA,Crypto,AES,XILINX,U250,1,,\"two
lines\"
";

#[tokio::test]
async fn a_sheet_as_people_save_it_imports_as_the_clean_one_and_a_repeat_changes_nothing() {
    let lab = Lab::with("--without agent").await;
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let crlf = CLEAN.replace('\n', "\r\n").replace("two\r\n", "two\n");
    let mut clean = None;
    for saved in [
        CLEAN.into(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(",80,", ",80 GB,"),
        format!("\u{feff}{CLEAN}"),
        crlf,
        format!("{}\n{rows}", header.to_uppercase().replace('_', " ")),
        format!("{header}\n\n,,,,,,,,,\n{rows}\n\n"),
        format!("Our cards, spring\n\n{CLEAN}"),
        CLEAN.replace(",0,80", ",No,80.0").replace(",1,", ",TRUE,").replace("gpu-1", " GPU-1"),
    ] {
        lab.write("cards.csv", &saved);
        let import = "accelerator import cards.csv";
        assert_eq!(lab.ok(import).await, "3 created, 0 updated, 0 unchanged\n", "{saved}");
        assert_eq!(lab.ok(import).await, "0 created, 0 updated, 3 unchanged\n");

        let mut records = lab.admin().await.records(json!({})).await;
        for record in &mut records {
            lab.ok(&format!("accelerator delete {}", record["id"])).await;
            record
                .as_object_mut()
                .unwrap()
                .retain(|field, _| header.split(',').any(|name| name == field));
        }
        assert_eq!(clean.get_or_insert(records.clone()), &records, "{saved}");
    }
    let clean = clean.unwrap();
    assert_eq!(
        (&clean[0]["description"], &clean[0]["gpu_memory_gb"]),
        (&json!("Bücherei"), &json!(80))
    );
    assert_eq!(
        (&clean[2]["description"], &clean[2]["remotable"]),
        (&json!("two\nlines"), &json!(1))
    );
}

#[tokio::test]
async fn every_fault_is_named_by_row_and_column_and_nothing_is_imported() {
    let lab = Lab::with("--without agent").await;
    let faulty = CLEAN.replace("A100,0,80,B", "A100,maybe,lots,B").replace("crypto,", ",no host!");
    lab.write("faulty.csv", format!("A title\n{faulty}"));
    lab.write("wide.csv", CLEAN.replace("description", "Bought by"));
    lab.write("clean.csv", CLEAN);

    let ran = lab.cli("accelerator import faulty.csv").await.failed(1, "the file has 4 faults");

    let mut places: Vec<_> = ran.stderr.lines().filter_map(|line| line.split(':').next()).collect();
    places.sort();
    let expected = [
        "error",
        "row 3, column gpu_memory_gb",
        "row 3, column remotable",
        "row 5, column host",
        "row 5, column name",
    ];
    assert_eq!(places, expected);
    lab.cli("accelerator import wide.csv").await.failed(1, "name no field: `Bought by`");
    let dry = lab.ok("accelerator import wide.csv --ignore-unknown-columns --dry-run").await;
    assert_eq!(dry, "dry run, nothing was changed: 3 created, 0 updated, 0 unchanged\n");
    assert_eq!(lab.json("accelerator list").await, json!([]));
}

#[tokio::test]
async fn an_export_holds_no_formula_and_reads_back_the_same_in_either_format() {
    let lab = Lab::with("--simulate-gpus T4").await;
    let admin = lab.admin().await;
    for text in
        ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", "\r=1", "'=1", "a;=1", " b ", "\"q\",\n", "'"]
    {
        admin
            .create(
                json!({"name": format!("{text}."), "description": text, "labels": {"-k": text}}),
            )
            .await;
    }
    let settable = |records: Vec<Value>| {
        let keep = |record: Value| {
            json!(
                [
                    "uuid",
                    "name",
                    "description",
                    "labels",
                    "host",
                    "memory_mib",
                    "compute_capability"
                ]
                .map(|field| &record[field])
            )
        };
        records.into_iter().map(keep).collect::<Vec<_>>()
    };

    for file in ["cards.csv", "cards.json"] {
        lab.ok(&format!("accelerator export {file}")).await;

        assert_eq!(
            lab.ok(&format!("accelerator import {file}")).await,
            "0 created, 0 updated, 12 unchanged\n"
        );
        let other = Lab::with("--without agent").await;
        other.ok(&format!("accelerator import {}", lab.path(file).display())).await;
        let copied = other.admin().await.records(json!({})).await;
        assert_eq!(settable(copied), settable(admin.records(json!({})).await));
    }
    for row in csv::Reader::from_path(lab.path("cards.csv")).unwrap().records() {
        assert!(
            row.unwrap().iter().all(|cell| !cell.starts_with(['=', '+', '-', '@', '\t', '\r']))
        );
    }
    lab.cli("accelerator export cards.csv").await.failed(1, "exists already");
}

#[tokio::test]
async fn a_file_too_large_for_one_message_is_still_all_or_nothing() {
    let lab = Lab::with("--without agent").await;
    let header = CLEAN.lines().next().unwrap();
    let rows = format!("c,,FPGA,Crypto,AES,XILINX,U250,0,,{}\n", "x".repeat(3000)).repeat(600);
    lab.write("bad.csv", format!("{header}\n{rows}c,,FPGA,Crypto,AES,XILINX,,0,,\n"));
    lab.write("good.csv", format!("{header}\n{rows}"));

    lab.cli("accelerator import bad.csv").await.failed(1, "row 602, column product_id");
    assert_eq!(lab.json("accelerator list").await, json!([]));

    assert_eq!(lab.json("accelerator import good.csv").await["created"], 600);
    assert_eq!(lab.json("accelerator list").await.as_array().unwrap().len(), 600);
}

#[tokio::test]
async fn a_sheet_of_two_columns_gives_discovered_cards_their_owners() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    lab.ok("project create vision").await;
    let cards = lab.admin().await.records(json!({})).await;
    lab.write(
        "owners.csv",
        format!("UUID;Project\n{};Vision\n{};\n", cards[0]["uuid"], cards[1]["uuid"]),
    );

    assert_eq!(
        lab.ok("accelerator import owners.csv").await,
        "0 created, 1 updated, 1 unchanged\n"
    );

    assert_eq!(lab.json("gpus").await[0]["owner"], "vision");
    lab.write("notes.csv", "host,name,description\ngpu-1,T4 (simulated),loud\n");
    assert_eq!(lab.ok("accelerator import notes.csv").await, "0 created, 1 updated, 0 unchanged\n");
}
