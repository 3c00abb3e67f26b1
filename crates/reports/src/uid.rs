//! A UID as a key of the tables that have an entry for every object in the cluster. Those are trees,
//! because a hash table takes three times its size while it grows.

use kanon_value::Str;

const GROUPS: [usize; 5] = [8, 4, 4, 4, 12];

/// The API server's own are too long to be a [`Str`] without an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Uid {
    Uuid([u8; 16]),
    /// An extension server may give any text.
    Other(Str),
}

impl Uid {
    pub fn new(text: &str) -> Self {
        let digit = |it: char| it.to_digit(16).filter(|_| !it.is_ascii_uppercase());
        let is_grouped = text.split('-').map(str::len).eq(GROUPS);
        let mut digits = text.chars().filter(|it| *it != '-');
        let push = |number: u128, it| Some(number << 4 | u128::from(digit(it)?));
        match is_grouped.then(|| digits.try_fold(0, push)).flatten() {
            Some(number) => Self::Uuid(number.to_be_bytes()),
            None => Self::Other(text.into()),
        }
    }

    pub fn text(&self) -> Str {
        match self {
            Self::Uuid(bytes) => {
                let mut text = format!("{:032x}", u128::from_be_bytes(*bytes));
                [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
                text.into()
            }
            Self::Other(text) => text.clone(),
        }
    }
}

#[cfg(test)]
#[test]
fn every_text_comes_back_as_it_was() {
    let usual = "005ab4f5-6393-11e8-b7cc-42010a800002";
    assert!(matches!(Uid::new(usual), Uid::Uuid(_)) && size_of::<Uid>() == size_of::<Str>());
    let near = [usual.to_uppercase(), usual.replace('-', ""), usual.replace("00", "é")];
    for text in
        near.iter().map(String::as_str).chain([usual, "", "----", usual.trim_start_matches('0')])
    {
        assert_eq!(Uid::new(text).text(), text);
    }
}
