mod certificates;
mod conversion;
mod json;
mod loading;
mod properties;
mod regexes;
mod scalars;
mod yaml_output;
