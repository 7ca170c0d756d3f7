//! Holds the library to docs/architecture.md: a module imports only from the layers below its own.

use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `host/`, from the top down.
const LAYERS: &[&[&str]] = &[
    &["server"],
    &["jobs", "tutorial"],
    &["engine", "store"],
    &["model", "reference"],
    &["cpu", "cuda"],
    &["backend", "simulator"],
    &["input", "resize"],
    &["error", "memory", "panics", "python_json", "vector"],
    &["path", "store_layout"],
];
/// Types that the crate's root hands on from the engine.
const OF_THE_ENGINE: &[&str] = &[
    "Answer",
    "Answers",
    "DEFAULT_MODEL",
    "Device",
    "Embedding",
    "Engine",
    "Feed",
    "Input",
    "Model",
    "Options",
    "Request",
    "Timings",
];

fn layer(module: &str) -> Option<usize> {
    let module = match module {
        "Precision" => "model",
        _ if OF_THE_ENGINE.contains(&module) => "engine",
        _ => module,
    };
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(
            (path.extension() == Some("rs".as_ref())
                && !path.iter().any(|part| part == "tests" || part == "tests.rs"))
            .then_some(path),
        ),
    }
}

/// The names that follow `crate::`, outside comments and unit tests.
fn imports(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = String::from_iter(code.filter(|line| !line.trim_start().starts_with("//")));
    let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let first_name = |path: &str| path.trim().chars().take_while(|&letter| is_name(letter)).collect();
    let names = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => Vec::from_iter(list.split(';').next().unwrap().split(',').map(first_name)),
        None => vec![first_name(rest)],
    };
    code.split("crate::").skip(1).flat_map(names).collect()
}

#[test]
fn imports_are_found_in_paths_and_in_lists() {
    let source = "use crate::{Engine,\n store::Row};\n// crate::jobs\nfn f() { crate::cpu::run() }\n";
    assert_eq!(imports(source), ["Engine", "store", "cpu"]);
}

#[test]
fn imports_point_down() {
    let mut upward = Vec::new();
    for file in sources("host".into()) {
        let module = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        // The program is a crate of its own, and the other two are no layer.
        if ["cli", "lib", "testing"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        let is_own = |name: &str| name == module || (module == "engine" && OF_THE_ENGINE.contains(&name));
        for name in imports(&fs::read_to_string(&file).unwrap()) {
            if !is_own(&name) && layer(&name).is_some_and(|other| other <= own) {
                upward.push(format!("{}: {name}", file.display()));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
