//! Reads a catalog's rows, and says why it skips one.

use accelbus_input::sheet::{Column, Row, Sheet};
use accelbus_protocol::{
    Error,
    amount::{Mebibytes, Millicores},
    money::MicroDollars,
    offer::Cards,
    phrase::shortened,
};

use super::{
    Catalog, Machine, Scope, Skip, Tally, card,
    fold::{Fold, Gpus, Price},
    gcp::{self, Join},
};

const REQUIRED: [&str; 7] = [
    "InstanceType",
    "AcceleratorName",
    "AcceleratorCount",
    "vCPUs",
    "MemoryGiB",
    "Price",
    "Region",
];
/// In bytes. It keeps a page of offers within a message.
const LONGEST_NAME: usize = 100;
const LARGEST_AMOUNT: f64 = 1e9;

struct Columns {
    instance_type: Column,
    accelerator: Column,
    count: Column,
    cpu: Column,
    memory: Column,
    info: Column,
    price: Column,
    spot_price: Column,
    region: Column,
    zone: Column,
    all: Vec<Column>,
}

pub fn read(csv: &[u8], scope: Scope) -> Result<Catalog, Error> {
    let mut sheet = Sheet::open(csv, &REQUIRED)?;
    let mut all = Vec::new();
    let mut column = |name| sheet.column(name).inspect(|&column| all.push(column));
    let columns = Columns {
        instance_type: column("InstanceType")?,
        accelerator: column("AcceleratorName")?,
        count: column("AcceleratorCount")?,
        cpu: column("vCPUs")?,
        memory: column("MemoryGiB")?,
        info: column("GpuInfo")?,
        price: column("Price")?,
        spot_price: column("SpotPrice")?,
        region: column("Region")?,
        zone: column("AvailabilityZone")?,
        all,
    };
    let (mut fold, mut join, mut tally) = (Fold::default(), Join::default(), Tally::default());
    let mut has_short_rows = false;
    while let Some(row) = sheet.next_row()? {
        // Some programs drop a row's last empty cells, but never in the last row alone.
        if row.is_short() && row.is_unfinished() && !has_short_rows && tally.rows > 0 {
            let line = row.line;
            return Err(Error::invalid(format!(
                "the file is cut off in the middle of line {line}"
            )));
        }
        has_short_rows |= row.is_short();
        tally.rows += 1;
        if scope == Scope::Gpus
            && row.text(columns.accelerator).is_empty()
            && !gcp::may_host(row.text(columns.instance_type))
        {
            continue;
        }
        if let Err(skip) = columns.take(&row, &mut fold, &mut join) {
            tally.skip(row.line, skip);
        }
    }
    join.finish(&mut fold, &mut tally);
    tally.listed.sort_by_key(|row| row.line);
    Ok(fold.finish(tally))
}

impl Columns {
    fn take(&self, row: &Row, fold: &mut Fold, join: &mut Join) -> Result<(), Skip> {
        // Only a note may take several lines. Elsewhere, a stray quote has swallowed other rows.
        if row.spans_lines()
            && self.all.iter().any(|&column| row.text(column).contains(['\n', '\r']))
        {
            return Err(fault("a quote is not closed on its line"));
        }
        let instance_type = name(row, self.instance_type, "InstanceType")?;
        let region = name(row, self.region, "Region")?;
        if row.is_long() && !region.contains(char::is_alphabetic) {
            return Err(fault("a stray separator has moved the cells out of their columns"));
        }
        if region.is_empty() {
            return Err(fault("Region is empty"));
        }
        let gpus = self.gpus(row, instance_type, fold)?;
        let price = Price {
            on_demand: dollars(row, self.price)?,
            spot: dollars(row, self.spot_price)?,
            zone: fold.name(name(row, self.zone, "AvailabilityZone")?),
        };
        let region = fold.name(region);
        match (instance_type, gpus, row.text(self.accelerator)) {
            ("", Some(gpus), _) => join.add_gpus(row.line, gpus, region, price),
            ("", None, "") => return Err(fault("InstanceType is empty")),
            ("", None, other) => return Err(Skip::NoOffer(format!("`{other}` is not a GPU"))),
            _ => {
                let machine = Machine {
                    instance_type: fold.name(instance_type),
                    region,
                    cpu: Millicores::from_cores(amount(row, self.cpu, "vCPUs")?),
                    memory: Mebibytes::from_gb(amount(row, self.memory, "MemoryGiB")?),
                };
                if gpus.is_none() && gcp::may_host(instance_type) {
                    join.add_host(row.line, machine, price);
                    if gcp::needs_gpus(instance_type) {
                        return Ok(());
                    }
                }
                if !fold.add(gpus, machine, price) {
                    return Err(Skip::NoOffer("it has no price".into()));
                }
            }
        }
        Ok(())
    }

    fn gpus(&self, row: &Row, instance_type: &str, fold: &mut Fold) -> Result<Option<Gpus>, Skip> {
        let accelerator = name(row, self.accelerator, "AcceleratorName")?;
        // Azure's FPGA machines have a count and no name.
        if accelerator.is_empty() || !card::is_gpu(accelerator) {
            return Ok(None);
        }
        let count = Cards::from(amount(row, self.count, "AcceleratorCount")?);
        if count == Cards(0) {
            return Ok(None);
        }
        let model = fold.name(accelerator);
        let read = fold.model(model).map_err(|error| Skip::Fault(error.message))?;
        let size_gb = card::size_gb(read, count, row.text(self.info), instance_type);
        Ok(Some(Gpus { model, size_gb, count }))
    }
}

fn fault(reason: &str) -> Skip {
    Skip::Fault(reason.into())
}

fn name<'a>(row: &Row<'a>, column: Column, heading: &str) -> Result<&'a str, Skip> {
    match row.text(column) {
        text if text.len() > LONGEST_NAME || text.bytes().any(|byte| byte.is_ascii_control()) => {
            let text = shortened(text, 40);
            Err(Skip::Fault(format!(
                "{heading} `{text}` is not one line of up to {LONGEST_NAME} bytes"
            )))
        }
        text => Ok(text),
    }
}

fn amount(row: &Row, column: Column, heading: &str) -> Result<f64, Skip> {
    match row.number(column).map_err(|error| Skip::Fault(error.message))? {
        Some(amount @ 0.0..=LARGEST_AMOUNT) => Ok(amount),
        Some(..0.0) => Err(Skip::Fault(format!("{heading} is negative"))),
        Some(_) => Err(Skip::Fault(format!("{heading} is above {LARGEST_AMOUNT}"))),
        None => Err(Skip::Fault(format!("{heading} is empty"))),
    }
}

fn dollars(row: &Row, column: Column) -> Result<Option<MicroDollars>, Skip> {
    const NONE: [&str; 6] = ["-", "n/a", "#n/a", "na", "null", "none"];
    match row.number(column).and_then(|number| number.map(TryInto::try_into).transpose()) {
        Err(_) if NONE.iter().any(|none| none.eq_ignore_ascii_case(row.text(column))) => Ok(None),
        read => read.map_err(|error| Skip::Fault(error.message)),
    }
}
