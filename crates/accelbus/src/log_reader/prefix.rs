//! Marks each line of a node's output with its rank, so that several nodes can share a screen or a file.

/// A longer line is broken, so that it cannot be held back for ever.
const LONGEST_LINE_BYTES: usize = 1 << 20;

/// Turns one stream of one node into whole lines, each of which begins with the rank.
pub struct RankPrefix {
    prefix: String,
    /// The line that has begun, and has not been given out.
    open: Vec<u8>,
    is_after_return: bool,
}

impl RankPrefix {
    pub fn new(rank: u32) -> Self {
        Self { prefix: format!("[{rank}] "), open: Vec::new(), is_after_return: false }
    }

    /// The lines that `data` completes. A carriage return ends one too, as a progress bar has no other ends.
    pub fn lines(&mut self, data: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for piece in data.split_inclusive(|byte| b"\n\r".contains(byte)) {
            if std::mem::replace(&mut self.is_after_return, piece.ends_with(b"\r"))
                && piece == b"\n"
            {
                lines.push(b'\n');
                continue;
            }
            self.open.extend(piece);
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                lines.extend(self.prefix.as_bytes());
                lines.append(&mut self.open);
            }
        }
        if self.open.len() > LONGEST_LINE_BYTES {
            lines.extend(self.rest());
        }
        lines
    }

    /// The open line, if there is one, with a line end added.
    pub fn rest(&mut self) -> Vec<u8> {
        match self.open.is_empty() {
            true => Vec::new(),
            false => [self.prefix.as_bytes(), &std::mem::take(&mut self.open), b"\n"].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_gets_one_prefix_wherever_its_chunks_are_cut() {
        let printed = b"one\n\n50%\r100%\r\nlast";
        for cut in 0..printed.len() {
            let mut prefix = RankPrefix::new(3);
            let shown =
                [prefix.lines(&printed[..cut]), prefix.lines(&printed[cut..]), prefix.rest()]
                    .concat();
            assert_eq!(shown, b"[3] one\n[3] \n[3] 50%\r[3] 100%\r\n[3] last\n", "cut at {cut}");
        }
    }
}
