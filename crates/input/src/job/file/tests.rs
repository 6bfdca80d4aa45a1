use super::*;
use crate::{
    job::{Cores, Memory},
    typed,
};

fn read_text(text: &str) -> Result<Spec, String> {
    read_source(&Source { path: "/lab/job.yaml".into(), text: text.into() })
}

#[test]
fn what_yaml_takes_for_a_number_or_a_boolean_stays_as_typed() {
    for typed in ["1.10", "007", "yes", "No", "1e-4", "0x1F", "1_000", "12e45678", ".inf", "+1"] {
        let text = format!("name: é\nenv: {{A: &a {typed}, B: *a}}\ncommand:\n- {typed} # é\n- ~");
        let spec = read_text(&text).unwrap();
        assert_eq!(spec.command, [typed, "~"]);
        assert_eq!(spec.env.into_values().collect::<Vec<_>>(), [typed, typed]);
    }
}

#[test]
fn a_command_that_is_a_text_is_run_by_the_shell() {
    let spec = read_text("command: |\n  make\n  ./train | tee log\n").unwrap();
    assert_eq!(spec.command, ["sh", "-c", "make\n./train | tee log"]);
}

#[test]
fn every_spelling_of_a_job_gives_the_same_one() {
    let clean = "gpu: 2\ncpus: 4\nmemory: 16G\nhost: [a, b]\nlabel: {room: b12}\ntime_limit: 1m\n\
                 env: {A: '1'}\nupload: true";
    let spec = read_text(clean).unwrap();
    assert_eq!(spec.cpus, Some(Cores::InAll(4.0)));
    assert_eq!(spec.memory, Some(Memory::InAll(typed::size("16G").unwrap())));
    for other in [
        "---\nGPUs: '2'\nCPU: 4.0\nMem: 16 GiB\nhosts: a, b\nlabels: room=b12\nTime-Limit: 60s\n\
         env: [A=1]\nupload: Yes\nimage:\n...\n",
        r#"{"$schema": "job.schema.json", "timeLimit": "1m", "env": [{"A": 1}], "upload": true,
            "resources": {"gpu": 2, "cpu": 4, "memory": "16G", "hosts": ["a", "b"],
            "labels": ["room=b12"]}}"#,
        "resources: {gpu_count: 2, cpu: 4, memory_gb: 16, hosts: [a, b], labels: {room: b12}}\n\
         time_limit_ms: 60000\nenv:\n  <<: {A: 1}\nupload: on",
    ] {
        assert_eq!(read_text(other).as_ref(), Ok(&spec), "{other}");
    }
}

#[test]
fn a_comma_joins_labels_only_where_it_would_in_the_flag() {
    let labels = |text| serde_json::json!(read_text(text).unwrap().resources().labels).to_string();
    assert_eq!(labels("label: a=1, b=2"), r#"{"a":"1","b":"2"}"#);
    assert_eq!(labels("label: {a: '1,b'}"), r#"{"a":"1,b"}"#);
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (text, cause) in [
        ("", "line 1: a job file is made of"),
        ("#SBATCH -G 1\ncommand: ls", "line 1: #SBATCH is read only in a script"),
        ("- gpu: 1", "line 1: a job file is made of"),
        ("gpu: 1\ncomand: ls", "line 2: unknown key `comand`; the nearest is `command`"),
        ("resources:\n  memroy: 1G", "line 2: unknown key `memroy`; the nearest is `memory`"),
        ("workdir: x", "line 1: unknown key `workdir`; the nearest is `cwd`"),
        ("gpu: 1\n\ngpu: 2", "line 3: duplicate mapping key `gpu`"),
        ("env:\n  A: 1\n  A: 2", "line 3: duplicate mapping key `A`"),
        ("grace: 1s\ngrace-ms: 5", "line 2: `grace-ms` repeats `grace` of line 1"),
        ("gpu: 1\nresources:\n  gpus: 2", "line 3: `gpus` repeats `gpu` of line 1"),
        ("gpu: 1\n---\ngpu: 2", "a second document starts"),
        ("\nmemory: 16", "line 2: `memory`: write a size with its unit"),
        ("time_limit: 30:00", "line 1: `time_limit`: write a duration with its units"),
        ("priority: 256", "line 1: `priority`: write a whole number from 0 to 255"),
        ("gpu: -1", "cannot be negative"),
        ("gpu: [A100]", "line 1: `gpu`: it takes one value here, not a list"),
        ("upload: data/", "line 1: `upload`: write true or false, not `data/`"),
        ("host:\n- a\n- b c", "line 3: `host`: `b c` is no host name"),
        ("command:\n- echo\n- a: b", "line 3: `command`: it takes a text here, not a mapping"),
        ("command:\n- echo\n-\n- b", "`command`: an item is empty"),
        ("env:\n  A: 1\n  NOT_SET_HERE:", "line 3: `env`: NOT_SET_HERE: environment variable not"),
        ("env:\n  A=1\n  B=2", "line 2: `env`: write each on a line of its own"),
        ("env_file: none.env", "line 1: `env_file`: cannot read /lab/none.env"),
        ("gpu: 1\nname: 'a", "line 2: "),
        ("name:\u{a0}a\ngpu: 1", "line 1 has a no-break space"),
        ("// a job\n{\n\"gpu\": 1}", "line 1: a comment starts with `#`"),
    ] {
        let message = read_text(text).unwrap_err();
        assert!(message.starts_with("/lab/job.yaml, ") && message.contains(cause), "{message}");
    }
}

#[test]
fn aliases_that_multiply_and_endless_nesting_are_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let bomb = "a0: &a0 [x]\n".to_owned() + &(1..12).map(level).collect::<String>();
    let wide = format!("a: &a {}\ncommand: [{}]", "x".repeat(100_000), ["*a"; 90].join(","));
    for text in [bomb, wide, "- ".repeat(100_000)] {
        let message = read_text(&text).unwrap_err();
        assert!(message.contains("too large or too complex"), "{message}");
    }
}
