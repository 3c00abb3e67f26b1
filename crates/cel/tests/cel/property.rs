//! No source makes the crate panic, and neither tracing nor folding changes an answer.

use kanon_cel::{Arena, Evaluation};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::fixture::{Recorder, answer, kyverno, pod};

/// `$` stands for a constant, or for the same value where the compiler cannot see it.
const LEAVES: &str = r"object object.kind object.spec.containers object.metadata.labels object.nope
    object.?kind $null $true $0 $1 $-1 $64 $9223372036854775807 $-9223372036854775808
    $18446744073709551615u $0u $0.5 $1e308 $(0.0/0.0) $'' $'é' $'%s%.3f' $'a(é)?' $'::1/128' $'8Ei'
    $'1.2.3' $'x://é:1/%C3?a=%' $'+99:59' $b'\xff' $[] $[2,1] $['é',''] $[[1]] ${} ${1:2}
    $duration('-2562047h') $timestamp('9999-12-31T23:59:59Z') $timestamp('0001-01-01T00:00:00Z')
    $optional.none() $quantity('9e18') $cidr('::/0')";

/// `@` stands for an expression.
const FORMS: &str =
    "@+@ @-@ @*@ @/@ @%@ @==@ @<@ @&&@ @||@ !@ -@ @?@:@ @[@] @[?@] @.a has(@.a) [@,?@]
    {@:@} Object{a:@} JSONPatch{op:@} int(@) uint(@) double(@) string(@) bytes(@) timestamp(@)
    duration(@) size(@) @.orValue(@) @.all(x,@) @.map(x,x,@) @.sortBy(x,@) @.optMap(x,@)
    @.transformMapEntry(k,v,@) @.matches(@) @.findAll(@,@) @.charAt(@) @.indexOf(@,@)
    @.lastIndexOf(@,@) @.substring(@,@) @.split(@,@) @.replace(@,@,@) @.format([@,@]) @.join(@)
    @.slice(@,@) @.flatten(@) @.sort() @.sum() @.max() @.getHours(@) @.add(@) @.asInteger()
    @.containsCIDR(@) regex.replace(@,@,@) math.abs(@) math.least(@,@,@) math.round(@,@)
    math.bitShiftLeft(@,@) quantity(@) semver(@,true) url(@).getQuery() cidr(@).masked() image(@)
    format.qualifiedName().validate(@) time.truncate(@,@) time.toCron(@) json.marshal(@)
    json.unmarshal(@) yaml.parse(@) base64.decode(@) gzip.decompress(@) listObjToMap(@,@,@,@)";

fn words(text: &'static str) -> impl Strategy<Value = &'static str> {
    select(text.split_whitespace().collect::<Vec<_>>())
}

fn expression() -> impl Strategy<Value = String> {
    words(LEAVES).prop_map(String::from).prop_recursive(3, 12, 2, |inner| {
        (words(FORMS), prop::array::uniform4(inner)).prop_map(|(form, parts)| {
            let mut pieces = form.split('@');
            let first = pieces.next().unwrap().to_owned();
            pieces.zip(parts).fold(first, |text, (piece, part)| format!("{text}dyn({part}){piece}"))
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3_000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_compiles_or_is_refused(source in r#"[-a-cerbux0-3.,:?!&|=<()\[\]{}'"`\\ \né/]{0,16}"#) {
        if let Err(error) = kyverno().compile(&source) {
            prop_assert!(error.to_string().starts_with("ERROR: <input>:"));
            prop_assert!(error.issues().iter().all(|issue| source.get(issue.span.clone()).is_some()));
        }
    }

    #[test]
    fn folding_and_tracing_change_nothing(template in expression()) {
        let (env, host, inputs) = (kyverno(), Recorder::default(), [pod()]);
        let folded = answer(&env, &inputs[0], &host, &template.replace('$', ""));
        let hidden = template.replace('$', "!has(object.kind) ? dyn(0) : ");
        if let Ok(program) = env.compile(&hidden) {
            let (arena, mut steps) = (Arena::new(), Vec::new());
            let traced = Evaluation::new(&arena, &inputs, &host).trace(&program, &mut steps);
            let traced = traced.map_or_else(|error| format!("error: {error}"), |it| it.to_string());
            // cel-go itself words this error in two ways, by whether the pattern is constant.
            prop_assert_eq!(traced.replace(": matches", ""), folded.replace(": matches", ""));
            prop_assert!(steps.iter().all(|step| hidden.get(step.span.clone()).is_some()));
        } else {
            prop_assert!(folded.starts_with("refused"));
        }
    }
}
