//! `accelbus replay`, which needs no broker.

use crate::lab::Lab;

const HOSTS: &str =
    "sn,cpu_milli,memory_mib,gpu,model\nBig 1,8000,1024,2,G2\nsmall,1000,1024,1,T4\n";
const JOBS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos
a,500,0,1,600,T4|A10,LS
b,0,0,2,1000,,LS
c,600,0,1,400,,LS
d,500,0,1,300,,LS
";

fn with(hosts: &str, jobs: &str) -> Lab {
    let lab = Lab::on_sqlite();
    lab.write("hosts.csv", hosts);
    lab.write("jobs.csv", jobs);
    lab
}

const REPLAY: &str = "replay --hosts hosts.csv --jobs jobs.csv";

#[tokio::test]
async fn it_places_a_trace_in_order_and_sums_up_what_is_stranded() {
    let untidy = format!(
        "\u{feff}Our jobs\r\n\r\n{}",
        JOBS.replace(',', "; ").replace('\n', "\r\n").replace("name", "NAME")
    );
    for lab in [with(HOSTS, JOBS), with(HOSTS, &untidy)] {
        assert_eq!(
            lab.ok(&format!("{REPLAY} --json")).await,
            r#"{"job":"a","host":"small","cards":[0]}
{"job":"b","host":"Big 1","cards":[0,1]}
{"job":"c","host":null,"cards":[]}
{"job":"d","host":"small","cards":[0]}
"#
        );
        let summary = lab.ok(REPLAY).await;
        assert!(
            summary.contains("allocated  2.9 cards (96.67%)\nstranded   0.1 cards (3.33%)"),
            "{summary}"
        );
    }
}

#[tokio::test]
async fn a_seed_draws_jobs_until_they_ask_for_every_card_and_always_the_same() {
    let lab =
        with(HOSTS, "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,0,0,1,100\nb,0,0,1,100\n");
    let drawn = async |seed| lab.ok(&format!("{REPLAY} --json --seed {seed}")).await;
    assert_eq!((drawn(1).await.lines().count(), drawn(1).await == drawn(1).await), (30, true));
    assert_ne!(drawn(1).await, drawn(2).await);
}

#[tokio::test]
async fn a_faulty_trace_is_refused_by_file_and_line() {
    for (hosts, jobs, cause) in [
        (
            HOSTS.replace("small", "Big 1"),
            JOBS.into(),
            "hosts.csv: line 3: host `Big 1` is there twice",
        ),
        (
            HOSTS.into(),
            JOBS.replace("2,1000", "2,500"),
            "jobs.csv: line 3: `num_gpu` is 2 and `gpu_milli` is 500",
        ),
        (HOSTS.into(), JOBS.replace("600,0", "-6,0"), "line 4: `cpu_milli` is -6"),
        (HOSTS.into(), JOBS.replace("2,1000", "2,1.000"), "`1.000`, which has two readings"),
        (HOSTS.into(), JOBS.replace("1,300", "0,300"), "`num_gpu` is 0 and `gpu_milli` is 300"),
        (HOSTS.into(), HOSTS.into(), "the header lacks `name`, `num_gpu` and `gpu_milli`"),
    ] {
        with(&hosts, &jobs).cli(REPLAY).await.failed(1, cause);
    }
}
