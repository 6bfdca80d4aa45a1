use serde_json::{Value, json};

use super::*;

fn tensordock() -> Tiers {
    checked(built_in().unwrap()).unwrap()
}

fn mapped(resources: Value) -> Mapping {
    let resources: Resources = serde_json::from_value(resources).unwrap();
    map(&tensordock(), &resources.for_offer().unwrap()).unwrap()
}

#[test]
fn each_tier_starts_at_its_threshold_and_not_below() {
    let tiers = [
        (0.0, "rtx3090-24gb", 0.22),
        (16.0, "rtxa5000-24gb", 0.35),
        (24.0, "rtx4090-24gb", 0.44),
        (40.0, "a100-40gb", 0.95),
        (80.0, "a100-80gb", 1.45),
        (200.0, "h100-80gb-sxm5", 2.95),
    ];
    let ends = tiers.iter().skip(1).map(|&(next, ..)| f64::next_down(next)).chain([1e9]);
    for ((threshold, instance_type, cost), end) in tiers.into_iter().zip(ends) {
        for gb in [threshold, end] {
            let mapping = mapped(json!({"memory_gb": gb}));
            assert_eq!(
                (&*mapping.instance_type, mapping.estimated_hourly_cost.into()),
                (instance_type, cost)
            );
        }
        let estimate = estimate(&tensordock(), instance_type).unwrap();
        assert_eq!((estimate.estimated_hourly_cost.into(), estimate.warnings.len()), (cost, 1));
    }
}

#[test]
fn the_total_is_for_all_cards() {
    for (count, total) in [(Value::Null, 0.95), (json!(0), 0.95), (json!(3), 2.85)] {
        let mapping = mapped(json!({"memory_gb": 40, "gpu_count": count}));
        assert_eq!(f64::from(mapping.total_hourly_cost), total);
    }
}

#[test]
fn warnings_say_what_the_rule_hides() {
    let estimated = "the price is an estimate from a fixed table, not a quote from tensordock";
    assert_eq!(mapped(json!({"memory_gb": 80, "allow_spot": false})).warnings, [estimated]);
    for (resources, warning) in [
        (
            json!({"memory_gb": 32}),
            "rtx4090-24gb has 24 GB a card, less memory than the 32 GB asked for",
        ),
        (
            json!({"allow_spot": true}),
            "spot is not offered by tensordock: this is the on-demand price",
        ),
        (
            json!({"gpu": "2", "max_hourly_cost": 0.4}),
            "the total of $0.44/h is above the cap of $0.40/h",
        ),
        (
            json!({"gpu": "H100"}),
            "only `memory_gb` chooses a tier; to choose by the card or the region, ask for offers",
        ),
    ] {
        assert_eq!(mapped(resources).warnings, [estimated, warning]);
    }
    let unknown = estimate(&tensordock(), "b200").unwrap();
    assert_eq!(f64::from(unknown.estimated_hourly_cost), 1.0);
    assert_eq!(
        unknown.warnings[1],
        "`b200` is in none of tensordock's tiers, so $1.00/h is a guess"
    );
}

#[test]
fn a_size_that_is_negative_or_no_number_is_refused() {
    for (gb, message) in [(-1.0, "cannot be negative, and is -1"), (f64::NAN, "is not a number")] {
        let error =
            Resources { memory_gb: Some(gb), ..Default::default() }.for_offer().unwrap_err();
        assert_eq!(error, Error::field("resources.memory_gb", message));
    }
}

#[test]
fn a_table_that_leaves_a_request_without_one_answer_is_refused() {
    for (rows, cause) in [
        ("", "needs one with the threshold 0"),
        ("8,a,1", "needs one with the threshold 0"),
        ("0,a,1\n0,b,2", "has two with the threshold 0"),
        ("0,a,1\n8,A,2", "gives `a` two prices"),
        ("0,,1", "no instance type"),
        ("0,a,1\n-8,b,1", "negative or not a number"),
        ("0,a,", "on line 2, `hourly_cost` is empty"),
        ("0,a,-1", "on line 2, a price cannot be negative"),
    ] {
        let read = read_tiers(format!("memory_gb,instance_type,hourly_cost\n{rows}\n").as_bytes());
        let error = read.and_then(|tiers| checked(Tiers { tiers, ..tensordock() })).unwrap_err();
        assert!(error.message.contains(cause), "{rows}: {error}");
    }
}
