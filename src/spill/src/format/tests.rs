//! The stored formats, spelt out, and as properties.

use super::*;
use proptest::prelude::*;

fn memfd() -> impl Strategy<Value = MemfdId> {
    any::<[u64; 3]>().prop_map(|[scope, token, id]| MemfdId { keeper: KeeperId { scope, token }, id })
}

fn file_name() -> impl Strategy<Value = SpillFileName> {
    any::<(u8, [u32; 4], u64)>().prop_map(|(usage, [shm, folder, pid_or_user, stamp], id)| SpillFileName {
        usage: Usage::from_bits_retain(usage),
        shm,
        folder,
        pid_or_user,
        stamp,
        id,
    })
}

#[test]
fn version_1_stays_readable() {
    let memfd = MemfdId { keeper: KeeperId { scope: 0xa, token: 0xb }, id: 0xc };
    assert_eq!(Target::parse(b"/proc/12/cwd/1-a-b/c"), Some(Target::Memfd { pid: 12, memfd }));
    let file_name =
        SpillFileName { usage: Usage::from_bits_retain(0xf), shm: 1, folder: 2, pid_or_user: 3, stamp: 4, id: 5 };
    assert_eq!(Target::parse(b"/spill/shmspill-1-f-1-2-3-4-5"), Some(Target::File { folder: b"/spill/", file_name }));
    assert_eq!(
        MemfdName::parse(b"shmspill-1-1-a-b-c:/dev/shm/psm_a"),
        Some(MemfdName { usage: Usage::SIZED_FIRST, memfd })
    );
    assert_eq!(Hash::START.bytes(b"a").0, 0xaf63_dc4c_8601_ec8c);
    assert_eq!(Target::parse(b"/proc/12/cwd/2-a-b/c"), None);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn links_come_back_as_written_and_fit_a_full_tmpfs(memfd in memfd(), pid in any::<u32>(), file_name in file_name(), folder in "/[a-z/]{0,54}/") {
        for target in [Target::Memfd { pid, memfd }, Target::File { folder: folder.as_bytes(), file_name }] {
            let text = target.text();
            prop_assert_eq!(Target::parse(text.bytes()), Some(target));
            prop_assert!(text.bytes().len() < 128);
        }
    }

    #[test]
    fn a_damaged_link_is_refused_or_is_exactly_another(memfd in memfd(), file_name in file_name(), at in any::<prop::sample::Index>(), damage in "[-0-9a-gA/.+ ]{0,2}") {
        for target in [Target::Memfd { pid: 7, memfd }, Target::File { folder: b"/spill/", file_name }] {
            let mut text = target.text().bytes().to_vec();
            let at = at.index(text.len());
            text.splice(at..=at, damage.bytes());
            if let Some(other) = Target::parse(&text) {
                prop_assert_eq!(other.text().bytes().to_vec(), text);
            }
        }
    }

    #[test]
    fn memfd_names_come_back_whatever_the_name(memfd in memfd(), usage in any::<u8>(), name in "[^\\x00]{0,300}") {
        let label = MemfdName { usage: Usage::from_bits_retain(usage), memfd };
        let text = label.with_name(name.as_bytes());
        prop_assert!(!text.is_cut());
        prop_assert_eq!(MemfdName::parse(text.bytes()), Some(label));
    }
}
