//! A page of Markdown, as its prose and its fenced blocks.

use std::fs;

use crate::lab::in_repository;

pub struct Page {
    /// Its path in the repository.
    pub name: String,
    text: String,
}

pub struct Block<'a> {
    pub language: &'a str,
    /// The word after the language, if any.
    pub mark: &'a str,
    pub text: &'a str,
}

impl Page {
    pub fn read(name: &str) -> Self {
        Self { name: name.into(), text: fs::read_to_string(in_repository(name)).unwrap() }
    }

    pub fn in_folder(folder: &str) -> impl Iterator<Item = Self> {
        let files = fs::read_dir(in_repository(folder)).unwrap();
        let names =
            files.map(move |file| format!("{folder}/{}", file.unwrap().file_name().display()));
        names.filter(|name| name.ends_with(".md")).map(|name| Self::read(&name))
    }

    pub fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.text.split("```").skip(1).step_by(2).map(|block| {
            let (fence, text) = block.split_once('\n').unwrap();
            let (language, mark) = fence.split_once(' ').unwrap_or((fence, ""));
            Block { language, mark, text }
        })
    }
}
