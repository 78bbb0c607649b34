//! Doc comments. The text of an IDL comment stays text: never a doctest, a link or HTML.

use proc_macro2::TokenStream;
use quote::quote;

use super::Emitter;
use crate::model::Id;
use crate::syntax::Doc;

/// One line of Markdown.
pub fn line(markdown: &str) -> TokenStream {
    let text = if markdown.is_empty() { String::new() } else { format!(" {markdown}") };
    quote!(#[doc = #text])
}

/// The comment, or else the line of Markdown.
fn or(doc: &Doc, otherwise: &str) -> TokenStream {
    match doc {
        Some(text) => text.lines().map(|text| line(&escaped(text))).collect(),
        None => line(otherwise),
    }
}

/// For a field or a variant.
pub fn part(doc: &Doc, name: &str) -> TokenStream {
    or(doc, &format!("`{name}` in the IDL."))
}

/// The comment if there is one, and then the line of Markdown.
pub fn and(doc: &Doc, last: &str) -> TokenStream {
    let comment = doc.is_some().then(|| [or(doc, ""), line("")]);
    comment.into_iter().flatten().chain([line(last)]).collect()
}

/// Leaves only `code` in single backticks its meaning.
fn escaped(text: &str) -> String {
    // rustc refuses the marks that reverse text, and clippy refuses tabs.
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let characters: Vec<_> = text.replace(is_unsafe, " ").trim().chars().collect();
    let has_code = text.matches('`').count() % 2 == 0 && !text.contains("``");
    let first_symbol = characters.iter().position(|it| !it.is_ascii_digit());
    let is_word = |at: usize| characters.get(at).is_some_and(|it| it.is_alphanumeric());

    let (mut escaped, mut is_in_code) = (String::new(), false);
    for (at, &character) in characters.iter().enumerate() {
        is_in_code ^= has_code && character == '`';
        let is_markup = match character {
            '`' => !has_code,
            '\\' | '*' | '[' | ']' | '<' | '>' | '|' | '~' | '&' => true,
            '_' => !(is_word(at.wrapping_sub(1)) && is_word(at + 1)),
            // Headings and lists.
            '#' | '-' | '+' | '=' => at == 0,
            '.' | ')' => first_symbol == Some(at),
            _ => false,
        };
        escaped.extend((is_markup && !is_in_code).then_some('\\'));
        escaped.push(character);
    }
    escaped
}

impl Emitter<'_> {
    pub(super) fn doc(self, id: Id) -> TokenStream {
        let (name, noun) = (self.model.scoped_name(id), self.model[id].kind.noun());
        or(&self.model[id].doc, &format!("`{name}`, {noun} of the IDL."))
    }
}
