//! How each provider speaks. Each has one H100 in stock in two places, at a higher price in the second
//! where it can say so.

use serde_json::{Value, json};

use super::server::{Exchange, Fate, Machine, State};

pub struct Dialect {
    pub name: &'static str,
    pub base: &'static str,
    /// Of its offers for one card and 200 GB of disk, cheapest first.
    pub offers: [(&'static str, f64); 2],
    /// What it says that a machine costs, once it is made.
    pub paid: f64,
    pub answer: fn(&mut State, &Exchange) -> (u16, Value),
    pub bad_key: fn(&str) -> Value,
}

pub static LAMBDA: Dialect = Dialect {
    name: "lambda",
    base: "/api/v1",
    offers: [("east", 2.49), ("west", 2.49)],
    paid: 2.49,
    answer: lambda,
    bad_key: |message| lambda_error("global/invalid-api-key", message),
};

fn lambda_error(code: &str, message: &str) -> Value {
    json!({"error": {"code": code, "message": message, "suggestion": "None."}})
}

fn lambda(state: &mut State, Exchange { method, path, body, .. }: &Exchange) -> (u16, Value) {
    let region = |name| json!({"name": name, "description": name});
    let kind = json!({"name": "gpu_1x_h100_pcie", "description": "1x H100", "gpu_description": "H100 (80 GB PCIe)",
        "price_cents_per_hour": 249, "specs": {"vcpus": 26, "memory_gib": 200, "storage_gib": 1024, "gpus": 1}});
    let instance = |machine: &Machine| {
        let action = json!({"available": true});
        json!({"id": machine.id, "name": machine.name, "status": if machine.is_taken_back { "preempted" } else { "active" },
            "ssh_key_names": [], "file_system_names": [], "region": region("west"), "instance_type": kind,
            "actions": {"migrate": action, "rebuild": action, "restart": action, "cold_reboot": action, "terminate": action}})
    };
    let data = match (method.as_str(), &path[LAMBDA.base.len()..]) {
        ("GET", "/instance-types") => {
            let regions =
                if state.has_stock { vec![region("east"), region("west")] } else { vec![] };
            json!({"gpu_1x_h100_pcie": {"instance_type": kind, "regions_with_capacity_available": regions}})
        }
        ("GET", "/ssh-keys") => json!([]),
        ("POST", "/ssh-keys") => {
            json!({"id": "k", "name": body["name"], "public_key": body["public_key"]})
        }
        ("GET", "/instances") => state.machines.iter().map(instance).collect(),
        ("POST", "/instance-operations/launch")
            if body["ssh_key_names"] == json!(["accelbus"])
                && body["image"]["family"].is_string() =>
        {
            match state.create(&body["name"], &body["user_data"]) {
                Ok(machine) => json!({"instance_ids": [machine.id]}),
                Err(Fate::NoCapacity) => {
                    return (
                        400,
                        lambda_error(
                            "instance-operations/launch/insufficient-capacity",
                            "Sold out.",
                        ),
                    );
                }
                Err(Fate::NoBalance) => {
                    return (403, lambda_error("global/account-inactive", "Add funds."));
                }
                Err(_) => return (429, Value::Null),
            }
        }
        ("POST", "/instance-operations/terminate") => match state
            .delete(body["instance_ids"][0].as_str().unwrap())
        {
            Some(machine) => json!({"terminated_instances": [instance(&machine)]}),
            None => return (404, lambda_error("global/object-does-not-exist", "There is none.")),
        },
        _ => return (400, lambda_error("global/invalid-parameters", "Not understood.")),
    };
    (200, json!({"data": data}))
}

pub static RUNPOD: Dialect = Dialect {
    name: "runpod",
    base: "/v2",
    offers: [("EAST-1", 2.69), ("WEST-1", 2.69)],
    paid: 2.71,
    answer: runpod,
    bad_key: |detail| problem(401, detail).1,
};

fn problem(status: u16, detail: &str) -> (u16, Value) {
    (status, json!({"title": "Refused", "status": status, "detail": detail}))
}

fn runpod(
    state: &mut State,
    Exchange { method, path, query, body, .. }: &Exchange,
) -> (u16, Value) {
    let pod = |machine: &Machine| {
        json!({"id": machine.id, "name": machine.name, "status": if machine.is_taken_back { "EXITED" } else { "RUNNING" },
            "actions": [], "image": "a", "args": "", "disk": 1, "mounts": {}, "ports": [], "env": {}, "registry": null,
            "cloud": "SECURE", "dataCenterId": null, "cudaVersion": null, "ssh": {"proxy": null, "direct": null},
            "template": null, "cost": RUNPOD.paid, "locked": false, "runtime": null, "startedAt": null,
            "createdAt": "2026-01-02T03:04:05Z", "globalNetworking": {"enabled": false}})
    };
    match (method.as_str(), &path[RUNPOD.base.len()..]) {
        ("GET", "/catalog/gpus") => {
            let stock = if state.has_stock && query.ends_with("minCudaVersion=12.8&count=1") {
                "LOW"
            } else {
                "NONE"
            };
            let center = |id, stock| json!({"id": id, "name": id, "availability": stock});
            let gpu = json!({"id": "NVIDIA H100 80GB HBM3", "name": "H100 SXM", "pool": null, "manufacturer": "NVIDIA",
                "memory": 80, "secure": true, "community": true, "price": {"secure": 2.69, "community": 1.0},
                "maxCount": {"secure": 8, "community": 8}, "availability": stock,
                "dataCenters": [center("EAST-1", stock), center("NORTH-1", "NONE"), center("WEST-1", stock)]});
            (200, json!({"gpus": [gpu]}))
        }
        ("GET", "/pods") => {
            (200, json!({"pods": state.machines.iter().map(pod).collect::<Value>()}))
        }
        ("POST", "/pods") if body["disk"] == 200 && body["gpu"]["minCudaVersion"] == "12.8" => {
            match state.create(&body["name"], &body["env"]) {
                Ok(machine) => (201, pod(&machine)),
                Err(Fate::NoCapacity) => problem(400, "Sold out."),
                Err(Fate::NoBalance) => problem(402, "Add funds."),
                Err(_) => problem(429, "Slow down."),
            }
        }
        ("DELETE", path) => match state.delete(path.trim_start_matches("/pods/")) {
            Some(_) => (204, Value::Null),
            None => problem(404, "There is none."),
        },
        _ => problem(422, "Not understood."),
    }
}

pub static TENSORDOCK: Dialect = Dialect {
    name: "tensordock",
    base: "/api/v2",
    // The card, 4 cores, 16 GB of RAM and 200 GB of disk.
    offers: [("East, Nowhere", 2.0 + 0.04 + 0.032 + 0.02), ("West, Nowhere", 2.592)],
    paid: 2.592,
    answer: tensordock,
    bad_key: |detail| json!({"errors": [{"status": "401", "detail": detail}]}),
};

fn tensordock(state: &mut State, Exchange { method, path, body, .. }: &Exchange) -> (u16, Value) {
    let instance = |machine: &Machine| {
        let status = if machine.is_taken_back { "StoppedDisassociated" } else { "Running" };
        json!({"type": "virtualmachine", "id": machine.id, "attributes": {"name": machine.name, "status": status}})
    };
    let failure = |status: u16, error| (200, json!({"status": status, "error": error}));
    let attributes = &body["data"]["attributes"];
    let size = json!({"vcpu_count": 4, "ram_gb": 16, "storage_gb": 200, "gpus": {"h100-sxm5-80gb": {"count": 1}}});
    let can_be_reached = match attributes["location_id"] == "East" {
        true => attributes["port_forwards"][0]["internal_port"] == 22,
        false => attributes["useDedicatedIp"] == true,
    };
    match (method.as_str(), &path[TENSORDOCK.base.len()..]) {
        ("GET", "/locations") => {
            let location = |city, price| {
                json!({"id": city, "city": city, "stateprovince": "", "country": "Nowhere", "tier": 3, "gpus": [{
                    "v0Name": "h100-sxm5-80gb", "displayName": "H100", "max_count": 1, "price_per_hr": price,
                    "network_features": {"port_forwarding_available": city == "East"},
                    "resources": {"max_vcpus": 32, "max_ram_gb": 128, "max_storage_gb": 500},
                    "pricing": {"per_vcpu_hr": 0.01, "per_gb_ram_hr": 0.002, "per_gb_storage_hr": 0.0001}}]})
            };
            let locations = if state.has_stock {
                vec![location("West", 2.5), location("East", 2.0)]
            } else {
                vec![]
            };
            (200, json!({"data": {"locations": locations}}))
        }
        // In turn as it is documented, and as it has been seen.
        ("GET", "/instances") => {
            let instances: Value = state.machines.iter().map(instance).collect();
            let lists =
                state.exchanges.iter().filter(|it| it.method == "GET" && it.path == *path).count();
            (
                200,
                json!({"data": if lists % 2 == 0 { json!({"instances": instances}) } else { instances }}),
            )
        }
        ("POST", "/instances") if !can_be_reached => {
            failure(400, "SSH port (22) must be forwarded for Ubuntu VMs")
        }
        ("POST", "/instances") if attributes["resources"] == size => {
            match state.create(&attributes["name"], &attributes["cloud_init"]["runcmd"]) {
                Ok(machine) => (201, json!({"data": instance(&machine)})),
                Err(Fate::NoCapacity) => failure(400, "Sold out."),
                Err(Fate::NoBalance) => failure(400, "Add funds."),
                Err(_) => (429, json!({"errors": [{"status": "429"}]})),
            }
        }
        ("DELETE", path) => match state.delete(path.trim_start_matches("/instances/")) {
            Some(_) => (200, json!({"data": {"type": "success"}})),
            None => failure(404, "There is none."),
        },
        _ => (400, json!({"errors": [{"status": "400", "detail": "Not understood."}]})),
    }
}
