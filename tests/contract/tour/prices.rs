//! The operations on prices, for a made-up provider that is too dear to be anyone's choice.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{Tour, each};

const CATALOG: &str = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region
large,H100,2,32,256,9000.5,north
unpriced,H100,4,64,512,,north
";

impl Tour {
    pub async fn catalogs(&self) {
        let (admin, member, name) = (&self.admin, &self.member, &self.name);
        let file = json!({"provider": name, "source": "prices.csv", "as_of": "2026-01-02T03:04:05Z",
            "data": BASE64_STANDARD.encode(CATALOG)});
        let catalog = admin.call("mapper.catalog.import", file).await["catalog"].take();
        assert_eq!(json!([catalog["offers"], catalog["skipped"]]), json!([1, 1]));
        let listed = member.call("mapper.catalog.list", json!({})).await;
        assert!(listed["catalogs"].as_array().unwrap().contains(&catalog), "{listed}");
        let imported = json!({"provider": name, "origin": "imported"});
        let skipped = member.call("mapper.catalog.skipped", imported.clone()).await;
        assert_eq!(each(&skipped["rows"], "line"), json!([3]));

        let wish = |gpu| json!({"resources": {"gpu": gpu, "providers": [name]}, "exact": true});
        let found = member.call("mapper.offers", wish("H100:2")).await;
        assert_eq!(each(&found["offers"], "hourly_cost"), json!([9000.5]));
        let none = member.call("mapper.offers", wish("H100:8")).await;
        assert!(none["offers"] == json!([]) && none["reasons"][0].is_string(), "{none}");
        assert_eq!(admin.call("mapper.catalog.delete", imported).await, catalog);

        // Nothing can listen on port 0, so wherever the mapper runs, it reaches no server.
        let sync = json!({"providers": [name], "url": "http://127.0.0.1:0", "refresh_ms": 0,
            "timeout_ms": 5000});
        let report = admin.call("mapper.catalog.sync", sync).await;
        assert_eq!(each(&report["results"], "outcome"), json!(["failed"]));
        let synced = json!({"provider": name, "origin": "synced"});
        assert_eq!(admin.call("mapper.catalog.delete", synced).await["offers"], 0);
    }

    /// Its project has no budget, so nothing is rented for it.
    pub async fn rentals(&self) {
        let member = &self.member;
        assert!(member.call("renter.provider.list", json!({})).await["providers"].is_array());
        assert_eq!(member.call("renter.budget.list", json!({})).await["budgets"], json!([]));
        assert_eq!(member.call("renter.rental.list", json!({})).await["rentals"], json!([]));
        assert_eq!(
            member.call("renter.events", json!({"timeout_ms": 0})).await["events"],
            json!([])
        );
    }

    pub async fn tiers(&self) {
        let (admin, member, name) = (&self.admin, &self.member, &self.name);
        let tiers = json!({"provider": name, "spot_capable": true, "default_hourly_cost": 1.5, "tiers": [
            {"memory_gb": 48.0, "instance_type": "large", "hourly_cost": 1.25, "gpu_memory_gb": 48.0},
            {"memory_gb": 0.0, "instance_type": "small", "hourly_cost": 0.25, "gpu_memory_gb": null},
        ]});
        assert_eq!(admin.call("mapper.tiers.set", tiers.clone()).await, tiers);
        let listed = member.call("mapper.tiers.list", json!({})).await;
        assert!(listed["providers"].as_array().unwrap().contains(&tiers), "{listed}");

        let request = json!({"provider": name, "resources": {"memory_gb": 48, "gpu_count": 2}});
        let tier = member.call("mapper.map", request).await;
        assert_eq!(
            json!([tier["instance_type"], tier["total_hourly_cost"]]),
            json!(["large", 2.5])
        );
        let request = json!({"provider": name, "instance_type": "small"});
        assert_eq!(member.call("mapper.estimate", request).await["estimated_hourly_cost"], 0.25);

        assert_eq!(admin.call("mapper.tiers.delete", json!({"provider": name})).await, tiers);
    }
}
