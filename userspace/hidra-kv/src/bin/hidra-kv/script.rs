//! Splits the input of `batch` into requests, and those into words, with a shell's quoting.
//!
//! A quoted value may span lines, and the next request must be answered before more is read. So
//! this scans a stream, where the libraries for shell words need the whole text.

use std::io::{self, BufRead};
use std::mem;

use crate::words::MAX_WORDS;

/// The largest key and value fit, even if each of their bytes is quoted as `'\''`.
pub const MAX_REQUEST_BYTES: usize = 17 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const DOLLAR_QUOTE: &str = "$'...' is not supported; write the text itself between quotes";
const LONE_CR: &str = "it has a lone CR; save the file with LF or CRLF";

/// A request's words, or why they cannot be read.
pub struct Entry {
    /// Where it begins, counted from 1.
    pub line: u64,
    pub words: Result<Vec<String>, String>,
}

/// Yields the requests, and skips blank lines and comments.
pub struct Script<R> {
    input: R,
    lines_read: u64,
    /// Whether the last request ended with CRLF.
    has_crlf: bool,
    /// Behind a request that is too long, nothing tells where the next one begins.
    is_abandoned: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Between,
    Comment,
    Bare,
    SingleQuoted,
    DoubleQuoted,
    /// In `$'...'`, whose escapes differ from shell to shell.
    DollarQuoted,
}

#[derive(Default)]
struct Scanner {
    state: State,
    /// The last line ended with a backslash.
    is_continued: bool,
    /// Why the request will be refused, once its end is found.
    fault: Option<&'static str>,
    words: Vec<Vec<u8>>,
    word: Vec<u8>,
}

impl<R: BufRead> Script<R> {
    pub fn new(input: R) -> Self {
        Self { input, lines_read: 0, has_crlf: false, is_abandoned: false }
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        while !self.is_abandoned && !self.input.fill_buf()?.is_empty() {
            let line = self.lines_read + 1;
            let words = self.read_request()?;
            if !words.as_ref().is_ok_and(Vec::is_empty) {
                return Ok(Some(Entry { line, words }));
            }
        }
        Ok(None)
    }

    fn read_request(&mut self) -> io::Result<Result<Vec<String>, String>> {
        let mut input = io::Read::take(&mut self.input, MAX_REQUEST_BYTES as u64 + 1);
        let (mut scanner, mut line) = (Scanner::default(), Vec::new());
        loop {
            line.clear();
            if input.read_until(b'\n', &mut line)? == 0 {
                let cause = match scanner.is_continued {
                    true => "the input ends behind a backslash",
                    false => "a quote is not closed",
                };
                return Ok(Err(cause.into()));
            }
            self.lines_read += 1;
            if input.limit() == 0 {
                self.is_abandoned = true;
                let limit = MAX_REQUEST_BYTES >> 20;
                return Ok(Err(format!("it is longer than {limit} MiB, so the batch ends here")));
            }
            let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
            let ending = &line[text.len()..];
            let is_first = scanner.is_blank();
            let text = text.strip_prefix(BYTE_ORDER_MARK).filter(|_| is_first).unwrap_or(text);
            if scanner.scan(text, ending) {
                self.has_crlf = if ending.is_empty() { self.has_crlf } else { ending == b"\r\n" };
                return Ok(scanner.finish(self.has_crlf));
            }
        }
    }
}

impl Scanner {
    fn is_blank(&self) -> bool {
        self.state == State::Between && self.words.is_empty()
    }

    /// Takes a line, and says whether that completes the request.
    fn scan(&mut self, text: &[u8], ending: &[u8]) -> bool {
        use State::*;
        self.is_continued = false;
        let mut bytes = text.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            match (self.state, byte) {
                (Between | Bare | Comment, b'\r') => self.fault = Some(LONE_CR),
                (Comment, _) | (Between, b' ' | b'\t') => {}
                (Between, b'#') => self.state = Comment,
                (Bare, b' ' | b'\t') => self.end_word(),
                (Between | Bare, b'$') if bytes.next_if_eq(&b'\'').is_some() => {
                    (self.state, self.fault) = (DollarQuoted, Some(DOLLAR_QUOTE));
                }
                (DollarQuoted, b'\\') => _ = bytes.next(),
                (Between | Bare, b'\'') => self.state = SingleQuoted,
                (Between | Bare, b'"') => self.state = DoubleQuoted,
                (SingleQuoted | DollarQuoted, b'\'') | (DoubleQuoted, b'"') => self.state = Bare,
                (Between | Bare | DoubleQuoted, b'\\') => match bytes.next() {
                    None => self.is_continued = true,
                    Some(next) if self.state == DoubleQuoted && !b"$`\"\\".contains(&next) => {
                        self.word.extend([byte, next]);
                    }
                    Some(next) => self.push(next),
                },
                _ => self.push(byte),
            }
        }
        match self.state {
            _ if self.is_continued => return false,
            SingleQuoted | DoubleQuoted | DollarQuoted => {
                self.word.extend(ending);
                return false;
            }
            Bare => self.end_word(),
            Between | Comment => {}
        }
        true
    }

    fn push(&mut self, byte: u8) {
        self.word.push(byte);
        if self.state == State::Between {
            self.state = State::Bare;
        }
    }

    fn end_word(&mut self) {
        let word = mem::take(&mut self.word);
        self.words.extend((self.words.len() <= MAX_WORDS).then_some(word));
        self.state = State::Between;
    }

    /// In a file that was saved with CRLF, the line breaks inside a value were converted too.
    fn finish(self, has_crlf: bool) -> Result<Vec<String>, String> {
        if let Some(fault) = self.fault {
            return Err(fault.into());
        }
        if self.words.len() > MAX_WORDS {
            return Err("it has too many words; quote a value that has spaces".into());
        }
        let text = |word| match String::from_utf8(word) {
            Ok(text) if has_crlf => Ok(text.replace("\r\n", "\n")),
            Ok(text) => Ok(text),
            Err(_) => Err("it is not UTF-8".into()),
        };
        self.words.into_iter().map(text).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Read};

    use super::*;

    /// Each entry as its line, and then its words or its error.
    fn entries(input: impl Read) -> Vec<String> {
        let mut script = Script::new(BufReader::new(input));
        let entries = std::iter::from_fn(|| script.next_entry().unwrap());
        let text = |Entry { line, words }: Entry| match words {
            Ok(words) => format!("{line}: {}", words.join("|")),
            Err(cause) => format!("{line}! {cause}"),
        };
        entries.map(text).collect()
    }

    #[test]
    fn words_are_split_as_a_shell_does_whatever_the_line_ending() {
        let script = "# it's a comment\n\nput 'a b' c\\ d#e # more\n\
            put a \"one\ndelete keep\n\\\"\\n\"\nput \\\n  '' 'x\\\n'\"y\\\nz\"\nput a '\n'";
        let expected = [
            "3: put|a b|c d#e",
            "4: put|a|one\ndelete keep\n\"\\n",
            "7: put||x\\\nyz",
            "11: put|a|\n",
        ];
        assert_eq!(entries(script.as_bytes()), expected);
        let saved = format!("\u{feff}{}", script.replace('\n', "\r\n"));
        assert_eq!(entries(saved.as_bytes()), expected);
    }

    #[test]
    fn any_text_comes_back_from_its_quoted_form() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['a', 'é', ' ', '\t', '\r', '\n', '\'', '"', '\\', '#', '$', '\u{feff}'];
        for _ in 0..2000 {
            let length = random.usize(..8);
            let text: String = (0..length).filter_map(|_| random.choice(alphabet)).collect();
            let single = text.replace('\'', r"'\''");
            let double = text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
            let script = format!("put '{single}' \"{double}\"\n");
            assert_eq!(entries(script.as_bytes()), [format!("1: put|{text}|{text}")]);
        }
    }

    #[test]
    fn a_bad_request_is_refused_whole_and_the_next_is_read() {
        let many = "a ".repeat(MAX_WORDS + 1);
        let script =
            [b"put a '\xe9\ndelete b'\nget c # \xe9\n", many.as_bytes(), b"\nget 'd\nget e"];
        let expected = [
            "1! it is not UTF-8",
            "3: get|c",
            "4! it has too many words; quote a value that has spaces",
            "5! a quote is not closed",
        ];
        assert_eq!(entries(&script.concat()[..]), expected);
        let refusal = "1! $'...' is not supported; write the text itself between quotes";
        assert_eq!(entries(&b"put a $'b\\'\ndelete c'\nget $d"[..]), [refusal, "3: get|$d"]);
        assert_eq!(entries(&b"# a\rput b c\r"[..]), [format!("1! {LONE_CR}")]);
        assert_eq!(entries(&b"delete a\\"[..]), ["1! the input ends behind a backslash"]);
    }

    #[test]
    fn an_endless_request_ends_the_batch() {
        for (start, filler) in [("", b'a'), ("", b' '), ("#", b'a'), ("put a '", b'\n')] {
            let input = b"get a\n".chain(start.as_bytes()).chain(io::repeat(filler));
            let refusal = "2! it is longer than 17 MiB, so the batch ends here";
            assert_eq!(entries(input), ["1: get|a", refusal]);
        }
    }
}
