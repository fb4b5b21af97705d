//! Compresses a page while it is being written, so that the whole text is never in memory.

use flate2::{Compress, Compression, FlushCompress};

/// Each piece is compressed by itself, and is smaller than zlib's 64 KiB buffer. zlib then never
/// slides its tables, which would take three times as long as all the rest.
const MOST_PIECE_BYTES: usize = 60 << 10;
/// Leaves room for the line that crosses it.
pub const PIECE_BYTES: usize = 48 << 10;
const WINDOW_BITS: u8 = 15;

pub struct Gzip {
    zlib: Compress,
    body: Vec<u8>,
}

impl Gzip {
    pub fn with_capacity(bytes: usize) -> Self {
        let zlib = Compress::new_gzip(Compression::fast(), WINDOW_BITS);
        Self { zlib, body: Vec::with_capacity(bytes) }
    }

    /// Takes the text away, if there is enough of it.
    pub fn offer(&mut self, text: &mut String) {
        if text.len() >= PIECE_BYTES {
            self.write(text);
            text.clear();
        }
    }

    pub fn finish(mut self, rest: &str) -> Vec<u8> {
        self.write(rest);
        self.compress(&[], FlushCompress::Finish);
        self.body
    }

    fn write(&mut self, text: &str) {
        for piece in text.as_bytes().chunks(MOST_PIECE_BYTES) {
            self.compress(piece, FlushCompress::Full);
        }
    }

    fn compress(&mut self, piece: &[u8], flush: FlushCompress) {
        // At worst a byte takes nine bits, so one call always does it all.
        self.body.reserve(piece.len() * 9 / 8 + 64);
        self.zlib.compress_vec(piece, &mut self.body, flush).expect("the stream is open");
    }
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;

    use flate2::read::GzDecoder;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

        #[test]
        fn any_text_comes_back(lengths in prop::collection::vec(0..40_000_usize, 0..5), mut state in 1_u32..) {
            // Characters of three bytes, in an order that does not compress.
            let mut letter = || {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                char::from_u32(0x4000 + (state >> 17)).unwrap()
            };
            let (mut gzip, mut text, mut whole) = (Gzip::with_capacity(0), String::new(), String::new());
            for length in lengths {
                let line: String = (0..length).map(|_| letter()).collect();
                text += &line;
                whole += &line;
                gzip.offer(&mut text);
            }
            prop_assert!(read_to_string(GzDecoder::new(&gzip.finish(&text)[..])).unwrap() == whole);
        }
    }
}
