//! The fence, tried by opening stand-in devices. With no driver behind it, an allowed device gives ENXIO.

use std::fs;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use serde_json::json;

use super::Driver;
use crate::lab::{Image, Lab, Process, Ran, UNTIL_GO, assert_root, engine, until};

/// Prints the names of the files in the folder `dev` that are not closed to it.
const TRY_ALL: &str = r#"cd dev || exit
for file in *; do
    case $( { true <"$file"; } 2>&1) in *"not permitted"*) ;; *) printf '%s ' "$file" ;; esac
done
echo "/ $CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES / $ACCELBUS_GPU_INDICES""#;

/// Leaves the agent only one version of cgroups for devices, where the machine has both.
const HIDE_VERSION_1: &str =
    "if [ -d /sys/fs/cgroup/devices ]; then umount /sys/fs/cgroup/devices; fi";

/// Three cards whose minor numbers are not their indices. Each has a file in `dev`, named after its index.
fn three_cards() -> Lab {
    assert_root();
    let lab = Lab::new();
    let cards = [2, 0, 1].into_iter().enumerate().map(|(index, minor)| {
        device(&lab, &format!("card{index}"), 195, minor);
        card(index, minor, "")
    });
    lab.write(
        "cards.xml",
        format!("<nvidia_smi_log>{}</nvidia_smi_log>", String::from_iter(cards)),
    );
    device(&lab, "control", 195, 255);
    lab
}

fn card(index: usize, minor: u32, rest: &str) -> String {
    format!(
        "<gpu id=\"0000:0{index}:00.0\"><product_name>NVIDIA A100-SXM4-40GB</product_name>\
         <uuid>GPU-{index}</uuid><minor_number>{minor}</minor_number>{rest}</gpu>"
    )
}

fn device(lab: &Lab, name: &str, major: u32, minor: u32) {
    lab.write("try.sh", TRY_ALL);
    fs::create_dir_all(lab.path("dev")).unwrap();
    let (path, mode) = (lab.path("dev").join(name), Mode::from_raw_mode(0o666));
    mknodat(CWD, path, FileType::CharacterDevice, mode, makedev(major, minor)).unwrap();
}

/// `up`, after these shell commands have changed its mounts.
async fn up_after(lab: &Lab, prelude: &str, flags: &str) -> Process {
    lab.launch(lab.elsewhere(prelude, &format!("up --name gpu-1 --run-as self {flags}"))).await
}

async fn jobs_open_only_their_own_cards(prelude: &str) {
    let lab = three_cards();
    let up = up_after(&lab, prelude, "--gpus-from cards.xml").await;
    assert_eq!(lab.json("hosts").await[0]["abilities"]["fences_cards"], true);

    // One keeper runs these in turn, so each fence replaces the last.
    for (flags, expected) in [
        ("--gpu 1 --label fenced", "card0 control / 0 / 0\n"),
        ("", "control /  / \n"),
        ("--gpu 3", "card0 card1 card2 control / 0,1,2 / 0,1,2\n"),
        ("--gpu 2 --memory 100M", "card0 card1 control / 0,1 / 0,1\n"),
    ] {
        assert_eq!(lab.ok(&format!("run {flags} -- sh try.sh")).await, expected, "{flags}");
    }

    // A grandchild that has left its session tries once the agent is gone.
    lab.write("late.sh", format!("touch begun; {UNTIL_GO}; sh try.sh > late; touch done"));
    let script = "setsid sh -c 'sh late.sh &'; until [ -e done ]; do sleep 0.02; done";
    lab.ok("hold --gpu 1 --time-limit 1h").await;
    lab.admin().await.submit(json!({"command": ["sh", "-c", script], "cwd": lab.path(""), "resources": {"gpu": "1"}})).await;
    lab.sees("begun").await;
    assert_eq!(lab.ok("exec last -- sh try.sh").await, "card1 control / 0 / 1\n");
    up.kill().await;
    lab.write("go", "");
    lab.sees("done").await;
    assert_eq!(lab.lines("late"), ["card1 control / 0 / 1"]);
}

/// On a machine that has no version 1, this is the same as the next test.
#[tokio::test]
async fn jobs_and_their_grandchildren_open_only_their_own_cards_as_root() {
    jobs_open_only_their_own_cards("").await;
}

#[tokio::test]
async fn jobs_and_their_grandchildren_open_only_their_own_cards_on_version_2_as_root() {
    jobs_open_only_their_own_cards(HIDE_VERSION_1).await;
}

#[tokio::test]
async fn jobs_in_containers_open_only_their_own_cards_as_root() {
    let image_lab = Lab::new();
    let image = Image::import(&image_lab).await;
    for prelude in ["", HIDE_VERSION_1] {
        let lab = three_cards();
        let folder = lab.path("");
        let flags = format!("--container-engine {} --allow-mount {}", engine(), folder.display());
        up_after(&lab, prelude, &format!("--gpus-from cards.xml {flags}")).await;
        lab.ok("hold --gpu 1 --time-limit 1h").await;

        let job = format!("--gpu 1 --image {} --mount {}:/work", image.0, folder.display());
        let opened = lab.ok(&format!("run {job} --cwd /work -- sh try.sh")).await;

        assert_eq!(opened, "card1 / 0 / 1\n");
    }
}

#[tokio::test]
async fn a_mig_instance_opens_its_parent_and_its_own_capabilities_as_root() {
    let lab = three_cards();
    let instance = |index, id| {
        format!(
            "<mig_device><index>{index}</index><gpu_instance_id>{id}</gpu_instance_id>\
             <compute_instance_id>0</compute_instance_id></mig_device>"
        )
    };
    let instances = instance(0, 1) + &instance(1, 2);
    let mig = format!(
        "<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>{instances}</mig_devices>"
    );
    lab.write(
        "cards.xml",
        format!("<nvidia_smi_log>{}{}</nvidia_smi_log>", card(0, 2, &mig), card(1, 0, "")),
    );
    let capabilities =
        [("gi1", 12), ("gi1/ci0", 13), ("gi2", 21), ("gi2/ci0", 22)].map(|(name, minor)| {
            device(&lab, &name.replace('/', ""), 508, minor);
            format!("gpu2/{name}/access {minor}\n")
        });
    lab.write("driver/nvidia-caps/mig-minors", capabilities.concat());
    lab.write("devices", "Character devices:\n195 nvidia\n508 nvidia-caps\n\nBlock devices:\n");
    up_after(
        &lab,
        "mount --bind driver /proc/driver; mount --bind devices /proc/devices",
        "--gpus-from cards.xml",
    )
    .await;
    let cards = lab.json("gpus").await;
    let on = async |place: usize| {
        let card = cards[place]["uuid"].as_str().unwrap();
        lab.ok(&format!("run --gpu 1 --label card_uuid={card} -- sh try.sh")).await
    };

    assert_eq!(on(1).await, "card0 control gi2 gi2ci0 / MIG-GPU-0/2/0 / 0\n");
    assert_eq!(on(2).await, "card1 control / 0 / 1\n");
}

#[tokio::test]
async fn a_job_on_an_amd_card_opens_only_its_own_render_node_as_root() {
    assert_root();
    let lab = Lab::new();
    for index in 0..2 {
        let (minor, place) = (200 + index, 256 * (index + 1));
        device(&lab, &format!("card{index}"), 226, minor);
        let properties = format!(
            "simd_count 416\nvendor_id 4098\ndevice_id 29711\ngfx_target_version 90010\n\
             location_id {place}\nunique_id {place}\ndrm_render_minor {minor}\n"
        );
        lab.write(&format!("sys/class/kfd/kfd/topology/nodes/{index}/properties"), properties);
    }
    lab.write("none.xml", "<nvidia_smi_log/>");
    lab.up("--sysfs sys --gpus-from none.xml").await;
    lab.ok("hold --gpu 1 --time-limit 1h").await;

    assert_eq!(lab.ok("run --gpu 1 -- sh try.sh").await, "card1 / 0 / 1\n");
    assert_eq!(lab.ok("run --gpu 1 -- printenv HIP_VISIBLE_DEVICES").await, "0\n");
}

#[tokio::test]
async fn an_agent_whose_driver_has_never_answered_still_fences_as_root() {
    let lab = three_cards();
    let driver = Driver::with_cards(&lab, 3).await;
    lab.write("bin/failure", "Driver/library version mismatch");
    driver.up("").await;

    assert_eq!(lab.ok("run -- sh try.sh").await, "control /  / \n");
}

#[tokio::test]
async fn a_job_does_not_start_where_its_fence_cannot_be_set_up_as_root() {
    let lab = three_cards();
    let up = up_after(&lab, "", "--gpus-from cards.xml").await;
    let mut spoil = lab.program("nsenter");
    spoil.args(["--mount", "--target", &up.pid.to_string(), "sh", "-ec"]);
    spoil.arg("for tree in $(findmnt -rno TARGET -t cgroup,cgroup2); do mount -o remount,bind,ro $tree; done");
    Ran::of(spoil).await.succeeded();

    let id = lab.submit("--gpu 1 -- touch ran").await;

    until("the job is refused", async || {
        lab.ok(&format!("show {id}")).await.contains("cannot fence the job's cards")
    })
    .await;
    assert!(!lab.path("ran").exists());
}

#[tokio::test]
async fn where_there_is_no_fence_that_is_said_and_a_script_that_picks_its_card_is_warned() {
    let lab = Lab::new();
    lab.write(
        "cards.xml",
        format!("<nvidia_smi_log>{}{}</nvidia_smi_log>", card(0, 1, ""), card(1, 0, "")),
    );
    lab.up("--gpus-from cards.xml --no-cgroups").await;
    lab.ok("hold --gpu 1 --time-limit 1h").await;
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --gpus 1\nexport CUDA_VISIBLE_DEVICES=0\n");

    assert!(lab.ok("hosts").await.contains("no fence"));
    assert!(lab.cli("doctor").await.stdout.contains("a job can open other jobs' cards"));
    let picky = lab.submit("--gpu 1 --label fenced -- true").await;
    lab.admin().await.waits_because(picky, "never_fits").await;
    let warning = "the job sets CUDA_VISIBLE_DEVICES itself, and gpu-1 has no fence";
    assert!(lab.cli("submit job.sh").await.stderr.contains(warning));
    let reader = lab.cli("run --gpu 1 -- sh -c 'echo $CUDA_VISIBLE_DEVICES'").await;
    assert!(!reader.stderr.contains("warning"));
    assert_eq!(reader.succeeded(), "1\n");
}
