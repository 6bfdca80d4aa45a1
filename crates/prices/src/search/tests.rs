use serde_json::{Value, json};

use super::*;
use crate::catalog::tests::catalog;

pub fn list(provider: &str, rows: &str) -> PriceList {
    let (source, as_of) = (format!("{provider}.csv").into(), Timestamp::UNIX_EPOCH);
    PriceList {
        provider: provider.parse().unwrap(),
        source,
        as_of,
        is_live: false,
        catalog: catalog(rows).into(),
    }
}

pub fn ask(lists: &[PriceList], request: Value) -> Result<Found, Error> {
    let mut request: OffersRequest =
        accelbus_protocol::decode::request(request.to_string().as_bytes())?;
    request.resources = request.resources.for_offer()?;
    search(&Vec::from_iter(lists), request)
}

fn in_market(resources: Value) -> Result<Found, Error> {
    let north = "t4,T4,1,4,16,,0.5,0.2,oslo,
        third,A10,0.333,12,110,,0.4,,oslo,
        big,H100,8,96,1024,,30,9,oslo,
        cpu,,,64,256,,0.3,,oslo,";
    let south = "pair,H100-SXM,2,32,256,,6,,rome,
        red,MI300X,1,24,192,,2,,rome,
        new,Z9000,1,8,32,,3,,rome,";
    ask(&[list("north", north), list("south", south)], json!({"resources": resources}))
}

fn types(resources: Value) -> String {
    let offers = in_market(resources).unwrap().offers;
    offers.iter().map(|offer| &*offer.instance_type).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_offer_says_what_it_is_and_where_its_price_came_from() {
    let found = in_market(json!({"gpu": "h100-sxm"})).unwrap();
    let offer = json!({
        "provider": "south", "region": "rome", "zone": null, "instance_type": "pair",
        "gpu_model": "H100-SXM", "gpu_count": 2, "gpu_memory_gb": 80, "gpu_vendor": "NVIDIA",
        "gpu_generation": "Hopper", "gpu_capability": "9.0", "cpu": 32.0, "memory_gb": 256.0,
        "spot": false, "hourly_cost": 6.0, "source": "south.csv", "as_of": "1970-01-01T00:00:00Z",
    });
    let warning = "only rows that name the H100-SXM are taken, and catalogs often say just H100; try that too";
    assert_eq!(json!(found), json!({"offers": [offer], "warnings": [warning]}));
    assert!(in_market(json!({"gpu": "h100"})).unwrap().warnings.is_empty());
}

#[test]
fn part_of_a_card_serves_a_fraction_or_a_slice_but_not_a_whole_one() {
    assert_eq!(types(json!({})), "cpu third t4 red new pair big");
    assert_eq!(types(json!({"gpu": "1"})), "t4 red new pair big");
    assert_eq!(types(json!({"gpu": "A10,T4:0.25"})), "third t4");
    assert_eq!(types(json!({"gpu": "A10,T4:0.5"})), "t4");
    assert_eq!(types(json!({"gpu_slice_gb": 8})), "third t4 red pair big");
    assert_eq!(types(json!({"gpu_slice_gb": 20})), "red pair big");
}

#[test]
fn a_model_that_only_a_catalog_knows_is_found_by_name_alone() {
    assert_eq!(types(json!({"gpu": "z9000"})), "new");
    assert_eq!(types(json!({"gpu": "z9000:..999GB"})), "");
}

#[test]
fn when_nothing_fits_the_last_requirement_and_the_nearest_miss_are_named() {
    for (resources, asked, last, nearest) in [
        (json!({"gpu": "H200:2"}), "the model H200", "6 candidates", "pair"),
        (json!({"gpu": "intel"}), "a card from INTEL", "6 candidates", "t4"),
        (json!({"gpu": "200GB"}), "200 GB of memory a card", "6 candidates", "red"),
        (json!({"gpu": "sm100"}), "compute capability 10.0", "6 candidates", "pair"),
        (json!({"gpu": "H100:16"}), "16 cards", "2 candidates", "big"),
        (json!({"gpu": "T4", "providers": ["South"]}), "the provider south", "1 candidate", "t4"),
        (json!({"gpu": "amd", "regions": ["oslo"]}), "the region `oslo`", "1 candidate", "red"),
        (json!({"gpu": "H100", "cpu": 128}), "128 cores", "2 candidates", "big"),
        (json!({"cpu": 40, "memory_gb": 2048}), "2048 GB of RAM", "2 candidates", "big"),
        (
            json!({"gpu": "H100", "max_hourly_cost": 5}),
            "a price of at most $5.00/h",
            "2 candidates",
            "pair",
        ),
    ] {
        let found = in_market(resources).unwrap();
        let offer = found.nearest.unwrap();
        assert_eq!((found.offers, &*offer.instance_type), (vec![], nearest), "{asked}");
        let ruled_out = format!("Nothing fits: asking for {asked} ruled out the last {last}.");
        assert_eq!(found.reasons, [ruled_out, format!("The nearest miss is {offer}.")]);
    }
}

#[test]
fn a_spot_price_that_would_fit_is_pointed_out() {
    let reasons = in_market(json!({"gpu": "8", "max_hourly_cost": 10})).unwrap().reasons;
    let offer =
        "north big in oslo (8 x H100 with 80 GB, 96 cores, 1024 GB of RAM) at $9.00/h, spot";
    assert_eq!(reasons[2], format!("If spot were allowed, this would fit: {offer}."));
}

#[test]
fn what_no_catalog_can_answer_is_refused_or_warned_of() {
    for (resources, field, cause) in [
        (json!({"gpu": "H1OO"}), "gpu_models", "the nearest is H100"),
        (json!({"providers": ["east"]}), "providers", "there are catalogs of north, south"),
        (json!({"hosts": ["gpu-1"]}), "hosts", "your own hosts"),
        (json!({"gpu_fraction": 0}), "gpu_fraction", "above 0"),
    ] {
        let error = in_market(resources).unwrap_err();
        assert_eq!(error.field, Some(format!("resources.{field}")));
        assert!(error.message.contains(cause), "{error}");
    }
    assert!(in_market(json!({"storage_gb": 100})).unwrap().warnings[0].contains("disk"));
}
