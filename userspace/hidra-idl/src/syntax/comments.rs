//! Takes the markers and the decoration off comments.

use super::Doc;

/// The words of some adjacent comments, line by line. A line without words parts paragraphs.
pub fn text<'a>(comments: impl IntoIterator<Item = &'a str>) -> Doc {
    let mut lines: Vec<_> = comments.into_iter().flat_map(lines).collect();
    lines.dedup_by(|line, previous| line.is_empty() && previous.is_empty());
    let text = lines.join("\n");
    Some(text.trim()).filter(|text| !text.is_empty()).map(Into::into)
}

fn lines(comment: &str) -> impl Iterator<Item = &str> {
    let (opening, body) = comment.split_at(2);
    let (body, margin) = match opening {
        "//" => (body, '/'),
        _ => (body[..body.len() - 2].trim_end_matches('*'), '*'),
    };
    // Doxygen writes `//!` and `///<`.
    let body = body.trim_start_matches(margin);
    let body = body.strip_prefix(['!', '<']).unwrap_or(body);
    body.lines().map(move |line| {
        let line = line.trim().trim_start_matches(margin);
        // The right side of a box.
        let line = line.trim_end_matches(margin).strip_suffix([' ', '\t']).unwrap_or(line);
        Some(line.trim()).filter(|line| line.contains(char::is_alphanumeric)).unwrap_or_default()
    })
}
