//! A pull parser for JSON. Callers read values straight from the text, so no tree is built.

use std::borrow::Cow;

use nereid_status::{Error, Result};

use crate::RequestSizeLimits;
use crate::limits::too_deep;
use crate::syntax_hints::syntax_hint;

/// A cursor over JSON text.
#[derive(Clone)]
pub(crate) struct JsonScanner<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    max_depth: usize,
    /// Whether errors give the position in the text.
    shows_position: bool,
}

impl<'a> JsonScanner<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self::within(text, &RequestSizeLimits::default())
    }

    pub(crate) fn within(text: &'a [u8], limits: &RequestSizeLimits) -> Self {
        const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
        let at = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Self { text, at, depth: 0, max_depth: limits.max_depth, shows_position: true }
    }

    /// A scanner for JSON that the user never saw, so that a position in it would mean nothing.
    pub(crate) fn of_generated(text: &'a [u8]) -> Self {
        Self { shows_position: false, ..Self::new(text) }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    #[inline]
    pub(crate) fn advance(&mut self, bytes: usize) {
        self.at += bytes;
    }

    /// Skips white space, and returns the next byte without consuming it.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    pub(crate) fn eat_word(&mut self, word: &str) -> bool {
        self.peek();
        let found = self.rest().starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    /// An error that says what should be at the cursor, and what is.
    #[cold]
    pub(crate) fn expected(&self, what: &str) -> Error {
        let rest = self.rest();
        let token = rest.iter().skip(1).take(39).take_while(|byte| !b",:]} \n\r\t".contains(byte)).count() + 1;
        let found = match rest.first() {
            None => "the end of the JSON".into(),
            Some(b'[') => "an array".into(),
            Some(b'{') => "an object".into(),
            Some(byte) if byte.is_ascii_control() => format!("the byte 0x{byte:02x}"),
            Some(_) => format!("`{}`", String::from_utf8_lossy(&rest[..token])),
        };
        if !self.shows_position {
            return Error::invalid(format!("expected {what}, got {found}"));
        }
        let cause = syntax_hint(&self.text[..self.at], rest).map(|cause| format!("; {cause}")).unwrap_or_default();
        Error::invalid(format!("expected {what}, got {found} at byte {}{cause}", self.at))
    }

    pub(crate) fn end(&mut self, what: &str) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err(self.expected(what)))
    }

    fn open(&mut self, bracket: u8, what: &str) -> Result<()> {
        if !self.eat(bracket) {
            return Err(self.expected(what));
        }
        self.depth += 1;
        if self.depth > self.max_depth {
            return Err(too_deep(self.max_depth, self.at));
        }
        Ok(())
    }

    #[inline]
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if !self.eat(close) {
            item(self)?;
            while self.eat(b',') {
                item(self)?;
            }
            if !self.eat(close) {
                return Err(self.expected(&format!("`,` or `{}`", char::from(close))));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    pub(crate) fn array(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.open(b'[', "an array")?;
        self.items(b']', item)
    }

    /// Calls `member` with the cursor on each value. Null members are left out, as serialisers write them for "absent".
    pub(crate) fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.open(b'{', "an object")?;
        self.items(b'}', |json| {
            let key = json.string()?;
            if !json.eat(b':') {
                return Err(json.expected("`:`"));
            }
            if json.eat_word("null") { Ok(()) } else { member(json, &key) }
        })
    }

    /// Calls `leaf` on every value that is not an array, however the arrays around it nest.
    pub(crate) fn leaves(&mut self, leaf: &mut impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.peek() != Some(b'[') {
            return leaf(self);
        }
        self.array(|json| if json.peek() == Some(b'[') { json.leaves(leaf) } else { leaf(json) })
    }

    pub(crate) fn skip_value(&mut self) -> Result<()> {
        self.leaves(&mut Self::skip_leaf)
    }

    /// Like [`JsonScanner::skip_value`], but many times faster: it finds an array's end without validating its
    /// contents.
    pub(crate) fn skip_value_unchecked(&mut self) -> Result<()> {
        if self.peek() != Some(b'[') {
            return self.skip_leaf();
        }
        let mut depth = 0_usize;
        loop {
            self.at += memchr::memchr3(b'[', b']', b'"', self.rest()).unwrap_or(self.rest().len());
            match self.rest().first() {
                Some(b'"') => drop(self.string()?),
                Some(b'[') => {
                    self.at += 1;
                    depth += 1;
                }
                Some(_) => {
                    self.at += 1;
                    depth -= 1;
                }
                None => return Err(self.expected("`]`")),
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    pub(crate) fn skip_leaf(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'{') => self.object(|json, _| json.skip_value()),
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9') => {
                let in_number = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                self.advance(self.rest().iter().take_while(in_number).count());
                Ok(())
            }
            _ if ["true", "false", "null", "NaN", "Infinity"].iter().any(|word| self.eat_word(word)) => Ok(()),
            _ => Err(self.expected("a JSON value")),
        }
    }

    pub(crate) fn boolean(&mut self) -> Result<bool> {
        if self.eat_word("true") {
            Ok(true)
        } else if self.eat_word("false") {
            Ok(false)
        } else {
            Err(self.expected("true or false"))
        }
    }

    pub(crate) fn string(&mut self) -> Result<Cow<'a, str>> {
        if !self.eat(b'"') {
            return Err(self.expected("a string"));
        }
        let mut text = Cow::Borrowed(self.unescaped_run()?);
        loop {
            match self.rest().first() {
                Some(b'"') => break,
                Some(b'\\') => {
                    let text = text.to_mut();
                    text.push(self.escape()?);
                    text.push_str(self.unescaped_run()?);
                }
                _ => return Err(self.expected("the string's closing quote (control characters must be escaped)")),
            }
        }
        self.at += 1;
        Ok(text)
    }

    fn unescaped_run(&mut self) -> Result<&'a str> {
        let length = self.rest().iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count();
        let run = str::from_utf8(&self.rest()[..length]).map_err(|error| {
            let at = self.at + error.valid_up_to();
            Error::invalid(format!("the JSON is not UTF-8 at byte {at}; send other bytes as binary data"))
        })?;
        self.at += length;
        Ok(run)
    }

    fn escape(&mut self) -> Result<char> {
        let (escaped, length) = match self.rest().get(1) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => (Some(char::from(byte)), 2),
            Some(b'b') => (Some('\x08'), 2),
            Some(b'f') => (Some('\x0c'), 2),
            Some(b'n') => (Some('\n'), 2),
            Some(b'r') => (Some('\r'), 2),
            Some(b't') => (Some('\t'), 2),
            _ => {
                let units = [0, 6].into_iter().map_while(|offset| utf16_escape(self.rest().get(offset..)?));
                let escaped = char::decode_utf16(units).next().and_then(Result::ok);
                (escaped, 6 * escaped.map_or(0, char::len_utf16))
            }
        };
        let escaped = escaped.ok_or_else(|| self.expected("a valid escape sequence"))?;
        self.at += length;
        Ok(escaped)
    }
}

fn utf16_escape(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
