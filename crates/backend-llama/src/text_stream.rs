//! Turns an answer's bytes into text as they come. It never splits a character, nor lets out the start of a stop string.

use std::{mem, str};

#[derive(Default)]
pub(crate) struct TextStream {
    /// The first bytes of a character whose others have not come.
    incomplete: Vec<u8>,
    /// The text that has not been taken.
    text: String,
    /// How many bytes at the end of `text` may be the start of a stop string.
    held: usize,
}

impl TextStream {
    /// Adds a token's bytes. Returns whether a stop string has come, in which case the text ends before it.
    pub(crate) fn push(&mut self, bytes: &[u8], stops: &[String]) -> bool {
        let start = self.text.len() - self.held;
        self.decode(bytes);
        let recent = &self.text[start..];
        if let Some(stop) = stops.iter().filter_map(|stop| recent.find(stop)).min() {
            self.text.truncate(start + stop);
            self.held = 0;
            return true;
        }
        let mut tails = recent.char_indices().map(|(at, _)| &recent[at..]);
        self.held = tails.find(|tail| stops.iter().any(|stop| stop.starts_with(tail))).map_or(0, str::len);
        false
    }

    fn decode(&mut self, bytes: &[u8]) {
        let bytes = [&mem::take(&mut self.incomplete), bytes].concat();
        let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
            self.incomplete = last.to_vec();
        }
        self.text += &String::from_utf8_lossy(&bytes[..bytes.len() - self.incomplete.len()]);
    }

    /// Releases what was held back. A character that the answer's end cut short is dropped.
    pub(crate) fn finish(&mut self) {
        self.held = 0;
    }

    pub(crate) fn has_text(&self) -> bool {
        self.text.len() > self.held
    }

    pub(crate) fn take(&mut self) -> String {
        self.text.drain(..self.text.len() - self.held).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text after each token, and then the rest.
    fn stream(tokens: &[&[u8]], stops: &[&str]) -> Vec<String> {
        let stops: Vec<String> = stops.iter().map(ToString::to_string).collect();
        let mut stream = TextStream::default();
        let mut texts = Vec::new();
        for token in tokens {
            if stream.push(token, &stops) {
                break;
            }
            texts.push(stream.take());
        }
        stream.finish();
        texts.push(stream.take());
        texts
    }

    #[test]
    fn a_character_comes_whole_or_not_at_all() {
        assert_eq!(stream(&[b"a\xf0\x9f", b"\x8c", b"\x8a\xc3", b"\xa9\xe2"], &[]), ["a", "", "🌊", "é", ""]);
        assert_eq!(stream(&[b"\xff", b"\xe2", b"b"], &[]), ["\u{fffd}", "", "\u{fffd}b", ""]);
    }

    #[test]
    fn the_start_of_a_stop_string_is_held_back_until_it_is_decided() {
        assert_eq!(stream(&[b"one E", b"N", b"D two"], &["END"]), ["one ", "", ""]);
        assert_eq!(stream(&[b"one E", b"N", b"E", b"N"], &["END"]), ["one ", "", "EN", "", "EN"]);
        assert_eq!(stream(&[b"a", b"a", b"a", b"b"], &["aab"]), ["", "", "a", ""]);
        assert_eq!(stream(&[b"one, two. three"], &[".", ","]), ["one"]);
    }
}
