//! The library's options for the linker.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // An undefined symbol would otherwise surface at load, and stop every process in the container.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--no-undefined");
    // A keeper is this library run as a program.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-e,_start");
    // Its handlers for `fork` and `exit` stay registered, so `dlclose` must leave it mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The Python module finds the loaded library by this name, whatever its file is called.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libshmspill.so");
}
