//! Log lines, as text or JSON, on standard error.

use std::fmt::{self, Write as _};
use std::io::Write as _;

use jiff::Timestamp;
use serde_json::Value as Json;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeFormat {
    #[value(alias = "iso8601", alias = "rfc3339")]
    Default,
    Millis,
    #[value(alias = "rfc3339nano")]
    Nanos,
    Epoch,
}

impl TimeFormat {
    fn show(self, time: Timestamp) -> Json {
        match self {
            Self::Default => format!("{time:.0}").into(),
            Self::Millis => format!("{time:.3}").into(),
            Self::Nanos => format!("{time:.9}").into(),
            Self::Epoch => time.as_second().into(),
        }
    }
}

/// The most detailed level that `-v` asks for.
pub fn level(verbosity: u8) -> Level {
    match verbosity {
        0 | 1 => Level::WARN,
        2 | 3 => Level::INFO,
        _ => Level::TRACE,
    }
}

/// The fields of an event or span, in order.
#[derive(Debug, Default)]
pub struct Fields(pub Vec<(&'static str, Json)>);

impl Fields {
    /// Removes a field and gives its text.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let index = self.0.iter().position(|(other, _)| *other == name)?;
        Some(match self.0.remove(index).1 {
            Json::String(text) => text,
            other => other.to_string(),
        })
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push((field.name(), format!("{value:?}").into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
    }
}

pub struct Logger {
    pub format: LogFormat,
    pub time: TimeFormat,
    pub color: bool,
}

impl Logger {
    fn line(&self, now: Timestamp, level: Level, logger: &str, mut fields: Fields) -> String {
        let (message, time) = (fields.take("message").unwrap_or_default(), self.time.show(now));
        let mut line = String::new();
        match self.format {
            LogFormat::Json => {
                let level = level.as_str().to_ascii_lowercase();
                let head = [("level", level.into()), ("time", time), ("logger", logger.into())];
                for (name, value) in
                    head.into_iter().chain(fields.0).chain([("message", message.into())])
                {
                    let _ = write!(
                        line,
                        "{}\"{name}\":{value}",
                        if line.is_empty() { '{' } else { ',' }
                    );
                }
                line.push('}');
            }
            LogFormat::Text => {
                let (tag, color) = match level {
                    Level::ERROR => ("ERR", 31),
                    Level::WARN => ("WRN", 33),
                    Level::INFO => ("INF", 32),
                    Level::DEBUG => ("DBG", 34),
                    Level::TRACE => ("TRC", 35),
                };
                push_value(&mut line, &time);
                let _ = if self.color {
                    write!(line, " \x1b[{color}m{tag}\x1b[0m ")
                } else {
                    write!(line, " {tag} ")
                };
                for character in message.chars() {
                    if character.is_control() {
                        line.extend(character.escape_default())
                    } else {
                        line.push(character)
                    }
                }
                for (name, value) in fields.0.iter().chain(&[("logger", logger.into())]) {
                    let _ = write!(line, " {name}=");
                    push_value(&mut line, value);
                }
            }
        }
        line.push('\n');
        line
    }
}

/// Quotes what could be taken for another field or line, or could steer a terminal.
fn push_value(line: &mut String, value: &Json) {
    let is_plain = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != '"' && c != '=')
    };
    let _ = match value {
        Json::String(text) if is_plain(text) => line.write_str(text),
        Json::String(text) => write!(line, "{text:?}"),
        other => write!(line, "{other}"),
    };
}

impl<S: Subscriber> Layer<S> for Logger {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        let mut fields = Fields::default();
        event.record(&mut fields);
        let logger = metadata.target().strip_prefix("kanon_").unwrap_or(metadata.target());
        let line = self.line(Timestamp::now(), *metadata.level(), logger, fields);
        // A closed log must not stop admission.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(format: LogFormat, time: TimeFormat) -> String {
        let fields =
            vec![("message", "a\nb".into()), ("name", "x y\x1b[2J".into()), ("count", 3.into())];
        let now = "2026-01-02T03:04:05.678Z".parse().unwrap();
        Logger { format, time, color: false }.line(now, Level::WARN, "reports", Fields(fields))
    }

    #[test]
    fn text_keeps_an_event_on_one_inert_line() {
        assert_eq!(
            line(LogFormat::Text, TimeFormat::Default),
            "2026-01-02T03:04:05Z WRN a\\nb name=\"x y\\u{1b}[2J\" count=3 logger=reports\n"
        );
    }

    #[test]
    fn json_keeps_the_types_of_fields() {
        let parsed: Json =
            serde_json::from_str(&line(LogFormat::Json, TimeFormat::Millis)).unwrap();
        let expected = serde_json::json!({
            "level": "warn", "time": "2026-01-02T03:04:05.678Z", "logger": "reports",
            "name": "x y\x1b[2J", "count": 3, "message": "a\nb",
        });
        assert_eq!(parsed, expected);
    }
}
