//! What `fix --save` leaves of a file.

use std::fs;
use std::path::{Path, PathBuf};

use kanon_value::{Source, Value, yaml};

use crate::sandbox::Sandbox;

#[test]
fn only_the_mended_parts_of_a_policy_change() {
    let policy = |action: &str, filters: &str, conditions: &str| {
        format!(
            "\u{feff}# Ours\n---\nkind: ClusterPolicy\napiVersion: kyverno.io/v1\nmetadata: {{ name: p }}\n\n\
             spec:\n  validationFailureAction: '{action}' # for now\n  rules:\n  - name: one\n    \
             match: &pods\n{filters}\n    preconditions: {conditions}\n    validate: {{deny: {{}}}}\n  \
             - {{name: two, match: *pods, validate: {{deny: {{}}}}}}\n---\nkind:   Other"
        )
        .replace('\n', "\r\n")
    };
    let before = policy(
        "audit",
        "      resources: # all\n        kinds: [\"Pod\"]",
        "[{key: a, operator: In, value: [a]}]",
    );
    let after = policy(
        "Audit",
        "      any:\n      - resources: # all\n          kinds: [\"Pod\"]",
        "{all: [{key: a, operator: AllIn, value: [a]}]}",
    );
    let sandbox = Sandbox::new(&before);
    sandbox.run("fix policy policy.yaml --save").exits(0).prints("Saved.");
    assert_eq!(sandbox.read("policy.yaml"), after);
}

#[test]
fn a_file_that_cannot_be_mended_in_place_is_not_written() {
    let before = "name: old\nresults:\n- <<: {status: pass}\n  policy: p\n";
    let sandbox = Sandbox::empty().with("kyverno-test.yaml", before);
    sandbox
        .run("fix test . --save")
        .exits(1)
        .complains("kyverno-test.yaml:1:1: this document cannot be changed in place")
        .complains("the file is unchanged");
    assert_eq!(sandbox.read("kyverno-test.yaml"), before);
}

fn add_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            add_files(&path, found);
        } else if path.extension().is_some_and(|it| it == "yaml" || it == "yml") {
            found.push(path);
        }
    }
}

fn sorted_comments(text: &str) -> Vec<String> {
    let documents = Source::new("test", text).unwrap().documents().flatten();
    let mut comments = Vec::from_iter(documents.flat_map(|it| it.comments()).map(|it| it.1));
    comments.sort();
    comments
}

#[test]
#[ignore = "needs the public corpus"]
fn the_corpus_is_mended_in_place() {
    let (mut files, mut mended) = (Vec::new(), 0);
    add_files(Path::new(&std::env::var("KANON_CORPUS").unwrap()), &mut files);
    for file in files {
        let Ok(before) = fs::read_to_string(&file) else { continue };
        let Ok(mut documents) = yaml::parse_all(&before) else { continue };
        let (command, text) = if file.ends_with("kyverno-test.yaml") {
            // The files that it names are not copied.
            let lines = before.split_inclusive('\n');
            let is_kept =
                |line: &&str| !line.starts_with("variables:") && !line.starts_with("userinfo:");
            ("fix test . -f it.yaml --compress", lines.filter(is_kept).collect())
        } else {
            documents.retain(|it| matches!(it.at(&["spec", "rules"]), Value::List(_)));
            ("fix policy it.yaml", before)
        };
        if documents.is_empty() {
            continue;
        }
        // Few of the files are old enough as they are.
        let aged = [
            ("  result: ", "  status: "),
            ("Action: Audit", "Action: audit"),
            (": AnyNotIn", ": NotIn"),
        ];
        let text = aged.iter().fold(text, |text: String, (new, old)| text.replace(new, old));
        let sandbox = Sandbox::empty().with("it.yaml", &text);
        let run = sandbox.run(&format!("{command} --save"));
        assert_eq!(run.code, 0, "{}: {}", file.display(), run.stderr);
        let after = sandbox.read("it.yaml");
        assert_eq!(run.stdout.contains("Saved."), after != text, "{}", file.display());
        if after == text {
            continue;
        }
        mended += 1;
        assert_eq!(sandbox.run(command).stdout, "Done.\n", "{}", file.display());
        assert_eq!(sorted_comments(&after), sorted_comments(&text), "{}", file.display());
        if command.contains("policy") {
            // Each line is still there in its order, but for its indentation and what was mended.
            let bare = |line: &'_ str| line.trim_start_matches([' ', '-']).to_owned();
            let mended = ["operator", "validationFailureAction", "match:", "exclude:", "[]", "{}"];
            let mut rest = after.lines().map(bare);
            for line in text.lines().filter(|line| !mended.iter().any(|it| line.contains(it))) {
                assert!(rest.any(|it| it == bare(line)), "{}: {line}", file.display());
            }
        }
    }
    println!("{mended} files were mended");
    assert!(mended > 500);
}
