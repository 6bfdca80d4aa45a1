//! The inventory's operations and events.

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Tour, each};

impl Tour {
    pub async fn people(&mut self) {
        let (member, name) = (&self.member, json!(self.name));
        let project = member.call("inventory.project.get", json!({"name": name})).await;
        assert_eq!(self.live.hear("project.created", &name).await["data"], project);
        let projects = member.call("inventory.project.list", json!({})).await;
        assert_eq!(projects, json!({"projects": [project], "next_marker": null}));

        let update = json!({"name": name, "changes": {"quota": 2, "weight": 3, "priority": null}});
        let project = self.admin.call("inventory.project.update", update).await;
        assert_eq!(
            json!([project["quota"], project["weight"], project["priority"]]),
            json!([2, 3, 0])
        );
        assert_eq!(self.live.hear("project.updated", &name).await["data"], project);
        assert_eq!(member.call("inventory.booking.list", json!({})).await["bookings"], json!([]));
        assert_eq!(member.call("tracker.disk", json!({})).await["full"], false);
        let after_the_last = json!({"marker": "zzzzzzzz"});
        assert_eq!(member.call("tracker.host.use", after_the_last).await["hosts"], json!([]));
        let usage =
            member.call("tracker.usage", json!({"from": "2026-01-01", "by": ["day"]})).await;
        assert_eq!(usage, json!({"usage": [], "next_marker": null, "lacks_costs": false}));

        let user = self.live.hear("user.created", &name).await["data"].take();
        let users = member.call("inventory.user.list", json!({"limit": 5})).await;
        assert_eq!(users["users"], json!([user]));
    }

    pub async fn revocation(&mut self) {
        let name = json!(self.name);
        let request = json!({"project": name, "name": name});
        let user = self.admin.call("inventory.user.revoke", request).await;
        assert_eq!(user["revoked"], true);
        assert_eq!(self.live.hear("user.updated", &name).await["data"], user);
    }

    pub async fn hosts(&mut self) {
        let (admin, member, name) = (&self.admin, &self.member, json!(self.name));
        let added =
            admin.call("inventory.host.add", json!({"name": name, "request_id": "h"})).await;
        assert!(added["creds"].as_str().unwrap().contains("BEGIN USER NKEY SEED"));
        assert_eq!(self.live.hear("host.created", &name).await["data"]["joined"], false);

        let changes = json!({"labels": {"room": "b12"}, "cordoned": true, "reason": "a test"});
        let update = json!({"name": name, "changes": changes, "revision": added["revision"]});
        let host = admin.call("inventory.host.update", update).await;
        assert_eq!(json!([host["labels"], host["cordoned"]]), json!([{"room": "b12"}, true]));
        assert_eq!(self.live.hear("host.updated", &name).await["data"], host);
        assert_eq!(member.call("inventory.host.get", json!({"name": name})).await, host);
        let just_before = &self.name[..self.name.len() - 1];
        let page = member.call("inventory.host.list", json!({"marker": just_before})).await;
        assert_eq!(page["hosts"][0], host);

        admin.call("inventory.host.remove", json!({"name": name, "force": false})).await;
        assert_eq!(self.live.hear("host.retiring", &name).await["data"]["retiring"], true);
        self.live.hear("host.deleted", &name).await;
        member.refused("not_found", "inventory.host.get", json!({"name": name})).await;
    }

    pub async fn profiles(&mut self) {
        let (admin, member, name) = (&self.admin, &self.member, json!(self.name));
        let resources = json!({
            "gpu": "A100,H100:2:nvidia:sm80:40GB..80GB", "cpu": 1.5, "memory_gb": 8, "storage_gb": 20,
            "prefer": ["H100"], "allow_spot": true, "providers": ["a"], "regions": ["b"],
            "max_hourly_cost": 9.5, "hosts": [name], "labels": {"room": "b12"},
            "qos": {"priority": 1, "sla_target": 0.9, "reliability_multiplier": 1},
        });
        let new = json!({"name": name, "description": "Two cards", "resources": resources});
        let created = admin.call("inventory.profile.create", new).await;
        assert_eq!(created["resources"]["gpu_models"], json!(["A100", "H100"]));
        assert_eq!(self.live.hear("profile.created", &name).await["data"], created);

        let update = json!({"name": name, "changes": {"description": null}});
        let profile = admin.call("inventory.profile.update", update).await;
        assert_eq!(profile["description"], Value::Null);
        assert_eq!(self.live.hear("profile.updated", &name).await["data"], profile);
        assert_eq!(member.call("inventory.profile.get", json!({"name": name})).await, profile);
        let just_before = &self.name[..self.name.len() - 1];
        let page = json!({"marker": just_before, "limit": 1});
        assert_eq!(member.call("inventory.profile.list", page).await["profiles"], json!([profile]));

        assert_eq!(admin.call("inventory.profile.delete", json!({"name": name})).await, profile);
        self.live.hear("profile.deleted", &name).await;
    }

    /// Gives the UUID of a card that serves the tour's project alone, on whichever host.
    pub async fn accelerators(&mut self) -> Value {
        let (admin, member, name) = (&self.admin, &self.member, &self.name);
        let uuid = json!(Uuid::new_v4());
        let fields = json!({
            "uuid": uuid, "name": name, "description": "Made up", "project": name,
            "device_type": "FPGA", "acc_type": "Crypto", "acc_capability": name,
            "vendor_id": "XILINX", "product_id": "U250", "remotable": true, "memory_mib": 1024.0,
            "form_factor": "PCIe", "labels": {"room": "b12"},
        });
        let created = admin.call("inventory.accelerator.create", fields).await;
        assert_eq!(json!([created["remotable"], created["status"]]), json!([1, "available"]));
        assert_eq!(self.live.hear("accelerator.created", &uuid).await["data"], created);

        let changes = json!({"description": null, "gpu_memory_gb": 1});
        let update = json!({"uuid": uuid, "changes": changes, "revision": created["revision"]});
        let card = admin.call("inventory.accelerator.update", update.clone()).await;
        assert_eq!(json!([card["description"], card["gpu_memory_gb"]]), json!([null, 1]));
        assert_eq!(self.live.hear("accelerator.updated", &uuid).await["data"], card);
        admin.refused("conflict", "inventory.accelerator.update", update).await;

        assert_eq!(member.call("inventory.accelerator.get", json!({"uuid": uuid})).await, card);
        let query = json!({"project_only": true, "filters": {"device_type": "FPGA"},
            "sort_key": "name", "sort_dir": "desc", "limit": 10});
        let page = member.call("inventory.accelerator.list", query).await;
        assert_eq!(page, json!({"accelerators": [card], "next_marker": null}));

        let cordon = json!({"uuid": uuid, "reason": "It runs hot"});
        let card = admin.call("inventory.accelerator.cordon", cordon).await;
        assert_eq!(json!([card["cordoned"], card["reason"]]), json!([true, "It runs hot"]));
        let card = admin.call("inventory.accelerator.uncordon", json!({"uuid": uuid})).await;
        assert_eq!(json!([card["cordoned"], card["reason"]]), json!([null, null]));

        let rows = json!([{"uuid": uuid, "description": "Imported"}]);
        let imported = admin.call("inventory.accelerator.import", json!({"rows": rows})).await;
        assert_eq!(json!([imported["applied"], imported["updated"]]), json!([true, 1]));
        let rows = json!([{"uuid": uuid, "remotable": 2}]);
        let faulty = json!({"rows": rows, "dry_run": true});
        let faulty = admin.call("inventory.accelerator.import", faulty).await;
        assert_eq!(each(&faulty["faults"], "column"), json!(["remotable"]));
        uuid
    }

    pub async fn delete_accelerator(&mut self, uuid: &Value) {
        let card = self.admin.call("inventory.accelerator.delete", json!({"uuid": uuid})).await;
        assert_eq!(card["description"], "Imported");
        assert_eq!(self.live.hear("accelerator.retiring", uuid).await["data"]["retiring"], true);
        self.live.hear("accelerator.deleted", uuid).await;
    }
}
