//! Taking bytes apart.

/// A number with no sign, padding or capitals, so that each has one spelling.
pub fn number<T: TryFrom<u64>>(digits: &[u8], radix: u32) -> Option<T> {
    if matches!(digits, [] | [b'0', _, ..]) {
        return None;
    }
    let value = digits.iter().try_fold(0u64, |value, &digit| {
        let digit = char::from(digit).to_digit(radix).filter(|_| !digit.is_ascii_uppercase())?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    })?;
    value.try_into().ok()
}

/// What stands before and after the first `separator`.
pub fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

/// A path's folder, with its last slash, and its last component.
pub fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1))
}

/// Whether `part`, which is not empty, occurs in `text`.
pub fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}
