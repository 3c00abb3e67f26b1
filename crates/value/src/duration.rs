//! Durations as Go writes them, such as `1h30m` or `1.5s`, counted in nanoseconds.

use crate::Str;
use crate::go::quote;
use crate::scan::take_while;

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("time: invalid duration {}", quote(.0))]
    Invalid(Str),
    #[error("time: missing unit in duration {}", quote(.0))]
    MissingUnit(Str),
    #[error("time: unknown unit {} in duration {}", quote(.unit), quote(.text))]
    UnknownUnit { unit: Str, text: Str },
}

pub fn parse(text: &str) -> Result<i64, DurationError> {
    let invalid = || DurationError::Invalid(text.into());
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    match rest {
        "" => return Err(invalid()),
        "0" => return Ok(0),
        _ => {}
    }
    let mut total = 0i128;
    while !rest.is_empty() {
        let whole = take_while(&mut rest, |c| c.is_ascii_digit());
        let mut fraction = "";
        if let Some(after_point) = rest.strip_prefix('.') {
            rest = after_point;
            fraction = take_while(&mut rest, |c| c.is_ascii_digit());
        }
        let whole: u64 = match (whole, fraction) {
            ("", "") => return Err(invalid()),
            ("", _) => 0,
            _ => whole.parse().map_err(|_| invalid())?,
        };
        let unit = match take_while(&mut rest, |c| c != '.' && !c.is_ascii_digit()) {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            "" => return Err(DurationError::MissingUnit(text.into())),
            unit => {
                return Err(DurationError::UnknownUnit { unit: unit.into(), text: text.into() });
            }
        };
        total += i128::from(whole) * i128::from(unit) + fraction_of(unit, fraction);
        if total > 1 << 63 {
            return Err(invalid());
        }
    }
    i64::try_from(if text.starts_with('-') { -total } else { total }).map_err(|_| invalid())
}

fn fraction_of(unit: u64, digits: &str) -> i128 {
    let (numerator, denominator) =
        digits.bytes().take(18).fold((0u64, 1f64), |(numerator, denominator), digit| {
            (numerator * 10 + u64::from(digit - b'0'), denominator * 10.0)
        });
    (numerator as f64 * (unit as f64 / denominator)) as i128
}

pub fn format(nanoseconds: i64) -> String {
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let size = nanoseconds.unsigned_abs();
    let seconds = || decimal(size % (60 * SECOND), 9);
    match (size / (60 * SECOND), size) {
        (_, 0) => "0s".into(),
        (_, ..1_000) => format!("{sign}{size}ns"),
        (_, ..1_000_000) => format!("{sign}{}\u{b5}s", decimal(size, 3)),
        (_, ..SECOND) => format!("{sign}{}ms", decimal(size, 6)),
        (0, _) => format!("{sign}{}s", seconds()),
        (minutes @ ..60, _) => format!("{sign}{minutes}m{}s", seconds()),
        (minutes, _) => format!("{sign}{}h{}m{}s", minutes / 60, minutes % 60, seconds()),
    }
}

/// `number` with a point before its last `places` digits, and no trailing zeros.
fn decimal(number: u64, places: usize) -> String {
    let unit = 10u64.pow(places as u32);
    let text = format!("{}.{:0places$}", number / unit, number % unit);
    text.trim_end_matches('0').trim_end_matches('.').into()
}
