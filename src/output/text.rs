//! Keeps text from users' files text, wherever it is printed.

use std::borrow::Cow;

/// Control characters, and those that reorder the text around them.
fn is_dangerous(character: char) -> bool {
    character.is_control() && character != '\t'
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the `unwanted` characters in a way that is also valid in a JSON string.
fn escape(text: &str, unwanted: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&unwanted) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if unwanted(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// For a terminal, on one line.
pub fn line(text: &str) -> Cow<'_, str> {
    escape(text, is_dangerous)
}

/// For a terminal, keeping line breaks.
pub fn lines(text: &str) -> Cow<'_, str> {
    escape(text, |character| character != '\n' && is_dangerous(character))
}

/// For XML text or a quoted attribute.
pub fn xml(text: &str) -> String {
    let forbidden = |character| {
        character != '\n' && is_dangerous(character) || matches!(character, '\u{fffe}' | '\u{ffff}')
    };
    escape(text, forbidden)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// For a cell of a Markdown table.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in lines(text.trim_end()).chars() {
        match character {
            '\n' => escaped.push_str("<br>"),
            '\\' | '|' | '`' | '*' | '_' | '~' | '[' | ']' | '<' | '>' | '&' | '$' => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// For a cell of a table on a pull request, where plain text could still mention people or be a link.
pub fn markdown_code(text: &str) -> String {
    let text = words(text);
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    // Readers disagree on whether a second backslash takes the effect from the first.
    let text = line(&text).replace("\\|", "\\ |").replace('|', "\\|");
    if text.is_empty() { text } else { format!("{fence} {text} {fence}") }
}

/// With one space between its words.
pub fn words(text: &str) -> String {
    let is_tidy =
        text.bytes().all(|it| it.is_ascii_graphic() || it == b' ') && !text.contains("  ");
    if is_tidy { text.trim().into() } else { Vec::from_iter(text.split_whitespace()).join(" ") }
}

/// For a field of a CSV file. A spreadsheet would run one that starts like a formula.
pub fn csv(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let field = format!("{guard}{}", lines(text));
    if field.contains([',', '"', '\n']) {
        format!("\"{}\"", field.replace('"', "\"\""))
    } else {
        field
    }
}

/// `1 policy`, `2 policies`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_no_control_characters() {
        assert_eq!(lines("a\u{1b}[2J\r\u{9b}\u{202e}\n한"), "a\\u001b[2J\\u000d\\u009b\\u202e\n한");
        assert_eq!(line("a\nb"), "a\\u000ab");
    }

    #[test]
    fn markup_gets_no_markup() {
        assert_eq!(xml("]]><a b=\"&\">\0"), "]]&gt;&lt;a b=&quot;&amp;&quot;&gt;\\u0000");
        assert_eq!(markdown("a|b\n<img> [x](y)"), "a\\|b<br>\\<img\\> \\[x\\](y)");
    }
}
