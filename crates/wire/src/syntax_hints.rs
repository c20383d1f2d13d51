//! Hints that explain common JSON syntax errors.

/// Prefixes which show that the whole body is something other than JSON, each with its hint.
const BODY_HINTS: [(&[u8], &str); 9] = [
    (b"\xFF\xFE", UTF16),
    (b"\xFE\xFF", UTF16),
    (b"\0{", UTF16),
    (b"\x1F\x8B", "the body is gzip; send Content-Encoding: gzip with it"),
    (b"--", "the body is a multipart form; send the JSON alone, as with curl -d"),
    (b"%7B", "the body is URL-encoded; send the JSON as it is"),
    (b"```", "remove the Markdown fence around the JSON"),
    (b"@", "this is the name of a file; curl reads one only with -d or --data-binary"),
    (b"\"{", "the JSON was encoded twice; pass the object, and not its text"),
];

const UTF16: &str = "the body is UTF-16, as Windows PowerShell writes files; send UTF-8";
const CURLY: &str = "JSON takes straight quotes, and this one is curly";
const COMMENT: &str = "JSON has no comments";
const PYTHON: &str = "that is Python's spelling; use json.dumps, and not str";

/// Tokens that are often written in JSON by mistake, each with its hint.
const TOKEN_HINTS: [(&str, &str); 10] = [
    ("'", "JSON takes double quotes; in Python use json.dumps, and in cmd.exe put the body in a file"),
    ("“", CURLY),
    ("”", CURLY),
    ("\u{a0}", "that is a no-break space; retype it as a plain one"),
    ("//", COMMENT),
    ("/*", COMMENT),
    ("#", COMMENT),
    ("True", PYTHON),
    ("False", PYTHON),
    ("None", PYTHON),
];

/// The likely cause of a syntax error, given the text before it and the text from it on.
pub(crate) fn syntax_hint(before: &[u8], rest: &[u8]) -> Option<&'static str> {
    let body = BODY_HINTS.iter().find(|(start, _)| rest.starts_with(start)).map(|&(_, cause)| cause);
    match (before.trim_ascii_end(), rest) {
        ([], _) if body.is_some() => body,
        (b"{", [0, ..]) => Some(UTF16),
        ([.., b','], [b']' | b'}', ..]) => Some("JSON allows no comma before a closing bracket"),
        (b"{", [b'a'..=b'z', ..]) => Some("names need double quotes, which a shell may have removed"),
        _ => TOKEN_HINTS.iter().find(|(start, _)| rest.starts_with(start.as_bytes())).map(|&(_, cause)| cause),
    }
}
