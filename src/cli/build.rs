//! Builds the library for the command to carry, since `cargo install` installs nothing but binaries.
//! The wheel takes its copy from here too: see pyproject.toml.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=EMBED_LIBRARY");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let built = env::var_os("EMBED_LIBRARY").map_or_else(|| build(&folder), given);
    let library = folder.join("libshmspill.so");
    fs::copy(built, &library).expect("the library can be copied");
    println!("cargo::rustc-env=LIBRARY={}", library.display());
}

fn given(path: std::ffi::OsString) -> PathBuf {
    println!("cargo::rerun-if-changed={}", path.display());
    path.into()
}

fn build(folder: &Path) -> PathBuf {
    for source in ["../filter", "../keeper", "../spill", "../preload", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var(name).expect("cargo sets it");
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--package", "shmspill-preload", "--target", &target, "--target-dir"])
        .arg(folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the library did not build");
    folder.join(target).join("release/libshmspill.so")
}
