//! Reads a time by a Go layout, which is `Mon Jan 2 15:04:05 MST 2006` written in the wanted form.

use jiff::civil::Date;
use kanon_value::go::quote;

use super::time::Time;
use crate::Error;

const MONTHS: &str =
    "January February March April May June July August September October November December";
const DAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
/// Longer elements come before their prefixes.
const ELEMENTS: &str = "January Jan Monday Mon MST 002 01 02 03 04 05 06 15 1 2006 2 __2 _2 3 4 5 \
    PM pm -070000 -07:00:00 -0700 -07:00 -07 Z070000 Z07:00:00 Z0700 Z07:00 Z07";

pub(super) fn parse(layout: &str, text: &str) -> Result<Time, Error> {
    let refuse = |cause: String| Error::Invalid(format!("parsing time {}{cause}", quote(text)));
    let mismatch = |rest: &str, element: &str| {
        let [layout, rest, element] = [layout, rest, element].map(quote);
        refuse(format!(" as {layout}: cannot parse {rest} as {element}"))
    };
    let mut reader = Reader { rest: text, ..Reader::default() };
    let mut unread = layout;
    loop {
        let (literal, element, after) = next_element(unread);
        reader.literal(literal).ok_or_else(|| mismatch(reader.rest, literal))?;
        if element.is_empty() {
            break;
        }
        let before = reader.rest;
        reader.element(element, after).ok_or_else(|| mismatch(before, element))?;
        if let Some(field) = reader.out_of_range {
            return Err(refuse(format!(": {field} out of range")));
        }
        unread = after;
    }
    if !reader.rest.is_empty() {
        return Err(refuse(format!(": extra text: {}", quote(reader.rest))));
    }
    reader.finish().ok_or_else(|| refuse(": day out of range".into()))
}

/// Splits a layout into literal text, the element after it (empty if none), and the rest.
fn next_element(layout: &str) -> (&str, &str, &str) {
    for (index, _) in layout.char_indices() {
        let (literal, rest) = layout.split_at(index);
        if let Some(length) = fraction_length(rest).or_else(|| element_length(rest)) {
            let (element, after) = rest.split_at(length);
            return (literal, element, after);
        }
    }
    (layout, "", "")
}

fn element_length(layout: &str) -> Option<usize> {
    let element = ELEMENTS.split(' ').find(|element| layout.starts_with(element))?;
    let after = layout.strip_prefix(element)?;
    let is_literal = match element {
        "Jan" | "Mon" => after.starts_with(|c: char| c.is_ascii_lowercase()),
        "_2" => after.starts_with("006"),
        _ => false,
    };
    (!is_literal).then_some(element.len())
}

/// Of `.000` or `.999`, with any number of digits.
fn fraction_length(layout: &str) -> Option<usize> {
    let digits = layout.strip_prefix(['.', ','])?;
    let digit = digits.chars().next().filter(|digit| matches!(digit, '0' | '9'))?;
    let after = digits.trim_start_matches(digit);
    (!after.starts_with(|c: char| c.is_ascii_digit())).then_some(layout.len() - after.len())
}

#[derive(Default)]
struct Reader<'t> {
    rest: &'t str,
    out_of_range: Option<&'static str>,
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: i32,
    minute: i32,
    second: i32,
    nanosecond: i32,
    afternoon: Option<bool>,
    offset: Option<i32>,
    /// `GMT+3` changes how Go shows a time, but not which instant it is.
    shown_offset: i32,
}

impl Reader<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// A space stands for any run of spaces.
    fn literal(&mut self, literal: &str) -> Option<()> {
        let mut previous = None;
        for wanted in literal.chars() {
            if wanted != ' ' {
                self.rest = self.rest.strip_prefix(wanted)?;
            } else if previous != Some(' ') && !self.rest.is_empty() {
                self.rest = self.rest.strip_prefix(' ')?.trim_start_matches(' ');
            }
            previous = Some(wanted);
        }
        Some(())
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<i32> {
        let count = self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        digits.parse().ok().filter(|_| count >= least)
    }

    fn bounded(&mut self, least: usize, range: (i32, i32), field: &'static str) -> Option<i32> {
        let number = self.digits(least, 2)?;
        if number < range.0 || number > range.1 {
            self.out_of_range = Some(field);
        }
        Some(number)
    }

    /// The place, from 1, of the name that comes next.
    fn name(&mut self, names: &str, is_short: bool) -> Option<i32> {
        let (place, rest) = names.split(' ').zip(1..).find_map(|(name, place)| {
            let name = if is_short { name.get(..3)? } else { name };
            let (found, rest) = self.rest.split_at_checked(name.len())?;
            found.eq_ignore_ascii_case(name).then_some((place, rest))
        })?;
        self.rest = rest;
        Some(place)
    }

    fn element(&mut self, element: &str, layout_after: &str) -> Option<()> {
        let width = element.len();
        match element {
            "2006" => self.year = self.digits(4, 4)?,
            "06" => self.year = 1969 + (self.digits(2, 2)? + 31) % 100,
            "January" | "Jan" => self.month = Some(self.name(MONTHS, width == 3)?),
            "Monday" | "Mon" => self.name(DAYS, width == 3).map(drop)?,
            "01" | "1" => self.month = Some(self.bounded(width, (1, 12), "month")?),
            "02" | "2" => self.day = Some(self.digits(width, 2)?),
            "002" => self.day_of_year = Some(self.digits(3, 3)?),
            "_2" | "__2" => {
                self.rest = self.rest.trim_start_matches(' ');
                let number = Some(self.digits(1, width)?);
                *(if width == 2 { &mut self.day } else { &mut self.day_of_year }) = number;
            }
            "15" => self.hour = self.bounded(1, (0, 23), "hour")?,
            "03" | "3" => self.hour = self.bounded(width, (0, 12), "hour")?,
            "04" | "4" => self.minute = self.bounded(width, (0, 59), "minute")?,
            "05" | "5" => {
                self.second = self.bounded(width, (0, 59), "second")?;
                // Seconds may have a fraction that the layout does not mention.
                if fraction_length(next_element(layout_after).1).is_none() {
                    self.fraction();
                }
            }
            "PM" => self.afternoon = Some(self.eat("PM") || self.eat("AM").then_some(false)?),
            "pm" => self.afternoon = Some(self.eat("pm") || self.eat("am").then_some(false)?),
            "MST" => self.zone_name()?,
            _ if element.starts_with(['-', 'Z']) => self.zone_offset(element)?,
            _ => (self.fraction() == width || element.ends_with('9')).then_some(())?,
        }
        Some(())
    }

    /// Reads a fraction of a second if there is one, and gives its length with the point.
    fn fraction(&mut self) -> usize {
        let Some(digits) = self.rest.strip_prefix(['.', ',']) else { return 0 };
        let count = digits.bytes().take_while(u8::is_ascii_digit).count();
        if count == 0 {
            return 0;
        }
        let (digits, rest) = digits.split_at(count);
        self.nanosecond = format!("{digits:0<9.9}").parse().unwrap_or_default();
        self.rest = rest;
        count + 1
    }

    fn zone_offset(&mut self, element: &str) -> Option<()> {
        if element.starts_with('Z') && self.eat("Z") {
            self.offset = Some(0);
            return Some(());
        }
        let sign = if self.eat("-") { -1 } else { self.eat("+").then_some(1)? };
        let separator = if element.contains(':') { ":" } else { "" };
        let mut seconds = 3600 * self.bounded(2, (0, 24), "time zone offset hour")?;
        let finer = [(60, "time zone offset minute"), (1, "time zone offset second")];
        for (unit, field) in finer.into_iter().take(element.matches("00").count()) {
            self.eat(separator).then_some(())?;
            seconds += unit * self.bounded(2, (0, 60), field)?;
        }
        self.offset = Some(sign * seconds);
        Some(())
    }

    /// An abbreviation tells Go no offset unless it is the local zone's, and ours is UTC.
    fn zone_name(&mut self) -> Option<()> {
        let letters = self.rest.bytes().take_while(u8::is_ascii_uppercase).count();
        let (name, rest) = self.rest.split_at(letters);
        self.rest = rest;
        if matches!(name, "" | "GMT") && (self.eat("+") || self.eat("-")) {
            let hours = self.digits(1, 4).filter(|hours| *hours < 24)?;
            if name == "GMT" {
                self.shown_offset = if rest.starts_with('-') { -3600 } else { 3600 } * hours;
            }
            return Some(());
        }
        (letters == 3 || name == "WITA" || (4..=5).contains(&letters) && name.ends_with('T'))
            .then_some(())
    }

    fn finish(&self) -> Option<Time> {
        let small = |number: i32| i8::try_from(number).ok();
        let (month, day) = (small(self.month.unwrap_or(1))?, small(self.day.unwrap_or(1))?);
        let mut date = Date::new(self.year.try_into().ok()?, month, day).ok()?;
        if let Some(day) = self.day_of_year {
            date = date.with().day_of_year(day.try_into().ok()?).build().ok()?;
            let agrees =
                |given: Option<i32>, found: i8| given.is_none_or(|it| it == i32::from(found));
            (agrees(self.month, date.month()) && agrees(self.day, date.day())).then_some(())?;
        }
        let hour = match (self.afternoon, self.hour) {
            (Some(true), hour @ ..12) => hour + 12,
            (Some(false), 12) => 0,
            (_, hour) => hour,
        };
        let (hour, minute, second) = (small(hour)?, small(self.minute)?, small(self.second)?);
        let time = jiff::civil::Time::new(hour, minute, second, self.nanosecond).ok()?;
        let time = Time::new(date.to_datetime(time), self.offset.unwrap_or_default().into());
        Some(time.shown_at(self.offset.unwrap_or(self.shown_offset).into()))
    }
}
