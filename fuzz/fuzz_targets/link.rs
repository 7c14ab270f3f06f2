//! Whatever parses as a link or a label has one spelling.

#![no_main]

use spill::format::{MemfdName, Target};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(target) = Target::parse(bytes) {
        assert_eq!(target.text().c_str().to_bytes(), bytes);
    }
    if let Some(label) = MemfdName::parse(bytes) {
        assert!(bytes.starts_with(label.with_name(b"").bytes()));
    }
});
