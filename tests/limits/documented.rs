//! The tables in the docs give the limits that the code has.

use accelbus_protocol::{api::mapper::catalog::CATALOG_BYTES, limits::*};

use crate::lab::in_repository;

fn size(bytes: usize) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"), (0, "bytes")];
    let (shift, unit) =
        units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift).unwrap();
    format!("{} {unit}", bytes >> shift)
}

fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

#[test]
fn the_documented_limits_are_the_products() {
    let page = std::fs::read_to_string(in_repository("docs/reference/limits.md")).unwrap();
    let rows = page.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    let rows = rows.map(|(what, rest)| (what, rest.split(" |").next().unwrap().to_owned()));
    let rows: Vec<_> = rows.filter(|(_, limit)| limit != "At most").collect();

    let expected = [
        // The server's own, which `sizes` tries.
        ("A message", size(1 << 20)),
        ("`command`", size(COMMAND_BYTES)),
        ("`env`", size(ENVIRONMENT_BYTES)),
        ("`script`", size(SCRIPT_BYTES)),
        ("`resources`, `mounts`, `keep_env`", size(RESOURCES_BYTES)),
        ("`cwd`, `stdout_file`, `stderr_file`, `request_id`, `completion_key`", size(TEXT_BYTES)),
        ("The `name` of a job or a property", size(NAME_BYTES)),
        ("`tags`", format!("{TAGS}, with names and values of {}", size(NAME_BYTES))),
        (
            "Submits in one user's [queue](../pipelines.md#submit-durably)",
            format!("{}, or {}", count(QUEUED_SUBMITS), size(QUEUED_BYTES)),
        ),
        ("Subscriptions of one project", count(SUBSCRIPTIONS_PER_PROJECT)),
        ("Jobs in an `array`", count(JOBS_PER_ARRAY as usize)),
        ("The text of an array's indices", size(INDICES_BYTES)),
        ("`code_files`", format!("{}, of {}", count(CODE_FILES), size(CODE_FILES_BYTES))),
        (
            "Ids in `after`, `after_any`, `after_failure` and `after_start` together",
            count(DEPENDENCIES),
        ),
        (
            "`nodes`, and the accelerators of all of them",
            format!("{NODES_PER_JOB}, and {}", count(CARDS_PER_JOB)),
        ),
        ("`retries`", count(RETRIES as usize)),
        ("`continue`", count(CONTINUATIONS as usize)),
        ("Ids in one `wait_many`", count(IDS_PER_WAIT)),
        ("A property's value", size(PROPERTY_BYTES)),
        ("Levels of nesting in a property's value", count(PROPERTY_DEPTH)),
        ("Properties of one job", count(PROPERTIES_PER_JOB)),
        ("The names and values of one job's properties", size(ALL_PROPERTIES_BYTES)),
        ("An uploaded folder", size(UPLOAD_BYTES as usize)),
        ("An upload that is sent as a gzipped tar", size(ARCHIVE_BYTES as usize)),
        ("One part of that tar", size(LOG_CHUNK_BYTES)),
        ("The unpacked size of that tar", size(UNPACKED_BYTES as usize)),
        ("Files, folders and links in an upload, or in a job's results", count(FILES_PER_SET)),
        ("A job's results", size(SET_BYTES as usize)),
        ("Uploads and downloads that one user has under way", count(TRANSFERS_PER_USER)),
        ("`ports`", count(PORTS_PER_JOB)),
        ("[Sessions](messages.md#sessions) of one user on one host", count(SESSIONS_PER_USER)),
        ("Sessions of all users on one host", count(SESSIONS_PER_HOST)),
        (
            "Commands and connections that one session carries at a time",
            count(CHANNELS_PER_SESSION),
        ),
        ("A price catalog", size(CATALOG_BYTES)),
        ("Rows in one import of accelerators", count(ROWS_PER_IMPORT)),
        ("Discovered accelerators in one host", count(ACCELERATORS_PER_HOST)),
        ("Jobs on one host at a time", count(JOBS_PER_HOST as usize)),
        ("Unfinished jobs of one user", count(UNFINISHED_JOBS_PER_USER)),
        (
            "Unfinished jobs of one user, once all users together have 900,000",
            count(FEW_UNFINISHED_JOBS),
        ),
        ("Unfinished jobs of all users", count(UNFINISHED_JOBS)),
        ("The size of one user's unfinished jobs", size(UNFINISHED_BYTES_PER_USER)),
        (
            "Open requests of one user for one operation, such as waits",
            count(OPEN_REQUESTS_PER_USER),
        ),
        ("Open requests of one user for an `events` operation", count(OPEN_FEED_READS_PER_USER)),
        ("Open requests of all users for one operation", count(OPEN_REQUESTS)),
        (
            "Open requests of one user for one operation, once all users are at their limit",
            count(FEW_OPEN_REQUESTS),
        ),
        ("The size of one user's open requests to one service", size(OPEN_BYTES_PER_USER)),
        ("The size of all users' open requests to one service", size(OPEN_BYTES)),
        (
            "How late a wait may be answered when its user has many waits open",
            format!("{} s past its `timeout_ms`", LATEST_FIRST_READ.as_secs()),
        ),
        ("Connections to the dashboard", count(DASHBOARD_CONNECTIONS)),
        ("Connections to the metrics' port", count(METRICS_CONNECTIONS)),
        ("The head of a request", size(HTTP_HEAD_BYTES)),
        ("The time until a whole head has come", format!("{} s", HTTP_HEAD_TIME.as_secs())),
    ];
    assert_eq!(rows, expected);

    let prose = page.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in [
        format!("of up to {} does not count", size(SMALL_REQUEST_BYTES)),
        format!("counts {WAIT_MANY_WEIGHT} times"),
        format!("works on {REQUESTS_AT_ONCE} of"),
        format!("or on {} for", count(WRITES_AT_ONCE)),
    ] {
        assert!(prose.contains(&phrase), "the docs do not say {phrase:?}");
    }
}
