//! Estimates a pattern's automaton from its text, so that building it can be paid for beforehand.

const UNICODE_CLASS: usize = 400;
const WIDE_RANGE: usize = 2_000;
const MAX_REPEAT: usize = 1_000;

/// About how many states the automaton has, which decides what it costs to build and to run.
pub(super) fn states(pattern: &str) -> usize {
    let mut enclosing = Vec::new();
    let (mut total, mut last) = (0usize, 1usize);
    let mut rest = pattern.as_bytes();
    while let Some(byte) = rest.split_off_first() {
        last = match byte {
            b'(' => {
                enclosing.push(std::mem::take(&mut total));
                continue;
            }
            b')' => std::mem::replace(&mut total, enclosing.pop().unwrap_or(0)),
            b'\\' => escape(&mut rest),
            b'[' => class(&mut rest),
            b'{' => last.saturating_mul(repeats(&mut rest)),
            _ => 1,
        };
        total = total.saturating_add(last);
    }
    enclosing.into_iter().fold(total, usize::saturating_add)
}

/// What ignoring case may add to building the automaton, in states: a range beyond ASCII is gone
/// through character by character.
pub(super) fn folding(pattern: &str) -> usize {
    let ignores_case =
        |flags: &str| flags.bytes().take_while(|it| b"imsU".contains(it)).any(|it| it == b'i');
    if !pattern.split("(?").skip(1).any(ignores_case) {
        return 0;
    }
    let is_wide =
        |end: &&str| end.starts_with(r"\x{") || end.starts_with(|it: char| !it.is_ascii());
    WIDE_RANGE * pattern.split('-').skip(1).filter(is_wide).count()
}

fn escape(rest: &mut &[u8]) -> usize {
    if !matches!(rest.split_off_first(), Some(b'p' | b'P')) {
        return 1;
    }
    if rest.split_off_first() == Some(&b'{') {
        while rest.split_off_first().is_some_and(|byte| *byte != b'}') {}
    }
    UNICODE_CLASS
}

fn class(rest: &mut &[u8]) -> usize {
    let mut size = 1;
    while let Some(byte) = rest.split_off_first().filter(|byte| **byte != b']') {
        size += match byte {
            b'\\' => escape(rest) - 1,
            b'[' if rest.starts_with(b":") => {
                while rest.split_off_first().is_some_and(|byte| *byte != b']') {}
                0
            }
            _ => usize::from(!byte.is_ascii()),
        };
    }
    size
}

/// The last number in `{2}` or `{2,5}`, or the only one in `{2,}`.
fn repeats(rest: &mut &[u8]) -> usize {
    let (mut most, mut count) = (1, 0);
    while let [byte @ (b'0'..=b'9' | b','), after @ ..] = rest {
        count =
            if *byte == b',' { 0 } else { (count * 10 + usize::from(byte - b'0')).min(MAX_REPEAT) };
        (most, *rest) = (most.max(count), after);
    }
    *rest = rest.strip_prefix(b"}").unwrap_or(rest);
    most
}

#[cfg(test)]
#[test]
fn repetition_multiplies_what_it_follows() {
    assert!(states("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$") < 200);
    for large in [r"\pL{100}", r"\p{Greek}{100,}", r"[[:digit:]\pL]{1,100}", r"(a(\pL){10}){10}"] {
        assert!(states(large) >= 100 * UNICODE_CLASS, "{large}");
    }
}
