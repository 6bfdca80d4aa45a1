//! `accelbus catalog import`

use std::path::PathBuf;

use accelbus_deployment::note;
use accelbus_prices::CatalogFile;
use accelbus_protocol::{
    Error, ErrorCode,
    api::mapper::catalog::{CatalogInfo, ImportCatalog, ImportRequest, PIECE_BYTES},
    offer::ProviderName,
    phrase::{counted, shortened},
};

use super::{desk::Desk, show_catalogs};
use crate::{
    exit::{DONE, REFUSED, Status},
    print::{Format, plain},
};

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file in SkyPilot's format, or a folder with <provider>/vms.csv
    path: PathBuf,
    /// Whose prices these are [default: the file's name, or the folder's for a vms.csv]
    #[arg(long, value_name = "NAME")]
    provider: Option<ProviderName>,
    #[command(flatten)]
    format: Format,
}

/// One bad file does not keep the others out.
pub async fn run(args: Args, desk: &Desk) -> Status {
    let (mut imported, mut status) = (Vec::new(), DONE);
    for file in CatalogFile::find(&args.path, args.provider.as_ref())? {
        match async { import(&file?, desk).await }.await {
            Ok(catalog) => imported.extend(catalog),
            Err(error) if matches!(error.code, ErrorCode::Invalid | ErrorCode::TooLarge) => {
                note!("error: {}", plain(&error.message));
                status = REFUSED;
            }
            Err(error) => return Err(error.into()),
        }
    }
    show_catalogs(&imported, &args.format)?;
    for CatalogInfo { provider, faulty, .. } in imported.iter().filter(|info| info.faulty > 0) {
        let rows = counted(faulty, "row");
        note!(
            "warning: {rows} could not be read; see `accelbus catalog skipped {provider} --imported`"
        );
    }
    Ok(status)
}

async fn import(file: &CatalogFile, desk: &Desk) -> Result<Option<CatalogInfo>, Error> {
    let (csv, as_of) = file.read()?;
    let (path, request_id) = (file.path.to_string_lossy(), uuid::Uuid::new_v4().to_string());
    // The end of a path says most.
    let source: String =
        shortened(&path.chars().rev().collect::<String>(), 100).chars().rev().collect();
    let mut catalog = None;
    for offset in (0..csv.len().max(1)).step_by(PIECE_BYTES) {
        let piece = ImportRequest {
            provider: file.provider.clone(),
            source: Some(source.clone()),
            as_of: Some(as_of),
            data: csv[offset..csv.len().min(offset + PIECE_BYTES)].into(),
            request_id: Some(request_id.clone()),
            offset,
            size: Some(csv.len()),
        };
        let refused =
            |error: Error| Error { message: format!("cannot import {path}: {error}"), ..error };
        catalog = desk.ask::<ImportCatalog>(piece).await.map_err(refused)?.catalog;
    }
    Ok(catalog)
}
