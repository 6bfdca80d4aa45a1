use serde_json::json;

use crate::lab::Lab;

#[tokio::test]
async fn a_tangle_request_is_mapped_as_it_is() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    let resources = json!({"cpu": 8, "memory_gb": 256, "storage_gb": 100, "gpu_count": 1,
        "allow_spot": false,
        "qos": {"priority": 0.0, "sla_target": 0.0, "reliability_multiplier": 0.0}});
    let mapping = json!({
        "instance_type": "h100-80gb-sxm5", "spot_capable": false,
        "estimated_hourly_cost": 2.95, "total_hourly_cost": 2.95,
        "warnings": [
            "the price is an estimate from a fixed table, not a quote from tensordock",
            "h100-80gb-sxm5 has 80 GB a card, less memory than the 256 GB asked for",
        ],
    });
    let request = json!({"provider": "TensorDock", "resources": resources});
    assert_eq!(admin.call("mapper.map", request).await, mapping);
    let unknown = json!({"provider": "tensordock", "instance_type": "b200"});
    assert_eq!(admin.call("mapper.estimate", unknown).await["estimated_hourly_cost"], 1.0);

    for (body, cause) in [
        (r#"{"provider": "acme"}"#, "unknown provider `acme`: there are tiers for tensordock"),
        (r#"{"provider": "tensordock", "resources": {"memory_gb": -1}}"#, "cannot be negative"),
        (r#"{"provider": "tensordock", "resources": {"memory_gb": NaN}}"#, "not valid JSON"),
        (r#"{"provider": "tensordock", "resources": {"memory_gb": "NaN"}}"#, "expected a number"),
    ] {
        let error = admin.refusal("mapper.map", body).await;
        assert!(error["code"] == "invalid" && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn map_needs_no_broker() {
    let lab = Lab::new();
    let line = lab.ok("map --memory 80G --gpu 3").await;
    assert_eq!(line, "a100-80gb at $1.45/h a card, $4.35/h in all\n");
    assert_eq!(lab.ok("map --instance-type a100-40gb").await, "$0.95/h a card\n");
    lab.cli("map --provider acme").await.failed(1, "unknown provider `acme`");
    lab.cli("map --memory nanG").await.failed(2, "write a size");
    lab.cli("map --memory -1G").await.failed(2, "cannot be negative");
}

#[tokio::test]
async fn an_admins_tiers_outlast_a_restart_and_the_built_in_ones_can_return() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.write("tiers.csv", "Memory GB;Instance type;Hourly cost\n0;small;0,5\n48;large;2\n");
    lab.ok("tiers set acme tiers.csv --spot").await;
    lab.ok("tiers set tensordock tiers.csv").await;
    lab.write("tiers.csv", "memory_gb,instance_type,hourly_cost\n48,only,2\n");
    lab.cli("tiers set acme tiers.csv").await.failed(1, "threshold 0");
    up.ctrl_c().await;

    lab.up("").await;
    let acme = lab.json("map --provider acme --memory 48G").await;
    assert_eq!((&acme["instance_type"], &acme["spot_capable"]), (&json!("large"), &json!(true)));
    lab.cli("map --provider acme --instance-type huge").await.failed(1, "none of acme's tiers");
    assert_eq!(lab.json("map").await["instance_type"], "small");
    lab.ok("tiers delete tensordock").await;
    assert_eq!(lab.json("map").await["instance_type"], "rtx3090-24gb");
    assert_eq!(
        super::each(&lab.json("tiers list").await, "provider"),
        json!(["acme", "tensordock"])
    );
}
