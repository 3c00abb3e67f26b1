//! The parts of timestamps and durations.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::val::{Outcome, Val};

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000 * MILLISECOND;

/// Declares each part of a timestamp, in UTC and in a given zone.
macro_rules! with_timestamp_parts {
    ($($name:literal => $read:expr,)+ ; $($other:expr,)+) => {&[
        $(
            function(concat!("<timestamp>.", $name, "() int"), |call| part(call, $read)),
            function(concat!("<timestamp>.", $name, "(string) int"), |call| part(call, $read)),
        )+
        $($other,)+
    ]};
}

pub(crate) const FUNCTIONS: &[Function] = with_timestamp_parts! {
    "getFullYear" => |time| time.year().into(),
    "getMonth" => |time| i64::from(time.month()) - 1,
    "getDayOfYear" => |time| i64::from(time.day_of_year()) - 1,
    "getDayOfMonth" => |time| i64::from(time.day()) - 1,
    "getDate" => |time| time.day().into(),
    "getDayOfWeek" => |time| time.weekday().to_sunday_zero_offset().into(),
    "getHours" => |time| time.hour().into(),
    "getMinutes" => |time| time.minute().into(),
    "getSeconds" => |time| time.second().into(),
    "getMilliseconds" => |time| time.millisecond().into(),
    ;
    function("<duration>.getHours() int", |call| Ok(Val::Int(call.duration(0)? / (3600 * SECOND)))),
    function("<duration>.getMinutes() int", |call| Ok(Val::Int(call.duration(0)? / (60 * SECOND)))),
    function("<duration>.getSeconds() int", |call| Ok(Val::Int(call.duration(0)? / SECOND))),
    function("<duration>.getMilliseconds() int", |call| Ok(Val::Int(call.duration(0)? / MILLISECOND))),
};

fn part<'a>(call: &Call<'_, 'a>, read: fn(DateTime) -> i64) -> Outcome<'a> {
    let instant = call.instant(0)?;
    let offset = match call.str(1) {
        Ok(zone) => call.charge(50).and_then(|()| offset(zone, instant.seconds))?,
        Err(_) => 0,
    };
    Ok(Val::Int(read(instant.civil_at(offset)?)))
}

/// Seconds east of UTC at the time `seconds`, in a zone given by name or as `+01:00`.
fn offset(zone: &str, seconds: i64) -> Fallible<i64> {
    let Some((hours, minutes)) = zone.split_once(':') else {
        if matches!(zone, "" | "UTC") {
            return Ok(0);
        }
        let Ok(rules) = TimeZone::get(zone) else { return fail!("unknown time zone {zone}") };
        let at = Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        return Ok(rules.to_offset(at).seconds().into());
    };
    let number = |text: &str| match text.parse::<i32>() {
        Ok(number) => Ok(i64::from(number)),
        Err(_) => fail!("strconv.Atoi: parsing {}: invalid syntax", kanon_value::go::quote(text)),
    };
    let (hours, minutes) = (number(hours)?, number(minutes)?);
    if !(0..60).contains(&minutes) {
        return fail!("timezone offset minutes out of range [0, 59]: {zone}");
    }
    Ok((hours * 60 + if zone.starts_with('-') { -minutes } else { minutes }) * 60)
}
