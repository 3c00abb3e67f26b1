use kanon_value::{
    Budget, FieldPath, ImageReference, Map, Quantity, Source, Value, duration, json, re2, value,
    wildcard, yaml,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn text_of(fragments: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(fragments), 0..most).prop_map(|parts| parts.concat())
}

const YAML: &[&str] = &[
    "a",
    "yes",
    "1",
    "0x",
    "é",
    "😀",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "- ",
    ": ",
    ":",
    "? ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "'",
    "\"",
    "\\",
    "#",
    "|",
    ">",
    "&a ",
    "*a",
    "<<",
    "!!int ",
    "---",
    "...",
    "%",
    "\u{feff}",
    "\u{2028}",
    "\0",
    "a rather long run of words to make lines fold",
];
const PROSE: &[&str] = &[
    "words that fill",
    "a good part of a line, or more",
    " ",
    " ",
    "#",
    ": ",
    "'",
    "\u{a0}",
    "- ",
];
const SHORT: &[&str] = &["a", " ", "-", ":", "?", ",", "]", "#", "'", "\"", "<<", "\\"];
const REGEX: &[&str] = &[
    "a", "é", "(", ")", "(?", "i", ":", "P<", ">", "[", "]", "^", "-", "\\", "d", "p", "x", "Q",
    "{", "}", "2", ",", "*", "?", "|", "[:", ":]",
];
const NUMBER: &[&str] =
    &["0", "1", "999999999", ".", "-", "e", "E", "Ei", "Ki", "n", "m", "h", "s"];

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e9..1e9f64, -30..0).prop_map(|(number, power)| (number * 10f64.powi(power)).into()),
        text_of(YAML, 10).prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text_of(YAML, 4), inner), 0..4)
                .prop_map(|entries| Map::from_iter(entries).into()),
        ]
    })
}

fn paths(value: &Value, path: FieldPath) -> Vec<FieldPath> {
    let entries =
        value.as_map().into_iter().flatten().map(|(key, it)| (it, path.join(key.clone())));
    let items =
        value.as_list().into_iter().flatten().enumerate().map(|(at, it)| (it, path.join(at)));
    entries.chain(items).flat_map(|(it, path)| paths(it, path)).chain([path.clone()]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_reads_back(value in any_value()) {
        let text = json::to_string(&value);
        prop_assert_eq!(text.len(), value.json_size());
        prop_assert_eq!(&json::parse(text.as_bytes())?, &value);
        prop_assert_eq!(&yaml::parse(&yaml::to_string(&value))?, &value);
        prop_assert_eq!(&yaml::parse(&yaml::to_string_unfolded(&value))?, &value);
    }

    #[test]
    fn what_is_laid_out_reads_back(
        value in any_value(),
        prose in text_of(PROSE, 14),
        short in prop::collection::vec(text_of(SHORT, 4), 0..4),
        notes in prop::collection::vec((any::<prop::sample::Index>(), text_of(YAML, 6)), 0..4),
    ) {
        for value in [value!({"a": value, "b": [{"c": prose}], "d": short}), value] {
            let paths = paths(&value, FieldPath::root());
            let comments: Vec<_> = notes.iter().map(|(at, text)| (at.get(&paths).clone(), text.clone())).collect();
            let layout = yaml::Layout { first_keys: &["yes"], last_keys: &["a"], comments: &comments };
            let text = yaml::to_string_laid_out(&value, &layout);
            prop_assert_eq!(&yaml::parse(&text)?, &value, "{}", text);
        }
    }

    #[test]
    fn any_text_loads_or_fails_at_a_real_place(text in text_of(YAML, 30)) {
        let Ok(source) = Source::new("test", text) else { return Ok(()) };
        for document in source.documents() {
            match document {
                Ok(document) => {
                    let span = document.span(&FieldPath::of(&["a"]).join(0));
                    prop_assert!(source.text().get(span).is_some());
                }
                Err(error) => prop_assert!(error.line <= source.text().split('\n').count()),
            }
        }
    }

    #[test]
    fn json_is_accepted_exactly_when_serde_accepts_it(
        text in text_of(&["{", "}", "[", "]", ",", ":", "\"a\"", "\"", "\\", "0", "1", "-", ".", "null", " "], 8),
    ) {
        let theirs = serde_json::from_str::<Value>(&text).ok();
        prop_assert_eq!(json::parse(text.as_bytes()).ok(), theirs);
    }

    #[test]
    fn wildcards_agree_with_regexes(pattern in "[aé*?]{0,6}", text in "[aé]{0,6}") {
        let regex = re2::cached(&format!("^{}$", pattern.replace('?', ".").replace('*', ".*")), &Budget::default())?;
        prop_assert_eq!(wildcard::matches(&pattern, &text), regex.is_match(&text, &Budget::default())?);
    }

    #[test]
    fn a_pattern_that_compiles_passes_the_syntax_check(pattern in text_of(REGEX, 8)) {
        prop_assert!(re2::compile(&pattern).is_err() || re2::check(&pattern).is_ok());
    }

    #[test]
    fn scalars_survive_printing(left in text_of(NUMBER, 7), right in text_of(NUMBER, 4)) {
        if let (Ok(a), Ok(b)) = (left.parse::<Quantity>(), right.parse::<Quantity>()) {
            prop_assert_eq!((a - b).sign(), a.cmp(&b) as i64);
            prop_assert_eq!((a * b).sign(), a.sign() * b.sign());
            prop_assert_eq!(b.to_string().parse::<Quantity>()?, b);
        }
        if let Ok(length) = duration::parse(&left) {
            prop_assert_eq!(duration::parse(&duration::format(length))?, length);
        }
        if let Ok(image) = ImageReference::parse(&left, "a.b") {
            prop_assert_eq!(ImageReference::parse(&image.to_string(), "c.d")?.path, image.path);
        }
    }
}
