use crate::Value;

#[derive(Clone, Copy, Default)]
pub(crate) struct Style {
    pub escape_html: bool,
    /// What each level is indented by. Empty for compact output.
    pub indent: &'static str,
}

/// Appends compact JSON, with sorted keys.
pub fn write(value: &Value, output: &mut Vec<u8>) {
    let put = |text: &str| output.extend_from_slice(text.as_bytes());
    Writer { put, style: Style::default() }.value(value, 0);
}

/// Compact JSON, with sorted keys.
pub fn to_string(value: &Value) -> String {
    render(value, Style::default())
}

pub(crate) fn render(value: &Value, style: Style) -> String {
    let mut output = String::new();
    Writer { put: |text: &str| output.push_str(text), style }.value(value, 0);
    output
}

impl Value {
    /// How many bytes [`write`] would append.
    pub fn json_size(&self) -> usize {
        let mut size = 0;
        Writer { put: |text: &str| size += text.len(), style: Style::default() }.value(self, 0);
        size
    }
}

struct Writer<F> {
    put: F,
    style: Style,
}

impl<F: FnMut(&str)> Writer<F> {
    fn put(&mut self, text: &str) {
        (self.put)(text);
    }

    fn value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::Null => self.put("null"),
            Value::Bool(flag) => self.put(if *flag { "true" } else { "false" }),
            Value::Int(number) => self.put(&smol_str::format_smolstr!("{number}")),
            Value::Float(number) => self.put(&float(*number)),
            Value::String(text) => self.string(text),
            Value::List(items) if items.is_empty() => self.put("[]"),
            Value::Map(map) if map.is_empty() => self.put("{}"),
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.put(if index == 0 { "[" } else { "," });
                    self.new_line(depth + 1);
                    self.value(item, depth + 1);
                }
                self.new_line(depth);
                self.put("]");
            }
            Value::Map(map) => {
                for (index, (key, item)) in map.iter().enumerate() {
                    self.put(if index == 0 { "{" } else { "," });
                    self.new_line(depth + 1);
                    self.string(key);
                    self.put(if self.style.indent.is_empty() { ":" } else { ": " });
                    self.value(item, depth + 1);
                }
                self.new_line(depth);
                self.put("}");
            }
        }
    }

    fn new_line(&mut self, depth: usize) {
        if !self.style.indent.is_empty() {
            self.put("\n");
            for _ in 0..depth {
                self.put(self.style.indent);
            }
        }
    }

    fn string(&mut self, mut text: &str) {
        self.put("\"");
        loop {
            let stop = if self.style.escape_html {
                let is_special =
                    |c| matches!(c, ..' ' | '"' | '\\' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
                text.find(is_special).unwrap_or(text.len())
            } else {
                super::read::plain_length(text.as_bytes())
            };
            let (plain, rest) = text.split_at(stop);
            self.put(plain);
            let mut rest = rest.chars();
            match rest.next() {
                None => return self.put("\""),
                Some('"') => self.put("\\\""),
                Some('\\') => self.put("\\\\"),
                Some('\n') => self.put("\\n"),
                Some('\r') => self.put("\\r"),
                Some('\t') => self.put("\\t"),
                Some('\x08') => self.put("\\b"),
                Some('\x0c') => self.put("\\f"),
                Some(other) => self.put(&format!("\\u{:04x}", u32::from(other))),
            }
            text = rest.as_str();
        }
    }
}

/// As Go writes one: a whole number has no fraction, and only extremes have an exponent.
fn float(number: f64) -> String {
    match number.abs() {
        0.0 | 1e-6..1e21 => number.to_string(),
        ..1e-6 => format!("{number:e}"),
        size if size.is_finite() => format!("{number:e}").replace('e', "e+"),
        _ => "null".into(),
    }
}
