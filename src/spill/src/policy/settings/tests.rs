//! Values as people type them.

use super::*;
use crate::testing::settings;
use proptest::prelude::*;

#[test]
fn the_defaults_in_the_table_are_the_defaults() {
    let pairs: Vec<_> = VARIABLES.iter().map(|variable| (variable.name(), variable.default.as_bytes())).collect();
    assert_eq!(settings(&pairs), DEFAULTS);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn sizes_read_as_meant(halves in 0u64..1 << 20, unit in "[kmgtKMGT]", ending in "[iI]?[bB]?", gap in " ?", stray in "[ \"'\r\t]{0,3}") {
        let typed = format!("{stray}{}{}{gap}{unit}{ending}{stray}", halves / 2, [".0", ".5"][halves as usize % 2]);
        let power = 1 + "kmgt".find(&unit.to_lowercase()).unwrap();
        prop_assert_eq!(settings(&[("SHMSPILL_MIN_FREE", typed.as_bytes())]).min_free, Some(halves << (10 * power - 1)));
    }

    #[test]
    fn a_value_is_either_read_or_complained_of_on_one_line(at in 0..VARIABLES.len(), value in prop_oneof![
        any::<Vec<u8>>(),
        "[0-9.]{0,30}[ kmgtib]{0,3}".prop_map(String::into_bytes),
        "[/:,!a* ]{0,1200}".prop_map(String::into_bytes),
    ]) {
        let read = settings(&[(VARIABLES[at].name(), &value)]);
        let mistake = Mistake::find(VARIABLES[at].name().as_bytes(), &value);
        prop_assert_eq!(matches!(mistake, Some(Mistake::Invalid(..))), !VARIABLES[at].reads(&value));
        if let Some(mistake @ Mistake::Invalid(..)) = mistake {
            let complaint = mistake.to_string();
            prop_assert!(complaint.starts_with(VARIABLES[at].name()) && !complaint.contains(char::is_control));
            prop_assert_eq!((read.mode, read.min_free, &read.folders, &read.names), (DEFAULTS.mode, None, &DEFAULTS.folders, &DEFAULTS.names));
        }
    }

    #[test]
    fn folders_keep_their_order_and_lose_their_decoration(folders in prop::collection::vec("(/[a-zA-Z]{1,9}){1,3}", 0..=8), ending in "/{0,2} ?") {
        let typed: String = folders.iter().map(|folder| format!("{folder}{ending}:")).collect();
        prop_assert!(values::folders(typed.as_bytes()).unwrap().items().eq(folders.iter().map(String::as_bytes)));
    }
}
