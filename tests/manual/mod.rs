//! The examples of the manual, typed as they stand. `docs/contributing.md` has the words that mark a block.

mod links;
mod page;
mod reader;

use page::Page;
use reader::Reader;

/// Each has a test below.
const TYPED: [&str; 6] = [
    "README.md",
    "docs/getting-started.md",
    "docs/jobs.md",
    "docs/slurm.md",
    "docs/renting.md",
    "docs/deployment.md",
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
async fn a_teams_deployment_does_what_it_shows() {
    Reader::follows(&Page::read(TYPED[5])).await
}

#[tokio::test]
async fn every_other_page_does_what_it_shows() {
    for page in Page::in_folder("docs").filter(|page| !TYPED.contains(&page.name.as_str())) {
        Reader::follows(&page).await
    }
}
