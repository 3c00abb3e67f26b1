use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use kanon_value::{duration, go};

use super::{Arguments, Effect, Function, Outcome, STRING, Type, layout};
use crate::Error;

const RFC_3339: &str = "2006-01-02T15:04:05Z07:00";
const UNIX_EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// From which Go counts when it truncates.
const YEAR_ONE: DateTime = date(1, 1, 1).at(0, 0, 0, 0);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("time_now", &[], Type::String, "the current time, in UTC", |it| now(it).format()).with_effect(Effect::Clock),
    Function::new("time_now_utc", &[], Type::String, "the current time, in UTC", |it| {
        now(it).format() }).with_effect(Effect::Clock),
    Function::new(
        "time_since",
        &[STRING, STRING, STRING],
        Type::String,
        "the duration between two times in a Go layout; an empty layout is RFC 3339, and an empty end is now",
        since, ).with_effect(Effect::Clock),
    Function::new(
        "time_parse",
        &[STRING, STRING],
        Type::String,
        "a time in a Go layout, or in Unix seconds if the layout is a number, as RFC 3339",
        parse,
    ),
    Function::new("time_utc", &[STRING], Type::String, "the time in UTC", |it| {
        time(it, 0)?.shown_at(0).format()
    }),
    Function::new("time_add", &[STRING, STRING], Type::String, "the time plus a duration", add),
    Function::new(
        "time_truncate",
        &[STRING, STRING],
        Type::String,
        "the time rounded down to a multiple of a duration",
        truncate,
    ),
    Function::new(
        "time_diff",
        &[STRING, STRING],
        Type::String,
        "the duration from the first time to the second",
        |it| time(it, 0)?.until(time(it, 1)?),
    ),
    Function::new(
        "time_before",
        &[STRING, STRING],
        Type::Bool,
        "whether the first time is before the second",
        |it| Ok((time(it, 0)?.instant < time(it, 1)?.instant).into()),
    ),
    Function::new(
        "time_after",
        &[STRING, STRING],
        Type::Bool,
        "whether the first time is after the second",
        |it| Ok((time(it, 0)?.instant > time(it, 1)?.instant).into()),
    ),
    Function::new(
        "time_between",
        &[STRING, STRING, STRING],
        Type::Bool,
        "whether the first time is after the second and before the third",
        between,
    ),
    Function::new(
        "time_to_cron",
        &[STRING],
        Type::String,
        "a cron schedule for that minute, in the time's own zone",
        to_cron,
    ),
];

#[derive(Clone, Copy)]
pub(super) struct Time {
    /// Since the Unix epoch.
    instant: SignedDuration,
    /// Seconds east of UTC.
    offset: i64,
}

impl Time {
    pub(super) fn new(clock: DateTime, offset: i64) -> Self {
        Self {
            instant: clock.duration_since(UNIX_EPOCH) - SignedDuration::from_secs(offset),
            offset,
        }
    }

    pub(super) fn shown_at(self, offset: i64) -> Self {
        Self { offset, ..self }
    }

    fn clock(self) -> Result<DateTime, Error> {
        let local = self.instant.saturating_add(SignedDuration::from_secs(self.offset));
        UNIX_EPOCH.checked_add(local).map_err(|_| Error::invalid("the time is out of range"))
    }

    fn format(self) -> Outcome {
        let minutes = self.offset.abs() / 60;
        let zone = match self.offset.signum() {
            0 => "Z".into(),
            sign => format!(
                "{}{:02}:{:02}",
                if sign < 0 { '-' } else { '+' },
                minutes / 60,
                minutes % 60
            ),
        };
        Ok(format!("{:.0}{zone}", self.clock()?).into())
    }

    fn until(self, end: Self) -> Outcome {
        let length =
            (end.instant - self.instant).as_nanos().clamp(i64::MIN.into(), i64::MAX.into());
        Ok(duration::format(length as i64).into())
    }
}

fn now(arguments: &Arguments<'_>) -> Time {
    Time { instant: arguments.evaluator.host.now().as_duration(), offset: 0 }
}

fn time(arguments: &Arguments<'_>, index: usize) -> Result<Time, Error> {
    layout::parse(RFC_3339, arguments.text(index))
}

fn since(arguments: &Arguments<'_>) -> Outcome {
    let layout = Some(arguments.text(0)).filter(|layout| !layout.is_empty()).unwrap_or(RFC_3339);
    layout::parse(layout, arguments.text(1))?.until(match arguments.text(2) {
        "" => now(arguments),
        end => layout::parse(layout, end)?,
    })
}

fn parse(arguments: &Arguments<'_>) -> Outcome {
    let (layout, text) = (arguments.text(0), arguments.text(1));
    if layout.parse::<i64>().is_err() {
        return layout::parse(layout, text)?.format();
    }
    let seconds = text.parse().map_err(|_| {
        Error::Invalid(format!("strconv.ParseInt: parsing {}: invalid syntax", go::quote(text)))
    })?;
    Time { instant: SignedDuration::from_secs(seconds), offset: 0 }.format()
}

fn add(arguments: &Arguments<'_>) -> Outcome {
    let mut time = time(arguments, 0)?;
    let length = duration::parse(arguments.text(1)).map_err(Error::invalid)?;
    time.instant += SignedDuration::from_nanos(length);
    time.format()
}

fn truncate(arguments: &Arguments<'_>) -> Outcome {
    let mut time = time(arguments, 0)?;
    if let unit @ 1.. = duration::parse(arguments.text(1)).map_err(Error::invalid)? {
        let elapsed = (time.instant + UNIX_EPOCH.duration_since(YEAR_ONE)).as_nanos();
        time.instant -= SignedDuration::from_nanos(elapsed.rem_euclid(unit.into()) as i64);
    }
    time.format()
}

fn between(arguments: &Arguments<'_>) -> Outcome {
    let (moment, start, end) = (time(arguments, 0)?, time(arguments, 1)?, time(arguments, 2)?);
    Ok((start.instant < moment.instant && moment.instant < end.instant).into())
}

fn to_cron(arguments: &Arguments<'_>) -> Outcome {
    let clock = time(arguments, 0)?.clock()?;
    let weekday = clock.weekday().to_sunday_zero_offset();
    let fields = [clock.minute(), clock.hour(), clock.day(), clock.month(), weekday];
    Ok(fields.map(|field| field.to_string()).join(" ").into())
}
