//! Whatever parses as a keeper's message has one spelling.

#![no_main]

use spill::keeper::Message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(message) = Message::parse(bytes) {
        assert_eq!(message.encode().bytes(), bytes);
    }
});
