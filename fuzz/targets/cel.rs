//! CEL: errors point into the source, and tracing changes no answer.
#![no_main]

use kanon_cel::{Arena, Env, Evaluation, Host, Libraries, Type};

/// Far below the real budget, so that endless loops take little of the run.
const BUDGET: u64 = 100_000;

struct Fixed;

impl Host for Fixed {
    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::constant(1_700_000_000, 0)
    }

    fn random_seed(&self) -> u64 {
        1
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (source, object) = kanon_fuzz::expression_and_data(input);
    let kyverno = Libraries::KYVERNO | Libraries::RESOURCE | Libraries::MUTATION;
    let all = kyverno | Libraries::AUTHORIZER | Libraries::GENERATOR;
    for libraries in [Libraries::BASE, all, Libraries::HTTP_MODE, Libraries::ENVOY_MODE] {
        let mut env = Env::new(libraries);
        env.declare("object", Type::Dyn, 0);
        let program = match env.compile(source) {
            Ok(program) => program,
            Err(error) => {
                assert!(
                    error.issues().iter().all(|it| source.get(it.span.clone()).is_some()),
                    "{error}"
                );
                error.to_string();
                continue;
            }
        };
        let (arena, inputs, mut steps) = (Arena::new(), [object], Vec::new());
        let budgets = [(); 2].map(|()| kanon_value::Budget::new(BUDGET, 64 << 20));
        let [plain, traced] =
            budgets.each_ref().map(|it| Evaluation::new(&arena, &inputs, &Fixed).with_budget(it));
        let answers = [plain.run(&program), traced.trace(&program, &mut steps)];
        assert!(steps.iter().all(|step| source.get(step.span.clone()).is_some()));
        if !answers.iter().any(|answer| answer.as_ref().is_err_and(|error| error.is_limit())) {
            let [plain, traced] = answers.map(|answer| {
                answer.ok().map(|it| {
                    (it.to_string(), it.to_json().is_ok(), it.check_object_names().is_ok())
                })
            });
            assert_eq!(plain, traced);
        }
        return;
    }
});
