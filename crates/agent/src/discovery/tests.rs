//! Each probe on small files in the real formats.

use std::fs;

use tempfile::TempDir;

use super::*;

fn gpu(address: &str, uuid: &str, total: &str, rest: &str) -> String {
    format!(
        "<gpu id=\"{address}\"><product_name>Tesla T4</product_name><uuid>{uuid}</uuid>\
         <fb_memory_usage><total>{total}</total></fb_memory_usage>{rest}</gpu>"
    )
}

fn document() -> String {
    let instance = |index, gpu_instance, compute_instance| {
        format!(
            "<mig_device><index>{index}</index><gpu_instance_id>{gpu_instance}</gpu_instance_id>\
             <compute_instance_id>{compute_instance}</compute_instance_id>\
             <fb_memory_usage><total>6000 MiB</total></fb_memory_usage></mig_device>"
        )
    };
    let mig = format!(
        "<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>{}</mig_devices>",
        [instance(0, 1, 0), instance(1, 1, 1), instance(2, 5, 0)].concat()
    );
    let gpus = [
        gpu("00000001:01:00.0", "GPU-dddd", "15360 MiB", "<mig_devices>None</mig_devices>"),
        gpu("00000000:AF:00.0", "GPU-cccc", "[N/A]", "").replace("Tesla T4", "NVIDIA GB10"),
        gpu("00000000:3b:00.0", "GPU-bbbb", "15360 MiB", &mig),
        gpu("00000000:1A:00.0", "N/A", "15360 MiB", "<processes>N/A</processes>"),
    ];
    let gpus = gpus.join("\r\n");
    format!(
        "\u{feff}WARNING: infoROM is corrupted\r\n<nvidia_smi_log>{gpus}</nvidia_smi_log>\r\n$ "
    )
}

const LIST: &str = "GPU 1: Tesla T4 (UUID: GPU-bbbb)
  MIG 1c.3g.6gb   Device  0: (UUID: MIG-x)
  MIG 2c.3g.6gb   Device  1: (UUID: MIG-y)
  MIG 1g.6gb+me   Device  2: (UUID: MIG-z)\n";

fn describe(device: &Device) -> String {
    let (index, gb) = (device.index.map_or(-1, i64::from), device.gpu_memory_gb.unwrap_or(0));
    format!("{index} {} {} {gb}", device.device_uuid.as_ref().unwrap(), device.label())
}

async fn read(texts: &[&str], visible: Option<&[&str]>) -> Result<Vec<String>, String> {
    let folder = TempDir::new().unwrap();
    let paths: Vec<_> = (0..texts.len()).map(|at| folder.path().join(at.to_string())).collect();
    paths.iter().zip(texts).for_each(|(path, text)| fs::write(path, text).unwrap());
    let visible = visible.map(|entries| entries.iter().map(ToString::to_string).collect());
    Ok(nvidia::read_files(&paths, &Visible(visible)).await?.devices.iter().map(describe).collect())
}

#[tokio::test]
async fn cards_are_numbered_in_pci_order_and_mig_instances_stand_for_their_parent() {
    let expected = [
        "0 PCI-0000:1a:00.0 T4 16",
        "1 MIG-GPU-bbbb/1/0 T4 MIG 6gb 3",
        "1 MIG-GPU-bbbb/1/1 T4 MIG 6gb 3",
        "1 MIG-GPU-bbbb/5/0 T4 MIG 6gb 6",
        "2 GPU-cccc GB10 0",
        "3 GPU-dddd T4 16",
    ];
    assert_eq!(read(&[&document()], None).await.unwrap(), expected);
}

#[tokio::test]
async fn the_list_gives_instances_their_uuids_and_their_share_of_shared_memory() {
    let expected =
        ["1 MIG-x T4 MIG 1c.3g.6gb 2", "1 MIG-y T4 MIG 2c.3g.6gb 4", "1 MIG-z T4 MIG 1g.6gb+me 6"];
    assert_eq!(read(&[&document(), LIST], None).await.unwrap()[1..4], expected);
    assert_eq!(read(&[LIST], None).await.unwrap(), expected);
}

#[tokio::test]
async fn a_table_is_read_by_its_columns_names() {
    let table = "index, uuid, name, memory.total [MiB]\n2, GPU-a, NVIDIA L40S, 46068 MiB\n";
    assert_eq!(read(&[table], None).await.unwrap(), ["2 GPU-a L40S 48"]);
}

#[tokio::test]
async fn an_agent_offers_only_the_cards_that_it_may_see_under_their_true_indices() {
    let offered = read(&[&document(), LIST], Some(&["3", "GPU-cc", "MIG-z"])).await.unwrap();
    assert_eq!(offered, ["1 MIG-z T4 MIG 1g.6gb+me 6", "2 GPU-cccc GB10 0", "3 GPU-dddd T4 16"]);
    assert_eq!(read(&[&document()], Some(&[""])).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn what_is_not_a_whole_report_is_an_error_and_not_an_empty_machine() {
    let whole = document();
    let half = &whole[..whole.find("<gpu id=\"00000000:3b").unwrap()];
    let misspelt = whole.replace("15360 MiB", "15,360 MiB");
    for text in ["", "No devices were found", "<html></html>", half, &misspelt, &LIST[..60]] {
        assert!(read(&[text], None).await.is_err(), "{text}");
    }
}

#[tokio::test]
async fn a_lost_card_does_not_shift_which_cards_an_agent_offers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut discovery = Discovery::from_files(vec![file.path().into()]);
    discovery.visible_nvidia = Visible(Some(vec!["0".into(), "1".into()]));
    for (slots, offered) in [(0..3, 2), (1..3, 1)] {
        let gpus: String =
            slots.map(|n| gpu(&format!("0000:0{n}:00.0"), &format!("GPU-{n}"), "", "")).collect();
        fs::write(file.path(), format!("<nvidia_smi_log>{gpus}</nvidia_smi_log>")).unwrap();
        let found = discovery.search().await;
        assert_eq!((found.devices.len(), found.usable("GPU-2")), (offered, None));
    }
}

struct Sysfs(TempDir);

impl Sysfs {
    fn write(&self, path: &str, content: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Each is `address class vendor device`, and then any other files that it has.
    fn with_functions(functions: &[&str]) -> Self {
        let sysfs = Self(TempDir::new().unwrap());
        for function in functions {
            let words: Vec<_> = function.split(' ').collect();
            let names = ["class", "vendor", "device"].into_iter().chain(words[4..].iter().copied());
            for (name, value) in names.zip(&words[1..]) {
                sysfs.write(
                    &format!("bus/pci/devices/0000:{}/{name}", words[0]),
                    &format!("0x{value}\n"),
                );
            }
        }
        sysfs
    }

    fn add_node(&self, number: u32, properties: &str, gb: u64) {
        let node = format!("class/kfd/kfd/topology/nodes/{number}");
        self.write(&format!("{node}/properties"), &properties.replace(", ", "\n"));
        self.write(
            &format!("{node}/mem_banks/0/properties"),
            &format!("size_in_bytes {}\n", gb << 30),
        );
    }

    async fn search(&self) -> Vec<Sighting> {
        Discovery::from_files(Vec::new()).with_sysfs(self.0.path().into()).search().await.devices
    }
}

#[tokio::test]
async fn the_bus_gives_one_record_for_each_card_and_none_for_what_only_looks_like_one() {
    let sysfs = Sysfs::with_functions(&[
        "00:02.0 030000 8086 4680 driver",
        "02:00.0 030000 1a03 2000",
        "03:00.0 030000 102b 0536",
        "17:00.0 030000 10de 2684",
        "17:00.1 040300 10de 22ba",
        "18:00.0 068000 10de 1af1",
        "3b:00.0 120000 10ee 5004",
        "3b:00.1 120000 10ee 5005",
        "3d:00.0 0b4000 8086 37c8",
        "3d:01.0 0b4000 8086 37c9",
        "5e:00.0 120000 1da3 1020",
        "5e:01.0 120000 1da3 1020 physfn",
        "af:00.0 038000 8086 56c0 driver",
    ]);
    let brief = |Sighting { device, status, .. }: Sighting| {
        format!(
            "{} {} {} {status:?}",
            device.pci_address.unwrap(),
            device.vendor_id,
            device.device_type
        )
    };
    let found = sysfs.search().await;
    assert_eq!(describe(&found[0].device), "-1 PCI-0000:17:00.0 RTX4090 0");
    let expected = [
        "0000:17:00.0 NVIDIA GPU NoDriver",
        "0000:3b:00.0 XILINX FPGA Available",
        "0000:3d:00.0 INTEL QAT Available",
        "0000:5e:00.0 HABANA AICHIP Available",
        "0000:af:00.0 INTEL GPU Available",
    ];
    assert_eq!(found.into_iter().map(brief).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn amd_partitions_are_counted_as_rocm_does_and_their_card_is_not_listed_again() {
    let sysfs = Sysfs::with_functions(&["0a:00.0 120000 1002 74a1", "0b:00.0 030000 1002 164e"]);
    let mi300x = "simd_count 608, device_id 29857, unique_id 255";
    sysfs.add_node(0, "simd_count 0, cpu_cores_count 8", 64);
    sysfs.add_node(
        2,
        "simd_count 4, device_id 5710, location_id 2816, gfx_target_version 100306",
        1,
    );
    sysfs.add_node(9, &format!("{mi300x}, location_id 2560"), 96);
    sysfs.add_node(10, &format!("{mi300x}, location_id 2561"), 96);

    let found: Vec<_> = sysfs.search().await.iter().map(|it| describe(&it.device)).collect();

    let expected = [
        "1 GPU-00000000000000ff/2560 MI300X partition 1/2 96",
        "2 GPU-00000000000000ff/2561 MI300X partition 2/2 96",
    ];
    assert_eq!(found, expected);
}
