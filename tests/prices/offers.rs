use serde_json::json;

use super::{catalog, each};
use crate::lab::Lab;

fn lab_with_catalogs() -> Lab {
    let lab = Lab::new();
    lab.write("all/north/vms.csv", catalog(6.0) + "pair,H100,2,32,256,,east,,6\n");
    lab.write("all/south/vms.csv", catalog(4.5));
    lab
}

#[tokio::test]
async fn a_folder_is_searched_with_no_broker_and_nothing_is_written() {
    let lab = lab_with_catalogs();
    for (flags, costs) in [
        ("--gpu 80GB:2", json!([4.5, 6.0, 6.0])),
        ("--gpu 1 --exact --spot --provider NORTH", json!([0.2])),
        ("--cpus 8 --memory 256G --max-price 4.5", json!([4.5])),
        ("--region 'oslo, no' --region east", json!([0.55, 0.55, 6.0])),
        ("--limit 1", json!([0.55])),
    ] {
        let offers = lab.json(&format!("offers --catalog all {flags}")).await;
        assert_eq!(each(&offers, "hourly_cost"), costs, "{flags}");
    }
    assert!(!lab.path("state").exists());
}

#[tokio::test]
async fn the_table_gives_one_line_to_a_machine_in_many_regions() {
    let ran = lab_with_catalogs().cli("offers --catalog all --gpu H100").await;
    assert!(ran.stderr.contains("From all/<provider>/vms.csv"), "{ran:#?}");
    let without_age = |line: &str| line.rsplit_once("  ").unwrap().0.trim().to_owned();
    assert_eq!(
        ran.succeeded().lines().map(without_age).collect::<Vec<_>>(),
        [
            "PER HOUR  CARDS     EACH   CORES  RAM     PROVIDER  TYPE  REGION",
            "$4.50     2 x H100  80 GB  32     256 GB  south     pair  west",
            "$6.00     2 x H100  80 GB  32     256 GB  north     pair  east (+1)",
        ]
    );
}

#[tokio::test]
async fn when_nothing_fits_the_status_is_1_and_the_cause_is_given() {
    let lab = lab_with_catalogs();
    let ran = lab.cli("offers --catalog all --gpu H100 --max-price 4 --json").await;
    let ran = ran.failed(1, "a price of at most $4.00/h").failed(1, "nearest miss is south pair");
    assert_eq!(ran.stdout, "[]\n");
    for (flags, status, cause) in [
        ("--catalog all --provider nort", 1, "unknown provider `nort`"),
        ("--catalog all --gpu H1OO", 1, "the nearest is H100"),
        ("--catalog all --max-price nan", 2, "write a number"),
        ("--catalog all --memory -4G", 2, "cannot be negative"),
        ("--catalog none", 1, "cannot use none"),
    ] {
        lab.cli(&format!("offers {flags}")).await.failed(status, cause);
    }
}

#[tokio::test]
async fn a_bad_file_in_the_folder_is_named_and_the_others_are_searched() {
    let lab = lab_with_catalogs();
    lab.write("all/south/vms.csv", "<html>");
    let ran = lab
        .cli("offers --catalog all --gpu H100")
        .await
        .failed(0, "south/vms.csv: it is a web page");
    assert!(ran.stdout.contains("$6.00"), "{ran:#?}");
    lab.write("all/north/vms.csv", "");
    lab.cli("offers --catalog all")
        .await
        .failed(1, "error: cannot use all/north/vms.csv: the file is empty");
}

#[tokio::test]
async fn the_service_gives_the_same_offers_as_the_folder() {
    let lab = lab_with_catalogs();
    lab.up("").await;
    lab.ok("catalog import all").await;
    let admin = lab.admin().await;
    let request = json!({"resources": {"gpu": "nvidia", "allow_spot": true}, "limit": 4});
    let found = admin.call("mapper.offers", request).await;
    assert_eq!(each(&found["offers"], "hourly_cost"), json!([0.2, 0.2, 4.5, 6.0]));
    assert_eq!(
        found["offers"],
        lab.json("offers --catalog all --gpu nvidia --spot --limit 4").await
    );

    let none =
        admin.call("mapper.offers", json!({"resources": {"gpu": "H100"}, "exact": true})).await;
    assert_eq!((&none["offers"], &none["nearest"]["hourly_cost"]), (&json!([]), &json!(4.5)));
    assert_eq!(
        none["reasons"][0],
        "Nothing fits: asking for exactly 1 card ruled out the last 3 candidates."
    );
    assert_eq!(admin.refusal("mapper.offers", json!({"limit": 0})).await["field"], "limit");
}

#[tokio::test]
async fn a_stopped_deployment_gives_way_to_the_cache_but_a_named_broker_must_answer() {
    let lab = Lab::new();
    lab.up("").await.ctrl_c().await;
    lab.cli("catalog list").await.failed(0, "which are not the broker's");
    lab.cli(&format!("catalog list --server {}", lab.url())).await.failed(3, "cannot reach");
}
