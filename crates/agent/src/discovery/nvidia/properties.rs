use accelbus_protocol::amount::Mebibytes;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
};

use super::{
    checks::{self, found},
    links,
};

/// As the driver names and measures it, and then its model and advertised size.
const CARDS: &[(&str, u64, &str, u32)] = &[
    ("Tesla T4", 15360, "T4", 16),
    ("NVIDIA A100-SXM4-80GB", 81920, "A100", 80),
    ("NVIDIA GeForce RTX 4090", 24564, "RTX4090", 24),
];

proptest! {
    #[test]
    fn every_output_gives_the_same_cards_in_pci_order(
        cards in btree_map((0..0x20000_u32, 0..256_u32), select(CARDS), 1..5),
        first: prop::sample::Index,
        line_end in "\r?\n",
    ) {
        let (mut xml, mut table, mut list, mut meant) = (vec![], vec![], vec![], vec![]);
        for (index, ((domain, bus), (name, mib, model, gb))) in (0..).zip(cards) {
            let (id, uuid) = (format!("{domain:08X}:{bus:02X}:00.0"), format!("GPU-{bus}-{domain}"));
            xml.push(format!(
                "<gpu id=\"{id}\"><uuid>{uuid}</uuid><product_name>{name}</product_name>\
                 <fb_memory_usage><total>{mib} MiB</total></fb_memory_usage></gpu>"
            ));
            table.push(format!("{id}, {name}, {uuid}, {mib} MiB"));
            list.push(format!("GPU {index}: {name} (UUID: {uuid})"));
            let address = format!("{domain:04x}:{bus:02x}:00.0");
            meant.push((Some(index), Some(uuid), Some(address), model.to_owned(), Some(Mebibytes(mib)), Some(gb)));
        }
        xml.rotate_left(first.index(meant.len()));
        table.reverse();
        let xml = format!("<nvidia_smi_log>{}</nvidia_smi_log>", xml.join(&line_end));
        let table = format!("pci.bus_id, name, uuid, memory.total [MiB]{line_end}{}", table.join(&line_end));
        let list = list.join(&line_end);
        let [xml, table, list] = [&xml, &table, &list].map(|text| text.as_bytes());

        for outputs in [&[xml][..], &[table], &[list, xml], &[table, list, xml]] {
            let read = found(outputs).unwrap().devices.into_iter().map(|it| {
                (it.index, it.device_uuid, it.pci_address, it.product_id, it.memory_mib, it.gpu_memory_gb)
            });
            prop_assert_eq!(&Vec::from_iter(read), &meant);
        }
        // Half an answer must not read as a host with fewer cards.
        prop_assert!(found(&[&xml[..first.index(xml.len())]]).is_err());
    }

    #[test]
    fn cards_are_in_the_groups_that_their_links_make(boards in vec(0..4_u8, 1..9)) {
        let row = |(index, own): (usize, &u8)| {
            let cell = |(other, board): (usize, &u8)| match other == index {
                true => " X ",
                false if board == own => "NV4",
                false => "SYS",
            };
            format!("GPU{index}\t{}\t0-7\n", Vec::from_iter(boards.iter().enumerate().map(cell)).join("\t"))
        };
        let on = |board| Vec::from_iter((0..).zip(&boards).filter(|it| *it.1 == board).map(|it| it.0));
        let mut meant: Vec<Vec<u32>> = (0..4).map(on).filter(|group| group.len() > 1).collect();
        meant.sort();

        prop_assert_eq!(links::groups(&String::from_iter(boards.iter().enumerate().map(row))), meant);
    }

    #[test]
    fn any_list_passes_its_check(
        lines in vec(
            "(GPU [0-2]: (Tesla T4|)|  MIG (1g\\.5gb|2c\\.0g|) Device [0-2]:) \\(UUID: (GPU|MIG)-[a-d]\\)\u{c}?",
            1..5,
        ),
    ) {
        checks::discovery(lines.join("\n").as_bytes());
    }
}
