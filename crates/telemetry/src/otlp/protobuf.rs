//! The part of the Protocol Buffers encoding that OTLP's requests need. Nothing is ever decoded.

use serde_json::Value as Json;

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;

/// An encoded message. Each method appends the field with the given number.
#[derive(Clone, Debug, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn integer(self, field: u64, value: u64) -> Self {
        self.varint(field << 3 | VARINT).varint(value)
    }

    pub fn fixed64(self, field: u64, value: u64) -> Self {
        let mut message = self.varint(field << 3 | FIXED64);
        message.0.extend(value.to_le_bytes());
        message
    }

    pub fn packed_fixed64(self, field: u64, values: impl Iterator<Item = u64>) -> Self {
        self.bytes(field, values.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }

    /// Also for strings and nested messages.
    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let mut message =
            self.varint(field << 3 | LENGTH_DELIMITED).varint(value.as_ref().len() as u64);
        message.0.extend_from_slice(value.as_ref());
        message
    }

    pub fn repeated(self, field: u64, items: impl IntoIterator<Item = Self>) -> Self {
        items.into_iter().fold(self, |message, item| message.bytes(field, item))
    }

    /// OTLP's `KeyValue`.
    pub fn attribute(key: &str, value: &Json) -> Self {
        let any = match (value, value.as_i64()) {
            (Json::String(text), _) => Self::default().bytes(1, text),
            (Json::Bool(flag), _) => Self::default().integer(2, u64::from(*flag)),
            (_, Some(number)) => Self::default().integer(3, number.cast_unsigned()),
            (other, None) => Self::default().bytes(1, other.to_string()),
        };
        Self::default().bytes(1, key).bytes(2, any)
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::Message;

    #[test]
    fn encodes_the_examples_of_the_specification() {
        let number = Message::default().integer(1, 150);
        assert_eq!(number.0, [0x08, 0x96, 0x01]);
        assert_eq!(Message::default().bytes(2, "testing").0, b"\x12\x07testing");
        assert_eq!(Message::default().bytes(3, number).0, [0x1a, 0x03, 0x08, 0x96, 0x01]);
    }
}
