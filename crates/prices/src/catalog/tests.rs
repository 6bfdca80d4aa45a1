use super::*;

pub const HEADER: &str = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone";

pub fn catalog(rows: &str) -> Catalog {
    Catalog::read(format!("{HEADER}\n{rows}\n").as_bytes(), Scope::All).unwrap()
}

/// Each as its cards, type, place and price.
fn listings(catalog: &Catalog, allow_spot: bool) -> Vec<String> {
    let mut shown = Vec::new();
    for group in &catalog.groups {
        let cards = group.card.as_ref().map(|card| format!("{}x{} ", group.count, card.name));
        for Listing { cost, spot, machine, zone } in group.listings(allow_spot) {
            let [name, region, zone] =
                [machine.instance_type, machine.region, *zone].map(|name| catalog.name(name));
            let (cards, spot) =
                (cards.as_deref().unwrap_or_default(), if *spot { " spot" } else { "" });
            shown.push(format!("{cards}{name} {region}/{zone} {cost}{spot}"));
        }
    }
    shown
}

fn skipped(catalog: &Catalog) -> Vec<String> {
    catalog.tally.listed.iter().map(|row| format!("{} {}", row.line, row.reason)).collect()
}

#[test]
fn zones_fold_into_the_lowest_price_and_spot_counts_only_where_it_is_cheaper() {
    let catalog = catalog(
        "one,T4,1.0,4,16,,0.5,0.3,west,b
        one,T4,1.0,4,16,,0.5,0.2,west,c
        one,T4,1.0,4,16,,0.5,,west,a
        one,T4,1.0,4,16,,0.6,0.9,east,a
        free-spot,T4,1,4,16,,0.7,0.00,east,a
        spot-only,T4,1,4,16,,,0.1,east,a",
    );
    let [dearer_spot, free_spot] = ["1xT4 one east/a $0.60", "1xT4 free-spot east/a $0.70"];
    assert_eq!(listings(&catalog, false), ["1xT4 one west/a $0.50", dearer_spot, free_spot]);
    assert_eq!(
        listings(&catalog, true),
        ["1xT4 spot-only east/a $0.10 spot", "1xT4 one west/c $0.20 spot", dearer_spot, free_spot]
    );
}

#[test]
fn gpus_priced_apart_are_joined_with_each_permitted_host_of_their_zone() {
    let catalog = catalog(
        ",V100,1,,,,2,1,r,a
        ,B200,8,,,,60,,r,a
        ,L4,2,,,,1,,r,a
        ,K80,1,,,,1,,r,a
        n1-standard-8,,,8,30,,0.4,,r,a
        n1-standard-16,,,16,60,,0.8,0.2,r,a
        n1-highmem-2,,,2,13,,0.1,0.05,r,b
        a4-highgpu-8g,,,224,3968,,0.0,0.0,r,a
        g2-standard-4,,,4,16,,0.1,,r,a",
    );
    assert_eq!(
        listings(&catalog, true),
        [
            "n1-highmem-2 r/b $0.05 spot",
            "n1-standard-16 r/a $0.20 spot",
            "n1-standard-8 r/a $0.40",
            "8xB200 a4-highgpu-8g r/a $60.00",
            "1xV100 n1-standard-8 r/a $2.40",
        ]
    );
    assert_eq!(
        skipped(&catalog),
        [
            "4 its zone has no priced host for these GPUs",
            "5 InstanceType is empty, and no known host takes 1 x K80",
            "10 it is sold only with GPUs, and its zone lists none for it",
        ]
    );
}

#[test]
fn a_stray_comma_or_quote_gives_a_fault_and_not_a_wrong_price() {
    let catalog = catalog(
        "big,H100,8,192,2048,,1,250.00,9,,
        merged,H100,8,192,2048,\"H100,41.5,,west,a
        small,T4,1,4,16,\"T4\",0.55,,west,a
        good,T4,1,4,16,,0.5,,west,a",
    );
    assert_eq!(listings(&catalog, false), ["1xT4 good west/a $0.50"]);
    let causes = [
        "2 a stray separator has moved the cells out of their columns",
        "3 a quote is not closed on its line",
    ];
    assert_eq!(skipped(&catalog), causes);
}

#[test]
fn four_p100s_get_a_smaller_host_in_some_zones() {
    let rows = ["us-east1-b", "us-east1-c"].map(|zone| {
        format!(",P100,4,,,,4,,us-east1,{zone}\nn1-highmem-64,,,64,416,,3,,us-east1,{zone}")
    });
    let catalog = catalog(&rows.join("\n"));
    assert_eq!(listings(&catalog, false)[1..], ["4xP100 n1-highmem-64 us-east1/us-east1-b $7.00"]);
    assert_eq!(skipped(&catalog), ["4 its zone has no priced host for these GPUs"]);
}

#[test]
fn a_cards_size_comes_from_the_table_and_the_row_only_chooses() {
    let info = |each: u32, total: u32| {
        format!(
            "{{'Gpus': [{{'MemoryInfo': {{'SizeInMiB': {each}}}}}], 'TotalGpuMemoryInMiB': {total}}}"
        )
    };
    for (name, count, info, instance_type, size) in [
        ("L4", 4.0, info(91_553, 366_212), "", Some(24)),
        ("A100", 1.0, "A100".into(), "", Some(40)),
        ("A100", 1.0, info(0, 0), "", Some(40)),
        ("A100", 1.0, info(80, 80), "", Some(80)),
        ("A100", 2.0, info(81_920, 163_840), "", Some(80)),
        ("A100", 2.0, info(163_840, 163_840), "", Some(80)),
        ("A100", 2.0, info(81_920, 81_920), "", Some(40)),
        ("A100", 8.0, info(81_920, 81_920).to_lowercase(), "", Some(80)),
        ("A100-80GB", 1.0, info(40_960, 40_960), "", Some(80)),
        ("H100", 1.0, info(95_830, 95_830), "", Some(94)),
        ("RTX4060", 2.0, info(32_760, 32_760), "2x-RTX_4060_Ti", Some(16)),
        ("RTX4060", 2.0, info(32_760, 32_760), "2x-RTX_4060", Some(8)),
        ("Z9000", 2.0, info(65_536, 131_072), "", Some(64)),
        ("Z9000", 1.0, String::new(), "", None),
    ] {
        let model = name.parse().unwrap();
        assert_eq!(
            card::size_gb(&model, count.into(), &info, instance_type),
            size,
            "{name} {info}"
        );
    }
}

#[test]
fn a_bad_row_is_skipped_with_its_line_and_cause_and_the_good_ones_stay() {
    let catalog = catalog(
        "surplus,A10,0.167,6,55,,0.45,N/A,west,,V2
        chip,Inferentia,1,4,8,,0.2,,west,
        ,tpu-v4-8,1,,,,12,,west,a
        unpriced,T4,1,4,16,,0,,west,
        typo,T4,1,4,16,,O.5,,west,
        owed,T4,1,4,16,,-1,,west,
        bare,T4,,4,16,,1,,west,
        nameless,,2,4,16,,1,,west,
        comma,T4,1,4,16,,1,99,0,5,west,
        \u{1b}[2J,T4,1,4,16,,1,,west,
        Total,,,,,,3",
    );
    assert_eq!(
        listings(&catalog, true),
        ["chip west/ $0.20", "nameless west/ $1.00", "0.167xA10 surplus west/ $0.45"]
    );
    assert_eq!(
        skipped(&catalog),
        [
            "4 `tpu-v4-8` is not a GPU",
            "5 it has no price",
            "6 Price `O.5` is not a number",
            "7 a price cannot be negative, and is -1",
            "8 AcceleratorCount is empty",
            "10 a stray separator has moved the cells out of their columns",
            "11 InstanceType `\u{1b}[2J` is not one line of up to 100 bytes",
            "12 Region is empty",
        ]
    );
    assert_eq!((catalog.tally.rows, catalog.tally.skipped, catalog.tally.faulty), (11, 8, 6));
}

#[test]
fn a_spreadsheets_copy_gives_the_same_offers() {
    let saved = "\u{feff}Our prices;;;\r\n;;;\r\nregion;PRICE;Instance Type;vcpus;MemoryGiB;AcceleratorName;AcceleratorCount\r\n\
        west, north;1,006;one;4;16;T4;1\r\n;;;;;;\r\neast;$0,50;two;4;7,5;;\r\n";
    let clean = catalog("one,T4,1,4,16,,1.006,,\"west, north\",\ntwo,,,4,7.5,,0.5,,east,");
    assert_eq!(
        listings(&Catalog::read(saved.as_bytes(), Scope::All).unwrap(), true),
        listings(&clean, true)
    );
}

#[test]
fn a_file_that_is_cut_off_or_offers_nothing_is_refused() {
    for (rows, message) in [
        ("", "there is a header, but no rows"),
        ("one,T4,1,4,16,,,,west,\n", "no row gives an offer; on line 2, it has no price"),
        ("one,T4,1,4,16,,1,,west,\ntwo,T4,1,4", "the file is cut off in the middle of line 3"),
    ] {
        let error = Catalog::read(format!("{HEADER}\n{rows}").as_bytes(), Scope::All).unwrap_err();
        assert_eq!(error.message, message);
    }
}

#[test]
fn reading_for_gpus_alone_keeps_every_offer_that_has_one() {
    let for_gpus = |rows: &str| {
        listings(
            &Catalog::read(format!("{HEADER}\n{rows}\n").as_bytes(), Scope::Gpus).unwrap(),
            true,
        )
    };
    let plain = "plain,,,2,4,,0.1,,r,a";
    let rows =
        format!("{plain}\none,T4,1,4,16,,1,,r,a\n,L4,1,,,,1,,r,a\ng2-standard-4,,,4,16,,1,,r,a");
    assert_eq!(for_gpus(&rows), ["1xL4 g2-standard-4 r/a $2.00", "1xT4 one r/a $1.00"]);
    // A catalog without GPUs is no bad file.
    assert_eq!(for_gpus(plain), ["plain r/a $0.10"]);
}
