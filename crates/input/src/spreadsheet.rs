//! CSV in which no text becomes a formula, and from which each reads back the same.

pub fn csv(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> anyhow::Result<Vec<u8>> {
    // Always quoted, or a spreadsheet that splits at semicolons could find a formula inside a cell.
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(header)?;
    for row in rows {
        writer.write_record(row.iter().map(|text| escape(text)))?;
    }
    Ok(writer.into_inner()?)
}

/// An apostrophe goes before what a spreadsheet would take for a formula, and around white space,
/// which an import would trim.
fn escape(text: &str) -> String {
    let is_risky = |c: char| c.is_whitespace() || "=+-@'＝＋－＠".contains(c);
    match (text.starts_with(is_risky), text.ends_with(char::is_whitespace), text.ends_with('\'')) {
        (false, false, _) => text.into(),
        (true, false, false) => format!("'{text}"),
        _ => format!("'{text}'"),
    }
}

/// Apostrophes that [`escape`] would not have put there are the text's own.
pub fn unescape(cell: &str) -> &str {
    let opened = cell.strip_prefix('\'');
    let readings = [opened.and_then(|rest| rest.strip_suffix('\'')), opened];
    readings.into_iter().flatten().find(|text| escape(text) == cell).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_cell_is_a_formula_and_each_reads_back_the_same(text in "[-=+@' \t\r\na]{0,5}") {
            let cell = escape(&text);
            prop_assert!(!cell.starts_with(['=', '+', '-', '@', '\t', '\r']));
            prop_assert_eq!(unescape(cell.trim()), text);
        }
    }
}
