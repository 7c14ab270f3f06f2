//! Each layer of the crate uses only those below it.

use std::fs;
use std::path::Path;

const LAYERS: [&str; 10] =
    ["sys", "format", "policy", "shm", "process", "keeper", "backing", "moving", "report", "calls"];

/// The first name after each `crate::`, and each name in a `crate::{...}` list, in the files under `path`.
fn names_used(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| names_used(&entry.unwrap().path())).collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let lists = source.split("crate::").skip(1).map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap(),
        None => rest.split(|c: char| !c.is_alphanumeric()).next().unwrap(),
    });
    lists.flat_map(|list| list.split(',')).map(|item| item.split("::").next().unwrap().trim().to_owned()).collect()
}

#[test]
fn no_layer_uses_one_above_it() {
    for (at, layer) in LAYERS.iter().enumerate() {
        let used = names_used(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
        assert!(!used.is_empty(), "{layer} was not read");
        for above in &LAYERS[at + 1..] {
            assert!(!used.iter().any(|name| name == above), "{layer} uses {above}");
        }
    }
}
