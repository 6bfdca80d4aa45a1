use serde_json::{Value, json};

use super::{
    HEADER, catalog, each,
    site::{Answer, Site},
};
use crate::lab::{Client, Lab};

async fn offers(lab: &Lab, gpu: &str) -> Value {
    let request = json!({"resources": {"gpu": gpu}});
    lab.admin().await.call("mapper.offers", request).await["offers"].take()
}

#[tokio::test]
async fn negotiated_prices_stand_beside_the_public_ones_until_they_are_deleted() {
    let (lab, site) = (Lab::with("").await, Site::with("lambda", Answer::File(catalog(6.0))).await);
    lab.write("deal.csv", catalog(4.5));
    lab.ok("catalog import deal.csv --provider Lambda").await;
    lab.ok(&format!("catalog sync lambda --url {}", site.url)).await;
    let both = offers(&lab, "H100").await;
    assert_eq!(each(&both, "hourly_cost"), json!([4.5, 6.0]));
    assert_eq!(each(&both, "source"), json!(["deal.csv", format!("{}/lambda/vms.csv", site.url)]));

    lab.cli("catalog delete lambda").await.failed(1, "add --imported or --synced");
    lab.ok("catalog delete lambda --imported").await;
    assert_eq!(each(&offers(&lab, "H100").await, "hourly_cost"), json!([6.0]));
}

#[tokio::test]
async fn a_file_larger_than_a_message_arrives_whole_and_survives_a_kill() {
    let lab = Lab::new();
    lab.up("--without mapper").await;
    let mapper = lab.start("serve mapper").await;
    let row = |n| format!("type-{n}-{},T4,1,4,16,,west,,{}\n", "x".repeat(60), 20_000 - n);
    let unpriced = "idle,T4,1,4,16,,west,,\n".repeat(1500);
    lab.write(
        "big/vms.csv",
        format!("{HEADER}\n{}{unpriced}", String::from_iter((0..20_000).map(row))),
    );
    let info = &lab.json("catalog import big").await[0];
    assert_eq!([&info["rows"], &info["offers"], &info["skipped"]], [21_500, 20_000, 1500]);

    mapper.kill().await;
    lab.start("serve mapper").await;
    assert_eq!(offers(&lab, "T4").await[0]["hourly_cost"], 1.0);
    let lines = each(&lab.json("catalog skipped big").await, "line");
    assert_eq!(lines, json!(Vec::from_iter(20_002..21_502)));
}

#[tokio::test]
async fn a_bad_file_keeps_the_last_good_one_and_does_not_stop_the_others() {
    let lab = Lab::with("").await;
    lab.write("all/north/vms.csv", catalog(6.0));
    lab.write("all/south/vms.csv", catalog(7.0));
    lab.ok("catalog import all").await;
    lab.write("all/north/vms.csv", catalog(1.0).replace("Region", "Place"));
    lab.write("all/south/vms.csv", catalog(5.0) + "typo,T4,1,4,16,,west,,O.5\n");
    let ran = lab.cli("catalog import all").await;
    ran.failed(1, "all/north/vms.csv: the header lacks `Region`")
        .failed(1, "1 row could not be read");
    assert_eq!(each(&offers(&lab, "H100").await, "hourly_cost"), json!([5.0, 6.0]));
    let skipped = json!([{"line": 4, "reason": "Price `O.5` is not a number"}]);
    assert_eq!(lab.json("catalog skipped south").await, skipped);

    std::fs::File::create(lab.path("huge.csv")).unwrap().set_len(1 << 30).unwrap();
    lab.cli("catalog import huge.csv").await.failed(1, "at most 64 MB");
    lab.cli("catalog import missing.csv").await.failed(1, "cannot use missing.csv");
    lab.cli("catalog import all --provider ../up").await.failed(2, "no provider name");
}

#[tokio::test]
async fn a_stored_file_that_cannot_be_read_is_reported_and_the_rest_goes_on() {
    let lab = Lab::new();
    lab.write("state/mapper/prices/later.imported", "{\"format\": 2, \"content\": []}\n");
    lab.write("state/mapper/prices/torn.imported", "{\"form");
    lab.up("").await;
    let errors = each(&lab.json("catalog list").await, "error").to_string();
    assert!(errors.contains("needs a newer Accelbus") && errors.contains("is damaged"), "{errors}");
    lab.write("torn.csv", catalog(6.0));
    lab.ok("catalog import torn.csv").await;
    assert_eq!(each(&offers(&lab, "H100").await, "provider"), json!(["torn"]));
}

#[tokio::test]
async fn members_read_prices_and_only_admins_change_them() {
    let lab = Lab::with("").await;
    // An admin's credential may publish as anyone.
    let member = Client::connect(&lab.url(), &lab.path("state/admin.creds"), "lab", "ann").await;
    for change in ["catalog.sync", "catalog.import", "catalog.delete", "tiers.set", "tiers.delete"]
    {
        let refusal = member.refusal(&format!("mapper.{change}"), json!({"url": "none"})).await;
        assert_eq!(refusal["code"], "forbidden", "{change}");
    }
    assert_eq!(member.call("mapper.catalog.list", json!({})).await, json!({"catalogs": []}));
}
