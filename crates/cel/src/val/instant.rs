//! Timestamps from year 1 to year 9999, a wider range than `jiff::Timestamp` has.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

use crate::EvalError;
use crate::error::{Fallible, fail};

const BILLION: i128 = 1_000_000_000;
const FIRST_SECOND: i64 = -62_135_596_800;
const LAST_SECOND: i64 = 253_402_300_799;
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instant {
    pub seconds: i64,
    nanos: i32,
    /// Seconds east of UTC. A timestamp prints with the offset that it was written with.
    offset: i32,
}

fn overflow() -> EvalError {
    EvalError::new("timestamp overflow")
}

impl Instant {
    /// Go's zero time.
    pub const ZERO: Self = Self { seconds: FIRST_SECOND, nanos: 0, offset: 0 };

    pub fn from_seconds(seconds: i64) -> Fallible<Self> {
        Self::from_nanoseconds(i128::from(seconds) * BILLION)
    }

    pub fn from_nanoseconds(nanoseconds: i128) -> Fallible<Self> {
        let seconds = i64::try_from(nanoseconds.div_euclid(BILLION)).ok();
        let seconds = seconds.filter(|seconds| (FIRST_SECOND..=LAST_SECOND).contains(seconds));
        let nanos = nanoseconds.rem_euclid(BILLION) as i32;
        Ok(Self { seconds: seconds.ok_or_else(overflow)?, nanos, offset: 0 })
    }

    /// Since the Unix epoch.
    pub fn nanoseconds(self) -> i128 {
        i128::from(self.seconds) * BILLION + i128::from(self.nanos)
    }

    pub fn plus(self, nanoseconds: i128) -> Fallible<Self> {
        Ok(Self {
            offset: self.offset,
            ..Self::from_nanoseconds(self.nanoseconds() + nanoseconds)?
        })
    }

    /// The wall clock at `offset` seconds east of UTC.
    pub fn civil_at(self, offset: i64) -> Fallible<DateTime> {
        let since_epoch = SignedDuration::new(self.seconds.saturating_add(offset), self.nanos);
        EPOCH.checked_add(since_epoch).map_err(|_| overflow())
    }

    /// The wall clock at the offset that it was written with.
    pub fn civil(self) -> Fallible<DateTime> {
        self.civil_at(self.offset.into())
    }

    /// Reads RFC 3339.
    pub fn parse(text: &str) -> Fallible<Self> {
        let Some(([year, month, day, hour, minute, second], nanos, offset)) = split(text) else {
            return fail!("invalid RFC 3339 timestamp {}", kanon_value::go::quote(text));
        };
        let [month, day, hour, minute, second] =
            [month, day, hour, minute, second].map(|n| n as i8);
        let Ok(civil) = DateTime::new(year as i16, month, day, hour, minute, second, nanos) else {
            return fail!("type conversion error from 'string' to 'google.protobuf.Timestamp'");
        };
        let nanoseconds = civil.duration_since(EPOCH).as_nanos() - i128::from(offset) * BILLION;
        Ok(Self { offset, ..Self::from_nanoseconds(nanoseconds)? })
    }
}

fn digits(text: &str) -> Option<i32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Year to second, nanoseconds, and the offset.
fn split(text: &str) -> Option<([i32; 6], i32, i32)> {
    let part = |at: usize, before: &str, range: std::ops::RangeInclusive<i32>| {
        let number = digits(text.get(at..)?.strip_prefix(before)?.get(..2)?)?;
        range.contains(&number).then_some(number)
    };
    let parts = [
        digits(text.get(..4)?)?,
        part(4, "-", 1..=12)?,
        part(7, "-", 1..=31)?,
        part(10, "T", 0..=23)?,
        part(13, ":", 0..=59)?,
        part(16, ":", 0..=60)?,
    ];
    let rest = text.get(19..)?;
    let (fraction, zone) = rest.split_at_checked(rest.find(['Z', '+', '-'])?)?;
    let nanos = match fraction.strip_prefix('.') {
        None if fraction.is_empty() => 0,
        Some(all) if !all.is_empty() && all.bytes().all(|byte| byte.is_ascii_digit()) => {
            digits(&format!("{all:0<9.9}"))?
        }
        _ => return None,
    };
    let at = text.len() - zone.len();
    let offset = match zone.split_at_checked(1)? {
        ("Z", "") => 0,
        (sign @ ("+" | "-"), _) if zone.len() == 6 => {
            let minutes = part(at, sign, 0..=23)? * 60 + part(at + 3, ":", 0..=59)?;
            if sign == "-" { -minutes * 60 } else { minutes * 60 }
        }
        _ => return None,
    };
    Some((parts, nanos, offset))
}

/// RFC 3339, with as many decimals as are needed.
impl fmt::Display for Instant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.civil() {
            Ok(civil) if self.offset != 0 => {
                let (sign, minutes) =
                    (if self.offset < 0 { '-' } else { '+' }, self.offset.abs() / 60);
                write!(out, "{civil}{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
            _ => write!(out, "{}Z", self.civil_at(0).unwrap_or(DateTime::MAX)),
        }
    }
}
