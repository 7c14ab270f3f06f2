//! Finding out whether a path is in `/dev/shm`, when the filter could not rule that out.

use crate::shm::{self, InShm, Link, PathAt, read_only};
use crate::sys::Descriptor;
use filter::path_filter::{may_lead_to_shm, note_found};

/// Notes that the process has opened a folder of `/dev/shm`.
pub fn note_opened_folder(_: shm::ShmFolder) {
    filter::path_filter::note_opened_folder();
}

/// Resolves the path, unless the string alone rules `/dev/shm` out.
#[inline]
pub fn locate(given: PathAt) -> Option<InShm> {
    may_lead_to_shm(given).then(|| shm::locate(given))?
}

/// Like [`locate`], but if `is_worth_it`, it resolves the path whatever the string says.
#[inline]
pub fn locate_if(is_worth_it: bool, given: PathAt) -> Option<InShm> {
    if is_worth_it { shm::locate(given).inspect(|_| note_found(given)) } else { locate(given) }
}

/// Resolves the path if it names one of our links.
pub fn locate_link(given: PathAt) -> Option<InShm> {
    Link::locate(given).inspect(|_| note_found(given))
}

/// Whether a path stands for a descriptor of a spilled file that was opened through a read-only mount.
pub fn is_read_only_descriptor(given: PathAt) -> bool {
    Descriptor::given_as(given).is_some_and(read_only::forbids_change)
}
