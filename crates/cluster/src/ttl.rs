//! The value of the `cleanup.kyverno.io/ttl` label.

use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use kanon_engine::Exception;

pub const TTL_LABEL: &str = "cleanup.kyverno.io/ttl";

const SECOND: i64 = 1_000_000_000;
/// Each unit's abbreviations, how its full name begins, and its nanoseconds.
const UNITS: [(&[&str], &str, i64); 8] = [
    (&["ns"], "nano", 1),
    (&["us"], "micro", 1000),
    (&["ms"], "milli", 1_000_000),
    (&["s"], "sec", SECOND),
    (&["m"], "min", 60 * SECOND),
    (&["h", "hr"], "hour", 3600 * SECOND),
    (&["d"], "day", 24 * 3600 * SECOND),
    (&["w", "wk"], "week", 7 * 24 * 3600 * SECOND),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    AfterCreation(SignedDuration),
    At(Timestamp),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a duration such as 2h or 1d, a date such as 2030-01-31, or a time such as 2030-01-31T120000Z"
)]
pub struct InvalidTtl(String);

impl Ttl {
    /// `None` if that is beyond all dates.
    pub fn end(self, created: Timestamp) -> Option<Timestamp> {
        match self {
            Self::AfterCreation(duration) => created.checked_add(duration).ok(),
            Self::At(time) => Some(time),
        }
    }
}

/// The exception's `expiresAt`, or the time at which its TTL label has it deleted. One that is not
/// stored counts as created `now`.
pub fn end_of(exception: &Exception, now: Timestamp) -> Option<Timestamp> {
    let metadata = exception.document().at(&["metadata"]);
    let created = metadata.str_at(&["creationTimestamp"]).parse().unwrap_or(now);
    let ttl = metadata.str_at(&["labels", TTL_LABEL]).parse::<Ttl>().ok();
    exception.expires_at().into_iter().chain(ttl.and_then(|ttl| ttl.end(created))).min()
}

impl FromStr for Ttl {
    type Err = InvalidTtl;

    fn from_str(text: &str) -> Result<Self, InvalidTtl> {
        let nanoseconds = kanon_value::duration::parse(text).ok().or_else(|| with_long_units(text));
        let time = || {
            let date = || Date::strptime("%Y-%m-%d", text).map(DateTime::from);
            let time = DateTime::strptime("%Y-%m-%dT%H%M%SZ", text).or_else(|_| date()).ok()?;
            // A two-digit year would be a date long past.
            Offset::UTC.to_timestamp(time).ok().filter(|_| text.find('-') == Some(4))
        };
        (nanoseconds.map(|it| Self::AfterCreation(SignedDuration::from_nanos(it))))
            .or_else(|| time().map(Self::At))
            .ok_or_else(|| InvalidTtl(text.to_owned()))
    }
}

/// Reads `1w2days`. All of the text must make sense, since a part of it would delete too early.
fn with_long_units(text: &str) -> Option<i64> {
    let (mut rest, mut total) = (text, 0i64);
    loop {
        let (count, after) = rest.split_at_checked(rest.find(|it: char| !it.is_ascii_digit())?)?;
        let (unit, after) = after.split_at_checked(
            after.find(|it: char| !it.is_ascii_alphabetic()).unwrap_or(after.len()),
        )?;
        let unit = unit.to_ascii_lowercase();
        let (.., size) = UNITS
            .iter()
            .find(|(short, long, _)| short.contains(&unit.as_str()) || unit.starts_with(long))?;
        total = total.checked_add(count.parse::<i64>().ok()?.checked_mul(*size)?)?;
        rest = after.trim_start_matches(['-', '_']);
        if rest.is_empty() {
            return Some(total);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_a_duration_a_date_or_a_time() {
        let created: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        for (label, end) in [
            ("90s", "2030-01-01T00:01:30Z"),
            ("1.5h", "2030-01-01T01:30:00Z"),
            ("1d12h", "2030-01-02T12:00:00Z"),
            ("2Weeks", "2030-01-15T00:00:00Z"),
            ("2031-02-03", "2031-02-03T00:00:00Z"),
            ("2031-02-03T040506Z", "2031-02-03T04:05:06Z"),
        ] {
            assert_eq!(
                label.parse::<Ttl>().unwrap().end(created).unwrap().to_string(),
                end,
                "{label}"
            );
        }
    }

    #[test]
    fn a_label_that_is_only_partly_understood_is_refused() {
        for label in ["", "10", "10ay", "1y1d", "1.5d", "d", "31-02-03", "2031-02-30", "99999999w"]
        {
            assert!(label.parse::<Ttl>().is_err(), "{label}");
        }
    }
}
