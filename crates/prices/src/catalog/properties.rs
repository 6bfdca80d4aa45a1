use proptest::{collection::vec, prelude::*, sample::select};

use super::{
    Catalog, Scope,
    checks::{self, offers},
    tests::HEADER,
};

/// Machines with their cards, cards that are priced apart, and their hosts.
fn row() -> impl Strategy<Value = String> {
    let machine = "[xy],(T4|A100|H100),[12],4,16,|,(T4|V100),[12],,,|n1-standard-8,,,8,(30|32),";
    (machine, "([1-3]\\.5|0||900000000)", "(0\\.[1-3]|4|)", "(east|west),[ab]")
        .prop_map(|(machine, price, spot, place)| format!("{machine},{price},{spot},{place}"))
}

fn read(text: &str) -> Option<Vec<String>> {
    Some(offers(&Catalog::read(text.as_bytes(), Scope::All).ok()?, Scope::All))
}

proptest! {
    #[test]
    fn neither_the_order_of_rows_nor_the_way_of_saving_changes_an_offer(
        (rows, shuffled) in vec(row(), 1..12).prop_flat_map(|it| (Just(it.clone()), Just(it).prop_shuffle())),
        separator in select(&[",", ";", "\t"][..]),
        has_decimal_commas: bool,
    ) {
        let plain = format!("{HEADER}\n{}\n", rows.join("\n"));
        let saved = format!("\u{feff}Prices\r\n{}\r\n{}", HEADER.to_lowercase(), shuffled.join("\r\n\r\n"));
        let mark = if has_decimal_commas && separator != "," { "," } else { "." };

        prop_assert_eq!(read(&saved.replace(',', separator).replace('.', mark)), read(&plain));
        checks::catalogs(plain.as_bytes());
    }

    #[test]
    fn a_bad_cell_costs_only_its_row_and_is_named_with_its_line(
        mut rows in vec(row(), 0..8),
        at: prop::sample::Index,
        cell in "1\\.2\\.3|NaN|inf|1e999|cheap|5 dollars",
    ) {
        rows.push("good,T4,1,4,16,,1,,east,a".into());
        let without = read(&format!("{HEADER}\n{}", rows.join("\n")));
        let at = at.index(rows.len() + 1);
        rows.insert(at, format!("bad,T4,1,4,16,,{cell},,east,a"));

        let with = Catalog::read(format!("{HEADER}\n{}", rows.join("\n")).as_bytes(), Scope::All).unwrap();

        prop_assert_eq!(Some(offers(&with, Scope::All)), without);
        let fault = with.tally.first_fault.unwrap();
        prop_assert_eq!((fault.line, fault.reason), (at as u64 + 2, format!("Price `{cell}` is not a number")));
    }
}
