//! The shape of the source: its layers, its files and its statics.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 10] =
    ["sys", "format", "policy", "shm", "process", "keeper", "backing", "moving", "report", "calls"];

fn source_folder(package: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(package).join("src")
}

fn files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect()
    } else {
        vec![path.into()]
    }
}

/// The first name after each `start`, such as `crate::`, and each name in a `{...}` list there.
fn names_after(start: &str, file: &Path) -> Vec<String> {
    let source = fs::read_to_string(file).unwrap_or_default();
    let lists = source.replace("'static", "").leak().split(start).skip(1).map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap(),
        None => rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap(),
    });
    lists.flat_map(|list| list.split(',')).map(|item| item.split("::").next().unwrap().trim().to_owned()).collect()
}

#[test]
fn no_layer_uses_one_above_it() {
    for (at, layer) in LAYERS.iter().enumerate() {
        let used: Vec<_> =
            files(&source_folder("spill").join(layer)).iter().flat_map(|file| names_after("crate::", file)).collect();
        assert!(!used.is_empty(), "{layer} was not read");
        for above in &LAYERS[at + 1..] {
            assert!(!used.iter().any(|name| name == above), "{layer} uses {above}");
        }
    }
}

#[test]
fn no_two_files_of_a_folder_use_each_other() {
    for (package, start) in [
        ("spill", "super::"),
        ("preload", "crate::"),
        ("filter", "super::"),
        ("keeper", "super::"),
        ("cli", "super::"),
        ("cli", "crate::"),
    ] {
        for file in files(&source_folder(package)) {
            let own_name = file.file_stem().unwrap().to_str().unwrap().to_owned();
            for other in names_after(start, &file).into_iter().filter(|other| *other != own_name) {
                let used_back = names_after(start, &file.with_file_name(format!("{other}.rs")));
                assert!(!used_back.contains(&own_name), "{} and {other} use each other", file.display());
            }
        }
    }
}

#[test]
fn the_list_of_statics_is_whole() {
    let is_static = |name: &String| name.len() > 1 && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let sources = ["spill", "preload", "filter"].into_iter().flat_map(|package| files(&source_folder(package)));
    let declared: BTreeSet<_> = sources.flat_map(|file| names_after("static ", &file)).filter(is_static).collect();
    let page = fs::read_to_string(source_folder("spill").join("lib.rs")).unwrap();
    let cells = page.lines().filter_map(|line| line.strip_prefix("//! | ")?.split('|').next());
    assert_eq!(declared, cells.flat_map(|cell| cell.split('`')).map(String::from).filter(is_static).collect());
}

#[test]
fn what_runs_in_every_process_is_short_and_the_filter_needs_no_engine() {
    let sources = ["preload", "filter"].into_iter().flat_map(|package| files(&source_folder(package)));
    let lines: usize = sources.map(|file| fs::read_to_string(file).unwrap().lines().count()).sum();
    assert!(lines <= 3500, "{lines} lines");
    let manifest = fs::read_to_string(source_folder("filter").with_file_name("Cargo.toml")).unwrap();
    let dependencies = manifest.split("[dependencies]").nth(1).unwrap();
    assert!(!dependencies.contains("spill") && !dependencies.contains("keeper"));
}

#[test]
fn the_first_page_names_real_functions() {
    let page = fs::read_to_string(source_folder("spill").join("lib.rs")).unwrap();
    let named: Vec<_> = page.split("# Layers").next().unwrap().split('`').filter(|word| word.contains("::")).collect();
    assert!(named.len() > 10);
    for path in named {
        let (place, function) = path.rsplit_once("::").unwrap();
        let (package, place) = place.strip_prefix("filter::").map_or(("spill", place), |place| ("filter", place));
        let module: PathBuf = place.split("::").filter(|part| part.starts_with(char::is_lowercase)).collect();
        let module = source_folder(package).join(module);
        let source = fs::read_to_string(module.with_extension("rs")).or(fs::read_to_string(module.join("mod.rs")));
        let source = source.unwrap();
        assert!(['(', '<'].iter().any(|next| source.contains(&format!("fn {function}{next}"))), "{path}");
    }
}
