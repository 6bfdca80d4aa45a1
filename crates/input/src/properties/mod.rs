//! Each reader gives the value that was meant, in any spelling, and passes its check on near misses.

mod imports;
mod job_files;
mod sbatch;
mod values;

/// One of the spellings of `text` in upper and lower case, chosen by the bits of `choice`.
fn in_any_case(text: &str, choice: u64) -> String {
    let letter = |(at, c): (usize, char)| match choice >> (at % 64) & 1 {
        0 => c.to_ascii_lowercase(),
        _ => c.to_ascii_uppercase(),
    };
    text.chars().enumerate().map(letter).collect()
}
