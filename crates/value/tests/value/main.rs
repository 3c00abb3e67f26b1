#![expect(clippy::unwrap_used, reason = "a test stops at the first surprise")]

mod certificates;
mod comments;
mod conversion;
mod editing;
mod json;
mod loading;
mod properties;
mod regexes;
mod scalars;
mod yaml_output;
