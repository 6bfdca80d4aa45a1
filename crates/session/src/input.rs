//! The frames of a session that feeds a job's standard input.
//!
//! A frame is a byte for its kind, the length of the rest in four bytes, and the rest. Numbers are big-endian.
//! The keeper begins by saying how much input the attempt has taken, and the sender goes on from there. So a
//! new session continues a broken one, and no byte is lost or repeated.

use std::io;

use accelbus_protocol::job::TerminalSize;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const HEAD_BYTES: usize = 5;
/// The most that a frame holds after its head.
const MOST_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// To the job: more input.
    Data(Bytes),
    /// To the job: the end of its input.
    End,
    /// To the job: the new size of its terminal.
    Resize(TerminalSize),
    /// From the job: how many bytes of input this attempt has taken in all.
    Taken(u64),
    /// From the job: this attempt takes no more input.
    Closed,
    /// From the job: what it has printed on its terminal, and the offset of that in its log.
    Output { offset: u64, data: Bytes },
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        let mut frame = vec![0; HEAD_BYTES];
        frame[0] = match self {
            Self::Data(data) => {
                frame.put_slice(data);
                b'D'
            }
            Self::End => b'E',
            Self::Resize(TerminalSize { rows, columns }) => {
                frame.put_u16(*rows);
                frame.put_u16(*columns);
                b'R'
            }
            Self::Taken(count) => {
                frame.put_u64(*count);
                b'T'
            }
            Self::Closed => b'C',
            Self::Output { offset, data } => {
                frame.put_u64(*offset);
                frame.put_slice(data);
                b'O'
            }
        };
        let length = (frame.len() - HEAD_BYTES) as u32;
        frame[1..HEAD_BYTES].copy_from_slice(&length.to_be_bytes());
        frame
    }

    /// Takes the first frame off `buffer`, if all of it is there.
    fn decode(buffer: &mut BytesMut) -> io::Result<Option<Self>> {
        let garbled =
            || io::Error::new(io::ErrorKind::InvalidData, "a frame of the input is garbled");
        let Some(mut head) = buffer.get(..HEAD_BYTES) else { return Ok(None) };
        let (kind, length) = (head.get_u8(), head.get_u32() as usize);
        if length > MOST_BYTES {
            return Err(garbled());
        }
        if buffer.len() < HEAD_BYTES + length {
            return Ok(None);
        }
        buffer.advance(HEAD_BYTES);
        let mut rest = buffer.split_to(length).freeze();
        Ok(Some(match (kind, length) {
            (b'D', _) => Self::Data(rest),
            (b'E', 0) => Self::End,
            (b'R', 4) => {
                Self::Resize(TerminalSize { rows: rest.get_u16(), columns: rest.get_u16() })
            }
            (b'T', 8) => Self::Taken(rest.get_u64()),
            (b'C', 0) => Self::Closed,
            (b'O', 8..) => Self::Output { offset: rest.get_u64(), data: rest },
            _ => return Err(garbled()),
        }))
    }
}

/// Reads the frames of a stream.
pub struct Frames<R> {
    stream: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// `None` at the end of the stream. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.buffer)? {
                return Ok(Some(frame));
            }
            self.buffer.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
        }
    }
}

/// Whatever bytes arrive, the frames that are read from them encode to exactly the bytes that were taken.
/// The property test and the fuzz target call this.
#[cfg(any(test, feature = "checks"))]
pub fn check_frames(bytes: &[u8]) {
    let (mut buffer, mut encoded) = (BytesMut::from(bytes), Vec::new());
    while let Ok(Some(frame)) = Frame::decode(&mut buffer) {
        encoded.extend(frame.encode());
        assert_eq!(encoded, bytes[..bytes.len() - buffer.len()]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn frame() -> impl Strategy<Value = Frame> {
        let data = || vec(any::<u8>(), 0..40).prop_map(Bytes::from);
        prop_oneof![
            data().prop_map(Frame::Data),
            Just(Frame::End),
            any::<(u16, u16)>()
                .prop_map(|(rows, columns)| Frame::Resize(TerminalSize { rows, columns })),
            any::<u64>().prop_map(Frame::Taken),
            Just(Frame::Closed),
            (any::<u64>(), data()).prop_map(|(offset, data)| Frame::Output { offset, data }),
        ]
    }

    #[test]
    fn frames_have_the_documented_bytes() {
        let output = Frame::Output { offset: 258, data: "hi".into() };
        assert_eq!(output.encode(), b"O\0\0\0\x0a\0\0\0\0\0\0\x01\x02hi");
        assert_eq!(
            Frame::Resize(TerminalSize { rows: 24, columns: 80 }).encode(),
            b"R\0\0\0\x04\0\x18\0P"
        );
        assert!(Frame::decode(&mut BytesMut::from(&b"D\xff\0\0\0"[..])).is_err());
    }

    proptest! {
        #[test]
        fn frames_are_read_back_however_their_bytes_are_split(frames in vec(frame(), 0..8), step in 1..30_usize) {
            let (mut buffer, mut read) = (BytesMut::new(), Vec::new());
            for part in frames.iter().flat_map(Frame::encode).collect::<Vec<_>>().chunks(step) {
                buffer.extend(part);
                read.extend(std::iter::from_fn(|| Frame::decode(&mut buffer).unwrap()));
            }
            prop_assert_eq!(read, frames);
        }

        #[test]
        fn damaged_frames_are_read_faithfully_or_refused(frames in vec(frame(), 1..8), at: usize, byte: u8) {
            let mut bytes: Vec<_> = frames.iter().flat_map(Frame::encode).collect();
            let at = at % bytes.len();
            bytes[at] = byte;
            check_frames(&bytes);
        }
    }
}
