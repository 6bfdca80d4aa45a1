use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use super::in_any_case;
use crate::{checks, import};

proptest! {
    #[test]
    fn a_sheet_gives_its_records_and_their_lines_however_it_was_saved(
        records in vec(("[a-cé][a-c,;|\"\t ]{0,4}[a-c]", 1..200_u32), 1..5),
        separator in select(&b",;\t|"[..]),
        (mark, title, unit) in ("\u{feff}?", 0..3_u64, "( ?GB)?"),
        (is_crlf, is_utf16, case) in any::<(bool, bool, u64)>(),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        let header = ["GPU memory GB", "name", "Host"].map(|name| in_any_case(name, case));
        writer.write_record(header).unwrap();
        for (name, gb) in &records {
            writer.write_record([&format!("{gb}{unit}"), name, "GPU-1"]).unwrap();
        }
        let rows = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let text = "Our cards\n".repeat(title as usize) + &rows;
        let text = text.replace('\n', if is_crlf { "\r\n" } else { "\n" });
        let saved: Vec<u8> = match is_utf16 {
            true => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            false => (mark + &text).into(),
        };

        let table = import::read(&saved, false).unwrap();

        let read = table.rows.iter().map(|it| json!([it["name"], it["gpu_memory_gb"].as_f64(), it["host"]]));
        let meant = records.iter().map(|(name, gb)| json!([name, f64::from(*gb), "gpu-1"]));
        prop_assert_eq!(Vec::from_iter(read), Vec::from_iter(meant));
        prop_assert_eq!(table.lines, Vec::from_iter((title + 2..).take(records.len())));
        prop_assert!(table.faults.is_empty());
    }

    #[test]
    fn any_sheet_passes_its_check(body in "([a1,,,.;=\"' \r\n\u{feff}é]|GB|1e999){0,30}") {
        checks::imports(format!("uuid,description,labels,gpu_memory_gb\n{body}").as_bytes());
    }
}
