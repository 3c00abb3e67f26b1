use kanon_value::Budget;
use kanon_value::re2::{self, RegexError};

#[test]
fn patterns_mean_what_they_mean_in_go() {
    for (pattern, text, expected) in [
        (r"^\d$", "٣", false),
        (r"^\w$", "é", false),
        (r"^[^\s]\S$", "\u{a0}\x0b", true),
        (r"a\b", "aé", true),
        (r"a\Bb", "ab", true),
        (r"^\Q.*\E$", ".*", true),
        (r"^a{,2}}$", "a{,2}}", true),
        (r"^[\w-.]+$", "a-.b", true),
        (r"^[a&&b]$", "&", true),
        (r"^[]a[]+$", "][a", true),
        (r"^[[:alpha:]-]+\/\<$", "a-/<", true),
        (r"(?i)^\p{Greek}\PL\101\x42$", "α1ab", true),
        (r"^(?P<1>a){2}?(?<b>c)$", "aac", true),
    ] {
        assert_eq!(
            re2::cached(pattern, &Budget::default())
                .unwrap()
                .is_match(text, &Budget::default())
                .unwrap(),
            expected,
            "{pattern}"
        );
    }
}

#[test]
fn errors_are_worded_as_in_go() {
    for (pattern, error) in [
        ("(a", "missing closing ): `(a`"),
        ("a)", "unexpected ): `a)`"),
        ("x[a", "missing closing ]: `[a`"),
        ("*a", "missing argument to repetition operator: `*`"),
        ("a**", "invalid nested repetition operator: `**`"),
        ("a{1001}", "invalid repeat count: `{1001}`"),
        ("(?!a)", "invalid or unsupported Perl syntax: `(?!`"),
        (r"(a)\1", r"invalid escape sequence: `\1`"),
        ("[z-a]", "invalid character class range: `z-a`"),
        ("((a{1000}){1000}){1000}", "expression too large"),
    ] {
        let expected = format!("error parsing regexp: {error}");
        assert_eq!(re2::compile(pattern).unwrap_err().to_string(), expected);
    }
}

#[test]
fn the_deepest_pattern_fits_the_stack() {
    let nested = |depth| format!("{}a{}", "(b|c".repeat(depth), ")*".repeat(depth));
    assert!(re2::compile(&nested(40)).is_ok());
    assert!(re2::check(&nested(41)).is_err());
}

#[test]
fn replacements_expand_groups() {
    let regex = re2::compile("(?P<word>[a-z]+)([0-9])").unwrap();
    let replaced =
        re2::replace_all(&regex, "<ab1>", "${2}x $word $1x $$ ${a-} $", &Budget::default())
            .unwrap();
    assert_eq!(replaced, "<1x ab  $ ${a-} $>");
    assert_eq!(re2::replace_all_literal(&regex, "ab1", "$1", &Budget::default()).unwrap(), "$1");
    let long = "x".repeat(10_000);
    let flood = re2::replace_all(&re2::compile("").unwrap(), &long, &long, &Budget::default());
    assert_eq!(flood, Err(RegexError::OutputTooLong));
}

#[test]
fn random_text_matches_its_pattern() {
    let pattern = r"^[0-9a-z]{8}-(x|yy)\d+.$";
    let texts = [1, 2, 1].map(|seed| re2::random_text(pattern, seed, &Budget::default()).unwrap());
    assert!(
        texts
            .iter()
            .all(|text| re2::compile(pattern).unwrap().is_match(text, &Budget::default()).unwrap())
    );
    assert!(texts[0] == texts[2] && texts[0] != texts[1]);
    assert_eq!(
        re2::random_text("((a{1000}){1000}){1000}", 1, &Budget::default()),
        Err(RegexError::OutputTooLong)
    );
}
