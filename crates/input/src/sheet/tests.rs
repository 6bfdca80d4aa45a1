use proptest::prelude::*;

use super::*;

/// Each row as its line, its name and its price.
fn rows(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let read = || {
        let mut sheet = Sheet::open(bytes.as_ref(), &["Name", "UnitPrice"])?;
        let (name, price) = (sheet.column("Name")?, sheet.column("UnitPrice")?);
        let mut rows = Vec::new();
        while let Some(row) = sheet.next_row()? {
            let price = row.number(price)?.map_or("-".into(), |price| price.to_string());
            rows.push(format!("{} {} {price}", row.line, row.text(name)));
        }
        Ok(rows)
    };
    read().map_err(|error: Error| error.message)
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let utf16 = "\u{feff}Name\tUnitPrice\r\né, b\t1.5\r\nc\t\r\n".encode_utf16();
    for saved in [
        "Name,UnitPrice\n\"é, b\",1.5\nc,\n".into(),
        "\u{feff}name,unit_price\r\n\"é, b\",$1.50\r\nc\r\n,\r\n".into(),
        "UNIT PRICE;Note;NAME\r1,5;x;é, b\r;;c".into(),
        " Name | UnitPrice \n é, b | 1.5 \nc|\nName|UnitPrice\n".into(),
        utf16.flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
    ] {
        assert_eq!(rows(saved).unwrap(), ["2 é, b 1.5", "3 c -"]);
    }
}

#[test]
fn lines_are_counted_through_titles_gaps_and_quoted_breaks() {
    let saved = "Prices, 5\" wide\r\n\r\nName,UnitPrice\r\n\r\n\"a\nb\",1\r\n,\r\nc,2\r\n";
    assert_eq!(rows(saved).unwrap(), ["5 a\nb 1", "8 c 2"]);
}

#[test]
fn a_number_with_two_readings_follows_the_files_other_numbers() {
    for (cells, first) in [
        ("1,024\nb;0,5", "1.024"),
        ("1,024\nb;0.5", "1024"),
        ("1.024\nb;0,5", "1024"),
        ("1.024", "1.024"),
        ("1.024,5", "1024.5"),
        ("1 024.5 USD", "1024.5"),
    ] {
        assert_eq!(rows(format!("Name;UnitPrice\na;{cells}")).unwrap()[0], format!("2 a {first}"));
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    for (saved, cause) in [
        (&b" \n"[..], "the file is empty"),
        (b"<!DOCTYPE html>\n<html>", "it is a web page"),
        (b"a,1\n", "must name `Name` and `UnitPrice`"),
        (b"Name;Cost\n", "the header lacks `UnitPrice`"),
        (b"Name,UnitPrice,name\n", "two columns are named `Name`"),
        (b"Name,UnitPrice\ncaf\xe9,1\n", "line 2 is not UTF-8"),
        (b"Name,UnitPrice\na,1\n\"b,2\nc,3\n", "a quote on line 3 is never closed"),
        (b"Name,UnitPrice\na,NaN\n", "UnitPrice `NaN` is not a number"),
        (b"Name,UnitPrice\na,1 5\n", "UnitPrice `1 5` is not a number"),
        (b"Name,UnitPrice\na,1,99\n", "seems to go on after a comma"),
        (b"Name;UnitPrice\na;1,024\n", "may mean thousands or decimals"),
    ] {
        let message = rows(saved).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

proptest! {
    #[test]
    fn any_text_gives_rows_in_order_or_an_error(body in "[a1,.;\"$é \r\n]{0,40}") {
        let lines = rows(format!("Name,UnitPrice\n{body}")).unwrap_or_default().into_iter();
        let lines: Vec<u64> = lines.flat_map(|row| row.split(' ').next()?.parse().ok()).collect();
        prop_assert!(lines.is_sorted_by(|a, b| a < b));
    }
}
