//! Puts together a file that is imported in pieces, any of which may be sent twice. No I/O.

use std::{
    collections::{HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    mem,
};

use accelbus_protocol::{
    Error, ErrorCode,
    api::mapper::catalog::{ImportRequest, Imported},
};

use super::catalog;

/// Beyond these the oldest is forgotten, so abandoned imports cannot fill the memory.
const MOST_OPEN: usize = 4;
const MOST_ANSWERED: usize = 256;

/// The digest of each piece.
type Pieces = HashSet<u64>;

/// The imports that are in progress.
#[derive(Default)]
pub struct Uploads {
    open: VecDeque<(String, Vec<u8>, Pieces)>,
    answered: VecDeque<(String, Pieces, Result<Imported, Error>)>,
    /// The one that was last found to be whole.
    whole: Option<(String, Pieces)>,
}

/// What has come of receiving one piece.
pub enum Arrival {
    Piece,
    Whole(Vec<u8>),
    Repeat(Result<Imported, Error>),
}

impl Uploads {
    pub fn take(&mut self, request: &mut ImportRequest) -> Result<Arrival, Error> {
        let (data, offset) = (mem::take(&mut request.data), request.offset);
        let size = request.size.unwrap_or(data.len());
        catalog::check_size(size as u64)?;
        let end = offset.saturating_add(data.len());
        if end > size {
            return Err(Error::field("size", format!("is {size}, yet this piece ends at {end}")));
        }
        self.whole = None;
        let Some(id) = request.request_id.clone() else {
            return match data.len() == size {
                true => Ok(Arrival::Whole(data)),
                false => Err(Error::field("request_id", "is required for a file in pieces")),
            };
        };

        let mut hasher = DefaultHasher::new();
        (&request.provider, &request.source, request.as_of, offset, size, &data).hash(&mut hasher);
        let digest = hasher.finish();
        if let Some((_, pieces, answer)) = self.answered.iter().find(|(other, ..)| *other == id) {
            let message = "this `request_id` was used for another import";
            return match (pieces.contains(&digest), end < size) {
                (true, true) => Ok(Arrival::Piece),
                (true, false) => Ok(Arrival::Repeat(answer.clone())),
                (false, _) => Err(Error::new(ErrorCode::Conflict, message).at("request_id")),
            };
        }

        let place = self.open.iter().position(|(other, ..)| *other == id);
        if offset > place.map_or(0, |place| self.open[place].1.len()) {
            let message =
                "an earlier piece of this file is missing; import it again from the start";
            return Err(Error::new(ErrorCode::Conflict, message).at("offset"));
        }
        let (_, mut file, mut pieces) =
            place.and_then(|place| self.open.remove(place)).unwrap_or_default();
        file.splice(offset..end.min(file.len()), data);
        pieces.insert(digest);
        if end == size {
            self.whole = Some((id, pieces));
            file.truncate(size);
            return Ok(Arrival::Whole(file));
        }
        self.open.push_front((id, file, pieces));
        self.open.truncate(MOST_OPEN);
        Ok(Arrival::Piece)
    }

    /// The answer to the last [`Arrival::Whole`], for when its request comes again.
    pub fn remember(&mut self, answer: &Result<Imported, Error>) {
        // A fault of ours, such as a full disk, may pass.
        let is_final = !answer.as_ref().is_err_and(|error| error.code == ErrorCode::Internal);
        if let Some((id, pieces)) = self.whole.take().filter(|_| is_final) {
            self.answered.push_front((id, pieces, answer.clone()));
            self.answered.truncate(MOST_ANSWERED);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a piece of a file of six bytes, and says what came of it.
    fn send(uploads: &mut Uploads, offset: usize, data: &str) -> Result<String, ErrorCode> {
        let mut request = ImportRequest {
            provider: "ours".parse().unwrap(),
            source: None,
            as_of: None,
            data: data.into(),
            request_id: Some("r1".into()),
            offset,
            size: Some(6),
        };
        Ok(match uploads.take(&mut request).map_err(|error| error.code)? {
            Arrival::Piece => "piece".into(),
            Arrival::Repeat(_) => "repeat".into(),
            Arrival::Whole(file) => {
                uploads.remember(&Ok(Imported { catalog: None }));
                String::from_utf8(file).unwrap()
            }
        })
    }

    #[test]
    fn repeated_pieces_make_the_file_once() {
        let mut uploads = Uploads::default();
        let pieces = [(0, "ab"), (2, "cd"), (0, "ab"), (4, "ef"), (4, "ef")];
        let results = pieces.map(|(offset, data)| send(&mut uploads, offset, data).unwrap());
        assert_eq!(results, ["piece", "piece", "piece", "abcdef", "repeat"]);
        assert_eq!(send(&mut uploads, 4, "xy"), Err(ErrorCode::Conflict));
        assert_eq!(send(&mut uploads, 0, "xy"), Err(ErrorCode::Conflict));
    }

    #[test]
    fn a_piece_after_a_gap_or_past_the_end_is_refused() {
        let mut uploads = Uploads::default();
        assert_eq!(send(&mut uploads, 2, "cd"), Err(ErrorCode::Conflict));
        assert_eq!(send(&mut uploads, 0, "abcdefg"), Err(ErrorCode::Invalid));
    }
}
