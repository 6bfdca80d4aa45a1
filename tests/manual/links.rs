//! Links and anchors lead somewhere.

use std::path::Path;

use super::page::Page;
use crate::lab::in_repository;

/// As GitHub makes them.
fn anchors(page: &Page) -> impl Iterator<Item = String> {
    let headings = page.prose().flat_map(str::lines).filter(|line| line.starts_with('#'));
    headings.map(|heading| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
    })
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = ["docs", "docs/reference", "docs/contract"].into_iter().flat_map(Page::in_folder);
    let mut links = std::collections::BTreeSet::new();
    for page in pages.chain([Page::read("README.md")]) {
        let targets = page.prose().flat_map(|prose| prose.split("](").skip(1));
        let targets = targets.filter_map(|rest| Some(rest.split_once(')')?.0));
        links.extend(targets.map(|target| (page.name.clone(), target.to_owned())));
    }
    assert!(links.len() > 100, "only {} links were found", links.len());

    links.retain(|(page, target)| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = if file.is_empty() { page.into() } else { Path::new(page).with_file_name(file) };
        let path = path.to_str().unwrap();
        let leads_there = in_repository(path).exists()
            && (anchor.is_empty() || anchors(&Page::read(path)).any(|known| known == anchor));
        !leads_there && !target.starts_with("https://")
    });
    assert!(links.is_empty(), "these lead nowhere: {links:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme: String = Page::read("README.md").prose().collect();
    for Page { name, .. } in Page::in_folder("docs").chain(Page::in_folder("docs/reference")) {
        assert!(readme.contains(&format!("]({name})")), "{name}");
    }
}
