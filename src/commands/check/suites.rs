//! Runs a file of suites, as `kanon test` does.

use kanon_advisor::lint::Severity;
use kanon_value::FieldPath;

use super::finding::{FAILED_TEST, Finding, Subject, UNDECIDED};
use crate::commands::test::{Reach, Row, Suite, failed_rows};
use crate::diagnostic::Failure;
use crate::load::repository::File;
use crate::load::settings::Settings;

/// `is_open` says whether its policies may use the network.
pub fn run(file: &File, is_open: bool, settings: &Settings) -> Vec<Finding> {
    let subject = Subject::of_file(file, settings);
    let broken = |failure: Failure| -> Vec<Finding> {
        let errors = failure.into_errors();
        errors.iter().map(|error| Finding::of_error(&FAILED_TEST, error, file, settings)).collect()
    };
    let reach = if is_open { Reach::Registries } else { Reach::Nothing };
    let run = |suite: &Suite| match failed_rows(suite, reach) {
        Ok(Some(rows)) => rows.iter().map(|row| of_row(row, suite, &subject)).collect(),
        Ok(None) => {
            let message = "this suite is not checked: it needs the network";
            vec![Finding {
                help: Some("add --allow-network".into()),
                location: Some(suite.locate(&FieldPath::root())),
                ..Finding::new(UNDECIDED.check(), Severity::Warning, message, subject.clone())
            }]
        }
        Err(failure) => broken(failure.or_at(|| suite.locate(&FieldPath::root()))),
    };
    Suite::load(&file.place).map_or_else(broken, |suites| suites.iter().flat_map(run).collect())
}

fn of_row(row: &Row, suite: &Suite, file: &Subject) -> Finding {
    let Row { policy, rule, resource, reason, expected_at, .. } = row;
    let rule = if rule.is_empty() { policy.to_string() } else { format!("{policy}/{rule}") };
    let subject = Subject { label: resource.clone(), ..file.clone() };
    let message = format!("the test of {rule} fails: {reason}");
    Finding {
        help: Some(format!("`kanon test {} --detailed-results` says more", suite.place)),
        location: Some(suite.locate(expected_at)),
        field: rule,
        ..Finding::new(FAILED_TEST.check(), Severity::Error, &message, subject)
    }
}
