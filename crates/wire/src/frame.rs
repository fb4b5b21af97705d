//! A connection opens with a greeting that names the version. Each message after it is a
//! little-endian `u32` length and that many bytes of postcard.

use std::io::{self, Read};

use serde::Serialize;

use crate::Message;

pub const MAX_FRAME_BYTES: usize = 64 << 10;

/// Its version is raised with every change to the encoding of what follows the greeting.
#[derive(Clone, Copy)]
pub struct Protocol {
    magic: [u8; 4],
    version: u32,
}

impl Protocol {
    /// [`Message`]s, from an agent to `run` or `profile`.
    pub const REPORT: Self = Self { magic: *b"WGAG", version: 3 };
    /// The types of [`daemon`](crate::daemon). Only the one who connects greets.
    pub const DAEMON: Self = Self { magic: *b"WGAD", version: 1 };
    /// From `warpgauge profile` to the daemon, on the same socket.
    pub const PROFILE: Self = Self { magic: *b"WGPR", version: 1 };

    pub fn greeting(self) -> Vec<u8> {
        [self.magic, self.version.to_le_bytes()].concat()
    }

    pub fn check(self, greeting: [[u8; 4]; 2]) -> Result<(), FrameError> {
        match (greeting[0] == self.magic, u32::from_le_bytes(greeting[1])) {
            (false, _) => Err(FrameError::NotAnAgent),
            (true, theirs) if theirs == self.version => Ok(()),
            (true, theirs) => Err(FrameError::Version { theirs, ours: self.version }),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the peer is not a warpgauge agent")]
    NotAnAgent,
    #[error("the agent speaks version {theirs} of the protocol, and this program version {ours}")]
    Version { theirs: u32, ours: u32 },
    #[error("a message of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLong(usize),
    #[error("a message is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Appends one frame to `out`, or nothing on error.
pub fn encode(message: &impl Serialize, out: &mut Vec<u8>) -> Result<(), FrameError> {
    let body = postcard::to_stdvec(message)?;
    if body.len() > MAX_FRAME_BYTES {
        return Err(FrameError::TooLong(body.len()));
    }
    out.extend((body.len() as u32).to_le_bytes());
    out.extend(body);
    Ok(())
}

/// Takes the first frame off `bytes`. `None` leaves them as they are: the frame is not whole yet.
pub fn decode<'a, T: serde::Deserialize<'a>>(
    bytes: &mut &'a [u8],
) -> Result<Option<T>, FrameError> {
    let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let Some((body, rest)) = rest.split_at_checked(body_length(*length)?) else { return Ok(None) };
    *bytes = rest;
    Ok(Some(postcard::from_bytes(body)?))
}

fn body_length(word: [u8; 4]) -> Result<usize, FrameError> {
    match u32::from_le_bytes(word) as usize {
        length @ ..=MAX_FRAME_BYTES => Ok(length),
        length => Err(FrameError::TooLong(length)),
    }
}

/// Reads one agent's messages, in memory bounded by [`MAX_FRAME_BYTES`] whatever it is sent.
pub struct Reader<R> {
    source: R,
    greeted: bool,
    body: Vec<u8>,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source, greeted: false, body: Vec::new() }
    }

    /// `None` at the end, also within a frame: that is how a killed process leaves.
    pub fn message(&mut self) -> Result<Option<Message>, FrameError> {
        match self.frame() {
            Err(FrameError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            result => result.map(Some),
        }
    }

    fn frame(&mut self) -> Result<Message, FrameError> {
        if !self.greeted {
            Protocol::REPORT.check([self.word()?, self.word()?])?;
            self.greeted = true;
        }
        let length = body_length(self.word()?)?;
        self.body.resize(length, 0);
        self.source.read_exact(&mut self.body)?;
        Ok(postcard::from_bytes(&self.body)?)
    }

    fn word(&mut self) -> io::Result<[u8; 4]> {
        let mut word = [0; 4];
        self.source.read_exact(&mut word).map(|()| word)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::*;

    fn read_all(bytes: &[u8]) -> Result<Vec<Message>, FrameError> {
        let mut reader = Reader::new(bytes);
        std::iter::from_fn(|| reader.message().transpose()).collect()
    }

    fn stream_of(messages: &[Message]) -> Vec<u8> {
        let mut bytes = Protocol::REPORT.greeting();
        for message in messages {
            encode(message, &mut bytes).unwrap();
        }
        bytes
    }

    fn named(mangled: String) -> Message {
        let kernel = KernelId(7);
        Message::KernelName { kernel, mangled }
    }

    #[test]
    fn strangers_other_versions_and_long_frames_are_refused() {
        let error = |bytes: &[u8]| read_all(bytes).unwrap_err();
        assert!(matches!(error(b"GET / HTTP"), FrameError::NotAnAgent));
        assert!(matches!(error(b"WGAG\x09\0\0\0"), FrameError::Version { theirs: 9, .. }));
        let long = [Protocol::REPORT.greeting(), vec![0xff; 4]].concat();
        assert!(matches!(error(&long), FrameError::TooLong(_)));
    }

    #[test]
    fn the_largest_messages_fit_a_frame() {
        let span = Span {
            work: Work::Kernel(KernelId(u32::MAX)),
            device: Device(u32::MAX),
            stream: u32::MAX,
            during: Interval { start: u64::MAX, end: u64::MAX },
            bytes: u64::MAX,
        };
        let largest = [
            Message::Timeline(vec![span; MAX_SPANS_PER_MESSAGE]),
            named("\u{fffd}".repeat(MAX_NAME_BYTES)),
        ];
        assert_eq!(read_all(&stream_of(&largest)).unwrap(), largest);
        let over = named("x".repeat(MAX_FRAME_BYTES));
        assert!(encode(&over, &mut Vec::new()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_stream_cut_anywhere_gives_its_whole_messages(
            names in prop::collection::vec(".{0,20}", 0..8),
            cut in 0..400usize,
        ) {
            let sent: Vec<_> = names.into_iter().map(named).collect();
            let bytes = stream_of(&sent);
            let whole = (1..=sent.len()).filter(|&n| stream_of(&sent[..n]).len() <= cut).count();
            prop_assert_eq!(read_all(&bytes[..cut.min(bytes.len())]).unwrap(), &sent[..whole]);
        }

        #[test]
        fn any_body_is_a_message_or_malformed(tag in 0..20u8, rest: Vec<u8>) {
            let length = (rest.len() as u32 + 1).to_le_bytes().to_vec();
            match read_all(&[Protocol::REPORT.greeting(), length, vec![tag], rest].concat()) {
                Ok(messages) => prop_assert_eq!(read_all(&stream_of(&messages)).unwrap(), messages),
                Err(error) => prop_assert!(matches!(error, FrameError::Malformed(_))),
            }
        }
    }
}
