/// The mark around a key of a pattern or patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// `(key)`
    Conditional,
    /// `<(key)`
    Global,
    /// `=(key)`
    Equality,
    /// `^(key)`
    Existence,
    /// `X(key)`
    Negation,
    /// `+(key)`
    Add,
}

impl Anchor {
    /// The anchor of `key`, if it has one, and the key inside it.
    pub fn split(key: &str) -> (Option<Self>, &str) {
        let anchored = || {
            let (mark, inner) = key.trim().strip_suffix(')')?.split_once('(')?;
            let anchor = match mark {
                "" => Self::Conditional,
                "<" => Self::Global,
                "=" => Self::Equality,
                "^" => Self::Existence,
                "X" => Self::Negation,
                "+" => Self::Add,
                _ => return None,
            };
            (!inner.is_empty()).then_some((Some(anchor), inner))
        };
        anchored().unwrap_or((None, key))
    }

    pub fn is_condition(self) -> bool {
        matches!(self, Self::Conditional | Self::Global)
    }
}
