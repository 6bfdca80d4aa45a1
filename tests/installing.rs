//! The executable, and what a package installs beside it. The packages themselves are `scripts/release-check`'s.

use std::fs;

use crate::lab::{ACCELBUS, Lab, Ran};

/// The kernel loads only a position-independent executable at a random address.
#[tokio::test]
async fn the_executable_is_position_independent() {
    let lab = Lab::new();
    let mut readelf = lab.program("readelf");
    readelf.args(["--file-header", ACCELBUS]);
    let header = Ran::of(readelf).await.succeeded();
    assert!(header.contains("DYN (Position-Independent Executable file)"), "{header}");
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let lab = Lab::new();
    lab.write("completions", lab.ok("completions bash").await);
    for (words, expected) in [("subm", "submit"), ("run --time-l", "--time-limit")] {
        let script = format!(
            "source completions; COMP_WORDS=(accelbus {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _accelbus accelbus ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = lab.program("bash");
        bash.args(["-c", &script]);
        assert_eq!(Ran::of(bash).await.succeeded().trim(), expected);
    }
    lab.cli("completions csh").await.failed(2, "possible values: bash");
}

#[tokio::test]
async fn the_manual_has_a_page_for_each_command_and_nothing_of_the_environment() {
    let lab = Lab::new();
    lab.ok("manual --out man/man1").await;
    let page = |name| fs::read_to_string(lab.path(&format!("man/man1/{name}.1"))).unwrap();
    assert_eq!(page("accelbus"), lab.ok("manual").await);
    assert!(page("accelbus").contains(".SH EXIT STATUS"));
    assert!(page("accelbus-run").contains(r"\-\-time\-limit"));
    assert!(page("accelbus-user-add").contains(r"\-\-project"));
    let up = page("accelbus-up");
    assert!(up.contains("ACCELBUS_PORT") && !up.contains(&lab.port.to_string()), "{up}");
    lab.cli("manual --out man/man1/accelbus.1").await.failed(1, "cannot write into");
}
