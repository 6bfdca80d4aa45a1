//! What a job's command says about how it runs on several hosts.

use std::path::Path;

use accelbus_protocol::Error;

/// Whether the command is to run on node 0 only, though the job did not ask for that.
pub fn implies_head_only(command: &[String], has_terminal: bool) -> bool {
    // MPI starts the work on all nodes itself. Each node would otherwise do all of it once more.
    let is_mpi =
        matches!(program(command), "mpirun" | "mpiexec" | "orterun" | "prterun" | "oshrun");
    // A shell without a script would end at once on the nodes that have no terminal.
    let is_interactive =
        is_shell(&command[0]) && command[1..].iter().all(|word| word.starts_with('-'));
    is_mpi || (has_terminal && is_interactive)
}

/// Refuses a launcher that would train a separate copy on each of several nodes, or wait for ever.
pub fn check(command: &[String], is_head_only: bool) -> Result<(), Error> {
    let words = words(command);
    let has_flag = |flag: &str| {
        words.iter().any(|it| it.replace('-', "_").starts_with(&flag.replace('-', "_")))
    };
    let has_one_node =
        words.contains(&"--nnodes=1") || words.windows(2).any(|it| it == ["--nnodes", "1"]);
    let is_for_one_host = has_flag("--standalone") || has_one_node;
    let problem = match (program(command), is_head_only) {
        ("torchrun", false) if is_for_one_host => {
            "tells torchrun to use one host, so each node would train alone. Leave out --standalone and --nnodes"
        }
        ("torchrun", true) if !is_for_one_host => {
            "is torchrun, which must run on every node and would wait for the others. Leave out --head-only"
        }
        ("accelerate", false) if !has_flag("--machine_rank") => {
            "is `accelerate launch` without --machine_rank, so each node would train alone. Its script also runs under a bare `torchrun`"
        }
        ("deepspeed", false) if !has_flag("--node_rank") => {
            "is `deepspeed` without --node_rank, so each node would train alone. Its script also runs under a bare `torchrun`"
        }
        _ => return Ok(()),
    };
    Err(Error::field("command", problem))
}

fn name_of(program: &str) -> &str {
    Path::new(program).file_stem().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_shell(program: &str) -> bool {
    matches!(name_of(program), "sh" | "bash" | "dash" | "zsh" | "fish" | "ksh" | "csh" | "tcsh")
}

/// The command's words or, for `sh -c TEXT`, those of its text. A job file's `command` has that form.
fn words(command: &[String]) -> Vec<&str> {
    match command {
        [shell, flags, text, ..]
            if is_shell(shell) && flags.starts_with('-') && flags.ends_with('c') =>
        {
            text.split_whitespace().collect()
        }
        _ => command.iter().map(String::as_str).collect(),
    }
}

fn program(command: &[String]) -> &str {
    words(command).first().map_or("", |first| name_of(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Vec<String> {
        line.split('|').map(Into::into).collect()
    }

    #[test]
    fn mpi_and_an_interactive_shell_run_on_node_0_only() {
        for (line, has_terminal, expected) in [
            ("/opt/bin/mpiexec.hydra|./solve", false, true),
            ("/bin/sh|-c|mpirun ./solve", false, true),
            ("sh|-c|echo mpirun", false, false),
            ("bash|-l", true, true),
            ("bash", false, false),
            ("bash|train.sh", true, false),
            ("torchrun|train.py", true, false),
        ] {
            assert_eq!(implies_head_only(&command(line), has_terminal), expected, "{line}");
        }
    }

    #[test]
    fn a_launcher_that_would_not_join_the_nodes_is_refused() {
        for (line, is_head_only, is_refused) in [
            ("torchrun|train.py", false, false),
            ("torchrun|--nnodes=16|train.py", false, false),
            ("torchrun|--standalone|train.py", false, true),
            ("sh|-ec|torchrun --nnodes 1 train.py", false, true),
            ("torchrun|train.py", true, true),
            ("torchrun|--standalone|train.py", true, false),
            ("accelerate|launch|train.py", false, true),
            ("sh|-c|accelerate launch --machine-rank=$NODE_RANK train.py", false, false),
            ("deepspeed|train.py", false, true),
            ("python|train.py|--standalone", false, false),
        ] {
            assert_eq!(check(&command(line), is_head_only).is_err(), is_refused, "{line}");
        }
    }
}
