//! A replay of each real job list, checked from its printed lines alone.

use std::collections::HashMap;

use serde_json::Value;

use crate::lab::{Lab, outside_data};

type Table = HashMap<String, HashMap<String, String>>;

fn table(path: &std::path::Path, key: &str) -> Table {
    let rows = csv::Reader::from_path(path).unwrap().into_deserialize::<HashMap<String, String>>();
    rows.map(Result::unwrap).map(|row| (row[key].clone(), row)).collect()
}

#[tokio::test]
#[ignore = "needs the outside data"]
async fn a_replay_over_commits_nothing_and_drops_no_job_that_fits() {
    let (lab, hosts_file) =
        (Lab::on_sqlite(), outside_data("packing/openb_node_list_gpu_node.csv"));
    let number = |row: &HashMap<String, String>, column: &str| row[column].parse::<i64>().unwrap();
    for list in ["default", "gpuspec33"] {
        let jobs_file = outside_data(&format!("packing/openb_pod_list_{list}.csv"));
        let (hosts, jobs) = (table(&hosts_file, "sn"), table(&jobs_file, "name"));
        let left = |host| {
            (
                number(host, "cpu_milli"),
                number(host, "memory_mib"),
                vec![1000; number(host, "gpu") as usize],
            )
        };
        let mut free: HashMap<_, _> =
            hosts.iter().map(|(name, host)| (name.as_str(), left(host))).collect();
        let line = format!(
            "replay --hosts '{}' --jobs '{}' --seed 1 --json",
            hosts_file.display(),
            jobs_file.display()
        );
        for outcome in
            lab.ok(&line).await.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())
        {
            let job = &jobs[outcome["job"].as_str().unwrap()];
            let [cpu, memory, count, each] =
                ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"].map(|it| number(job, it));
            let fits = |name: &str, left: &(i64, i64, Vec<i64>)| {
                left.0 >= cpu
                    && left.1 >= memory
                    && left.2.iter().filter(|&&card| card >= each).count() as i64 >= count
                    && (job["gpu_spec"].is_empty()
                        || job["gpu_spec"].split('|').any(|it| it == hosts[name]["model"]))
            };
            let Some(host) = outcome["host"].as_str() else {
                assert!(!free.iter().any(|(name, left)| fits(name, left)), "{outcome}");
                continue;
            };
            let (left, cards) = (free.get_mut(host).unwrap(), outcome["cards"].as_array().unwrap());
            assert!(fits(host, left) && cards.len() as i64 == count, "{outcome}");
            (left.0, left.1) = (left.0 - cpu, left.1 - memory);
            cards.iter().for_each(|card| left.2[card.as_u64().unwrap() as usize] -= each);
            assert!(left.2.iter().all(|&card| card >= 0), "{outcome}");
        }
    }
}
