//! The small languages inside strings. An input is a letter that picks one, and up to three lines.
#![no_main]

use jiff::Timestamp;
use kanon_api::trust::SecretName;
use kanon_engine::KindSelector;
use kanon_engine::checks::Schedule;
use kanon_value::{ImageReference, Quantity, duration, go, re2, wildcard, x509};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((language, text)) = input.split_at_checked(1) else { return };
    let mut lines = text.splitn(3, '\n');
    let [first, second, third] = [(); 3].map(|()| lines.next().unwrap_or_default());
    match language {
        "q" => quantities(first, second),
        "d" => {
            if let Ok(length) = duration::parse(first) {
                assert_eq!(duration::parse(&duration::format(length)).unwrap(), length);
            }
        }
        "i" => {
            if let Ok(image) = ImageReference::parse(first, "docker.io") {
                let again = ImageReference::parse(&image.to_string(), "other.test");
                assert!(
                    again.is_ok_and(|it| it.repository() == image.repository())
                        || first.len() > 200
                );
            }
        }
        "w" => {
            let [pattern, text] = [first, second].map(|it| it.chars().take(64).collect::<Vec<_>>());
            let found = wildcard::matches(&String::from_iter(&pattern), &String::from_iter(&text));
            assert_eq!(found, matches_by_table(&pattern, &text));
        }
        "r" => {
            if let Ok(regex) = re2::compile(first) {
                assert!(re2::check(first).is_ok());
                let _ = re2::replace_all(&regex, second, third, &Default::default());
                let _ = re2::random_text(first, 1, &Default::default());
            }
        }
        "c" => {
            let now = Timestamp::constant(1_700_000_000, 0);
            let next = first.parse::<Schedule>().ok().and_then(|it| it.next_after(now));
            assert!(next.is_none_or(|next| next > now));
        }
        "k" => drop((
            KindSelector::parse(first).to_string(),
            SecretName::parse(first, ""),
            go::quote(first),
        )),
        "x" => drop((x509::decode(text), x509::decode_for_cel(text))),
        _ => {}
    }
});

fn quantities(left: &str, right: &str) {
    let (Ok(left), Ok(right)) = (left.parse::<Quantity>(), right.parse::<Quantity>()) else {
        return;
    };
    assert_eq!((left - right).sign(), left.cmp(&right) as i64);
    assert_eq!((left * right).sign(), left.sign() * right.sign());
    for result in [left, left + right, left * right].into_iter().chain(left.checked_div(right)) {
        drop((result.to_string(), result.as_i64(), result.as_f64()));
    }
}

/// The textbook algorithm: `row[n]` says whether the pattern so far matches the first `n` characters.
fn matches_by_table(pattern: &[char], text: &[char]) -> bool {
    let mut row: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for &symbol in pattern {
        let matches = |length: usize| match symbol {
            '*' => row[..=length].contains(&true),
            _ => length > 0 && row[length - 1] && (symbol == '?' || symbol == text[length - 1]),
        };
        row = (0..=text.len()).map(matches).collect();
    }
    row[text.len()]
}
