//! Links the library so that it loads on glibc 2.17, whichever glibc the build machine has.
//!
//! glibc 2.34 moved `dlsym` and its relatives from libdl to libc and gave them a new symbol version,
//! which older images lack. Every glibc still has the first version, so the linker is shown a
//! stand-in for the old libdl. At run time the real one is loaded.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const MOVED_FROM_LIBDL: [&str; 6] = ["dladdr", "dlclose", "dlerror", "dlopen", "dlsym", "dlvsym"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    make_old_libdl(&folder);
    println!("cargo::rustc-link-search=native={}", folder.display());

    // An undefined symbol would otherwise surface at load, and stop every process in the container.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--no-undefined");
    // Under musl, a keeper is this library run as a program.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-e,_start");
    // Its handlers for `fork` and `exit` stay registered, so `dlclose` must leave it mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The Python module finds the loaded library by this name, whatever its file is called.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libshmspill.so");
}

fn make_old_libdl(folder: &Path) {
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    let first_version = if is_x86 { "GLIBC_2.2.5" } else { "GLIBC_2.17" };
    let write = |name, text: String| fs::write(folder.join(name), text).expect("OUT_DIR is writable");
    write("libdl.c", MOVED_FROM_LIBDL.map(|name| format!("void {name}(void) {{}}\n")).concat());
    write("libdl.map", format!("{first_version} {{ global: dl*; local: *; }};\n"));

    // Rust's linker is a C compiler, and the right one when cross-compiling.
    let compiler = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let status = Command::new(&compiler)
        .args(["-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libdl.so.2", "-Wl,--version-script=libdl.map"])
        .args(["libdl.c", "-o", "libdl.so"])
        .current_dir(folder)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "{} did not build the stand-in for libdl", compiler.display());
}
