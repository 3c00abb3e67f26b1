//! Finds records in what a log system exports: lines with or without a prefix, JSON that wraps
//! them as text or as objects, and CSV.

use kanon_value::{Value, json};

use super::Archive;
use crate::{FormatError, Record};

/// What the schemas of all stored lines start with.
const MARKERS: [&str; 4] = ["kanon.decision", "kanon.gap", "kanon.request", "kanon.policies"];

#[derive(Debug, thiserror::Error)]
#[error("{line}: cannot read this decision: {cause}")]
pub struct LineError {
    pub line: usize,
    pub cause: FormatError,
}

fn has_marker(text: &str) -> bool {
    MARKERS.iter().any(|marker| text.contains(marker))
}

impl Archive {
    /// Adds the records in `text`, and passes over the rest of a log. Gives the number that it found,
    /// and those that it could not read.
    pub fn read(&mut self, text: &str) -> (usize, Vec<LineError>) {
        let mut reader = Reader { archive: self, found: 0, errors: Vec::new(), line: 1 };
        match text.lines().map(str::trim).find(|line| !line.is_empty()) {
            Some("{" | "[" | "[{") => reader.documents(text),
            _ => {
                for (line, text) in (1..).zip(text.lines()) {
                    reader.line = line;
                    if reader.archive.add_text(text) {
                        reader.found += 1;
                    } else {
                        reader.text(text);
                    }
                }
            }
        }
        let is_split = |line: &str| {
            line.split([',', ';', '\t']).any(|it| it.trim_matches('"') == Record::SCHEMA)
        };
        if reader.found == 0
            && reader.errors.is_empty()
            && let Some((line, _)) = (1..).zip(text.lines()).find(|(_, line)| is_split(line))
        {
            reader.line = line;
            reader.fail(FormatError::invalid(
                "its fields are columns; export each log line whole, or as JSON",
            ));
        }
        (reader.found, reader.errors)
    }
}

struct Reader<'a> {
    archive: &'a mut Archive,
    found: usize,
    errors: Vec<LineError>,
    line: usize,
}

impl Reader<'_> {
    fn fail(&mut self, cause: FormatError) {
        self.errors.push(LineError { line: self.line, cause });
    }

    /// JSON that is spread over lines.
    fn documents(&mut self, text: &str) {
        for document in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
            match document {
                Ok(document) => self.value(&document),
                Err(error) => {
                    self.line = error.line();
                    return self.fail(FormatError::invalid(error));
                }
            }
        }
    }

    /// Other lines of kanon's log may quote what a user wrote, a made-up record too. There every
    /// quotation mark is escaped, so that it is neither JSON nor CSV.
    fn text(&mut self, line: &str) {
        let Some(start) = line.find('{').filter(|_| has_marker(line)) else { return };
        let (prefix, mut rest) = line.split_at(start);
        let unquoted;
        match rest.trim_start_matches(['{', ' ']).as_bytes() {
            [b'"', b'"', ..] => {
                unquoted = rest.replace("\"\"", "\"");
                rest = &unquoted;
            }
            [b'"', ..] if prefix.trim() == "[" => rest = line,
            [b'"', ..] => {}
            _ => return,
        }
        if let Ok(value) = json::parse(rest.as_bytes()) {
            return self.value(&value);
        }
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        loop {
            match values.next() {
                Some(Ok(value)) => self.value(&value),
                Some(Err(error)) => return self.fail(FormatError::invalid(error)),
                None => return,
            }
            // What follows is the log system's own, unless it is more JSON.
            if !rest.get(values.byte_offset()..).is_some_and(|it| it.trim_start().starts_with('{'))
            {
                return;
            }
        }
    }

    fn value(&mut self, value: &Value) {
        let schema = value.str_at(&["schema"]);
        match value {
            _ if MARKERS.iter().any(|it| schema.starts_with(it)) => match self.archive.add(value) {
                Ok(()) => self.found += 1,
                Err(cause) => self.fail(cause),
            },
            Value::Map(map) if !is_other_log_line(value) => {
                map.values().for_each(|it| self.value(it))
            }
            Value::List(items) => items.iter().for_each(|item| self.value(item)),
            Value::String(text) => self.text(text),
            _ => {}
        }
    }
}

fn is_other_log_line(value: &Value) -> bool {
    value.get("logger").is_some_and(|it| it.as_str() != Some("decisions"))
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;
    use crate::history::Filter;

    /// As the first release of the format wrote it.
    const LINE: &str = include_str!("../../fixtures/decision-v1.json");

    fn read(text: &str) -> (usize, Vec<String>) {
        let mut archive = Archive::default();
        let (_, errors) = archive.read(text);
        (archive.select(&Filter::default()).len(), errors.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_record_is_found_however_it_was_exported() {
        let (line, parsed) = (LINE.trim(), json::parse(LINE.as_bytes()).unwrap());
        let exports = [
            format!("2030-01-01T00:00:00Z INF started\n{line}\r\n{line}"),
            format!("[pod/kyverno-1/kyverno] 2030-01-01T00:00:00Z stderr F {line} host=a"),
            value!({"log": LINE, "stream": "stderr"}).to_string(),
            value!([{"line": line}]).to_string(),
            value!({"events": [{"message": value!({"log": line}).to_string()}]}).to_string(),
            serde_json::to_string_pretty(&value!([{"jsonPayload": parsed}])).unwrap(),
            format!("time,message,host\n1,\"{}\",a", line.replace('"', "\"\"")),
        ];
        for export in exports {
            assert_eq!(read(&export), (1, Vec::new()), "{export}");
        }
    }

    #[test]
    fn records_may_share_a_line_and_lose_what_log_systems_take() {
        let mut other = json::parse(LINE.as_bytes()).unwrap();
        other.set_at(&["id"], "70dbd880000000000000");
        other.set_at(&["count"], 2.0);
        other.remove_at(&["time"]);
        let other = other.to_string().replace(r#""count":2,"#, r#""count":2.0,"#);
        assert_eq!(read(&format!("{}{other} host=a", LINE.trim())), (2, Vec::new()));
        let (_, errors) = read("schema,id\nkanon.decision/v1,70dbd880000000000000");
        assert!(errors[0].starts_with("2: ") && errors[0].contains("columns"));
    }

    #[test]
    fn a_record_that_another_line_quotes_is_not_one() {
        let as_json = value!({"level": "info", "logger": "admission", "refusal": LINE}).to_string();
        let as_text = format!("2030-01-01T00:00:00Z INF dump refusal={LINE:?} logger=admission");
        for line in [as_json, as_text] {
            assert_eq!(read(&line), (0, Vec::new()));
            assert_eq!(read(&value!({"log": line}).to_string()), (0, Vec::new()));
        }
    }

    #[test]
    fn a_damaged_or_newer_record_is_an_error_and_the_others_are_read() {
        let (found, errors) =
            read(&format!("{}\n{}{LINE}", LINE.get(..200).unwrap(), LINE.replace("/v1", "/v2")));
        assert_eq!((found, errors.len()), (1, 2));
        assert!(errors[0].starts_with("1: cannot read"));
        assert!(
            errors[1].starts_with("2: ") && errors[1].contains("kanon.decision/v2, which a newer")
        );
    }
}
