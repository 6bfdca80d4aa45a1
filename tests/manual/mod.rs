//! The examples of the manual, typed as they stand. `docs/contributing.md` has the words that mark a block.

mod links;
mod page;
mod reader;

use page::Page;
use reader::Reader;

/// Each has a test below.
const TYPED: [&str; 9] = [
    "README.md",
    "docs/getting-started.md",
    "docs/jobs.md",
    "docs/slurm.md",
    "docs/renting.md",
    "docs/administration.md",
    "docs/operations.md",
    "docs/training.md",
    "docs/sweeps.md",
];

#[tokio::test]
async fn the_readme_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[0])).await
}

#[tokio::test]
async fn getting_started_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[1])).await
}

#[tokio::test]
async fn running_jobs_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[2])).await
}

#[tokio::test]
async fn coming_from_slurm_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[3])).await
}

#[tokio::test]
async fn renting_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[4])).await
}

#[tokio::test]
async fn administration_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[5])).await
}

#[tokio::test]
async fn operations_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[6])).await
}

#[tokio::test]
async fn training_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[7])).await
}

#[tokio::test]
async fn sweeps_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[8])).await
}

#[tokio::test]
async fn every_other_page_does_what_it_shows() {
    let pages = Page::in_folder("docs").chain(Page::in_folder("docs/reference"));
    for page in pages.filter(|page| !TYPED.contains(&page.name.as_str())) {
        Reader::follows(&page).await
    }
}
