//! When a cleanup or deleting policy runs.

use std::str::FromStr;

use croner::Cron;
use croner::parser::CronParser;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use kanon_value::{FieldPath, duration};

use super::review::Review;

/// Five cron fields, then perhaps a year, and with that perhaps seconds in front; a name such as
/// `@daily`; or `@every 90m`. Times are UTC unless `TZ=Area/City` or `CRON_TZ=` comes first.
#[derive(Clone, Debug)]
pub struct Schedule(Repetition);

#[derive(Clone, Debug)]
enum Repetition {
    Cron(Box<Cron>, TimeZone),
    Every(SignedDuration),
}

impl Schedule {
    /// The first run after `time`, or `None` if there will be no more.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        match &self.0 {
            Repetition::Every(interval) => time.checked_add(*interval).ok(),
            Repetition::Cron(cron, zone) => {
                let next = cron.find_next_occurrence(&time.to_zoned_datetime(zone.clone()), false);
                next.ok().map(|next| next.timestamp())
            }
        }
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut fields: Vec<&str> = text.split_whitespace().collect();
        let mut zone = TimeZone::UTC;
        if let Some(("TZ" | "CRON_TZ", name)) = fields.first().and_then(|it| it.split_once('=')) {
            zone = TimeZone::get(name).map_err(|error| error.to_string())?;
            fields.remove(0);
        }
        let pattern = match fields.as_slice() {
            ["@every", interval] => {
                let nanoseconds = duration::parse(interval).map_err(|error| error.to_string())?;
                let seconds = SignedDuration::from_nanos(nanoseconds).as_secs().max(1);
                return Ok(Self(Repetition::Every(SignedDuration::from_secs(seconds))));
            }
            ["@midnight"] => "@daily".into(),
            six if six.len() == 6 => format!("0 {}", six.join(" ")),
            other => other.join(" "),
        };
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(&pattern);
        Ok(Self(Repetition::Cron(Box::new(cron.map_err(|error| error.to_string())?), zone)))
    }
}

pub(super) fn check(kind: &str, review: &mut Review<'_>) {
    let keys = ["spec", "schedule"];
    if let Some(text) = review.document.at(&keys).as_str()
        && let Err(cause) = text.parse::<Schedule>()
    {
        let detail = format!("schedule spec in the {kind} is not in proper cron format: {cause}");
        review.invalid(&FieldPath::of(&keys), text, detail);
    }
}
