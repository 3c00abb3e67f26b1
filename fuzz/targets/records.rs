//! Logs and exports: decision records, kept requests, and the calls in Kyverno's log. A record that
//! is read can be written, and reads back the same.
#![no_main]

use kanon_compare::DumpLog;
use kanon_decisions::history::{Archive, Dimension, Filter, History};
use kanon_decisions::{KeptRequest, Record};
use kanon_fuzz::tree;
use kanon_value::json;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    tree::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut log = DumpLog::default();
    text.lines().for_each(|line| drop(log.add(line)));
    if let Some(kept) =
        json::parse(text.as_bytes()).ok().and_then(|it| KeptRequest::decode(&it).ok())
    {
        drop(kept.to_request());
    }

    let (mut archive, filter) = (Archive::default(), Filter::default());
    let (_, errors) = archive.read(text);
    assert!(errors.iter().all(|it| it.line <= 1 + text.lines().count()));
    for record in archive.select(&filter) {
        let written = serde_json::to_string(record).unwrap();
        let again = Record::decode(&json::parse(written.as_bytes()).unwrap()).unwrap();
        assert_eq!(serde_json::to_string(&again).unwrap(), written);
        record.workload_name();
    }
    let history = History::Archive(archive);
    history.period(&filter).unwrap();
    history.sums(&filter, &[Dimension::Policy, Dimension::Namespace]).unwrap();
});
