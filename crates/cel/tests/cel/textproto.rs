//! Just enough of protobuf's text format to read the conformance files.

/// A message or a scalar. Repeated fields appear once for each element.
#[derive(Debug, Default)]
pub struct Item {
    pub fields: Vec<(String, Item)>,
    pub bytes: Vec<u8>,
}

impl Item {
    pub fn parse(text: &str) -> Self {
        Reader(text.as_bytes()).message()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Item> {
        self.fields.iter().filter(move |field| field.0 == name).map(|field| &field.1)
    }

    pub fn get(&self, name: &str) -> Option<&Item> {
        self.all(name).next()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }

    pub fn text_of(&self, name: &str) -> &str {
        self.get(name).map_or("", Item::text)
    }

    /// The one field that a `oneof` has set.
    pub fn choice(&self) -> Option<(&str, &Item)> {
        self.fields.first().map(|(name, item)| (name.as_str(), item))
    }
}

struct Reader<'t>(&'t [u8]);

impl<'t> Reader<'t> {
    fn take(&mut self, length: usize) -> &'t [u8] {
        self.0.split_off(..length).unwrap()
    }

    fn take_while(&mut self, most: usize, accept: impl Fn(u8) -> bool) -> &'t str {
        let length = self.0.iter().take(most).take_while(|byte| accept(**byte)).count();
        str::from_utf8(self.take(length)).unwrap()
    }

    /// The next byte that means something.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.take_while(usize::MAX, |byte| {
                byte.is_ascii_whitespace() || b",;:".contains(&byte)
            });
            match self.0.first() {
                Some(b'#') => self.take_while(usize::MAX, |byte| byte != b'\n'),
                other => return other.copied(),
            };
        }
    }

    fn word(&mut self) -> &'t str {
        let word = self.take_while(usize::MAX, |byte| {
            byte.is_ascii_alphanumeric() || b"_.+-/".contains(&byte)
        });
        assert!(!word.is_empty(), "unexpected {:.40}", String::from_utf8_lossy(self.0));
        word
    }

    fn message(&mut self) -> Item {
        let mut message = Item::default();
        while let Some(next) = self.peek() {
            let name = match next {
                b'}' => return (self.take(1), message).1,
                b'[' => (self.take(1), self.word(), self.take(1)).1,
                _ => self.word(),
            };
            if self.peek() != Some(b'[') {
                message.fields.push((name.into(), self.value()));
                continue;
            }
            self.take(1);
            while self.peek() != Some(b']') {
                message.fields.push((name.into(), self.value()));
            }
            self.take(1);
        }
        message
    }

    fn value(&mut self) -> Item {
        let mut scalar = Item::default();
        match self.peek() {
            Some(b'{') => return (self.take(1), self.message()).1,
            Some(b'"' | b'\'') => {
                while let Some(quote @ (b'"' | b'\'')) = self.peek() {
                    self.string(quote, &mut scalar.bytes);
                }
            }
            _ => scalar.bytes = self.word().into(),
        }
        scalar
    }

    fn string(&mut self, quote: u8, bytes: &mut Vec<u8>) {
        self.take(1);
        loop {
            match self.take(1)[0] {
                b'\\' => self.escape(bytes),
                byte if byte == quote => return,
                byte => bytes.push(byte),
            }
        }
    }

    fn number(&mut self, digits: usize, radix: u32) -> u32 {
        u32::from_str_radix(self.take_while(digits, |byte| char::from(byte).is_digit(radix)), radix)
            .unwrap()
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) {
        if self.0[0].is_ascii_digit() {
            return bytes.push(self.number(3, 8) as u8);
        }
        match self.take(1)[0] {
            b'x' | b'X' => bytes.push(self.number(2, 16) as u8),
            size @ (b'u' | b'U') => {
                let code = self.number(if size == b'u' { 4 } else { 8 }, 16);
                bytes.extend(char::from_u32(code).unwrap().to_string().bytes());
            }
            letter => bytes.push(
                b"abtnvfr".iter().position(|it| *it == letter).map_or(letter, |at| 7 + at as u8),
            ),
        }
    }
}
