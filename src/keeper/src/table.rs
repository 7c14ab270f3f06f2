//! The keeper's bookkeeping. It makes no system call: `Fd` is whatever holds a descriptor.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

struct Held<Fd> {
    reference: Fd,
    watch: Option<i32>,
    creator: Option<u32>,
}

/// A process whose segments are dropped when it exits.
struct Creator<Fd> {
    /// Missing before Linux 5.3, and if the process had already gone when we asked.
    pidfd: Option<Fd>,
    segments: BTreeSet<u64>,
}

/// The segments by their ids, and what watches each.
pub(crate) struct SegmentTable<Fd> {
    held: BTreeMap<u64, Held<Fd>>,
    watches: BTreeMap<i32, u64>,
    unwatched: BTreeSet<u64>,
    /// The id from which polling of the unwatched segments goes on.
    next_unwatched: u64,
    creators: BTreeMap<u32, Creator<Fd>>,
}

impl<Fd> SegmentTable<Fd> {
    pub(crate) fn new() -> Self {
        Self {
            held: BTreeMap::new(),
            watches: BTreeMap::new(),
            unwatched: BTreeSet::new(),
            next_unwatched: 0,
            creators: BTreeMap::new(),
        }
    }

    pub(crate) fn segments(&self) -> usize {
        self.held.len()
    }

    /// How many descriptors the table may hold.
    pub(crate) fn descriptors(&self) -> usize {
        self.held.len() + self.creators.len()
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Fd> {
        self.held.get(&id).map(|held| &held.reference)
    }

    /// `creator` is given if the segment dies with that process.
    pub(crate) fn insert(&mut self, id: u64, reference: Fd, creator: Option<u32>) {
        self.held.insert(id, Held { reference, watch: None, creator });
    }

    /// Records a segment's inotify watch, or that it got none and has to be polled.
    pub(crate) fn set_watch(&mut self, id: u64, watch: Option<i32>) {
        let Some(held) = self.held.get_mut(&id) else { return };
        if let Some(old) = core::mem::replace(&mut held.watch, watch) {
            self.watches.remove(&old);
        }
        if let Some(watch) = watch {
            self.watches.insert(watch, id);
        } else {
            self.unwatched.insert(id);
        }
    }

    /// If `max_watches` are in use, takes half or more of them from their segments, and returns those for the
    /// caller to remove. Only segments that are `is_large` keep their watches.
    pub(crate) fn make_way(&mut self, max_watches: usize, is_large: impl Fn(&Fd) -> bool) -> Vec<i32> {
        let (mut freed, mut kept) = (Vec::new(), 0);
        for (watch, id) in if self.watches.len() < max_watches { BTreeMap::new() } else { self.watches.clone() } {
            if kept < max_watches / 2 && self.get(id).is_some_and(&is_large) {
                kept += 1;
            } else {
                self.set_watch(id, None);
                freed.push(watch);
            }
        }
        freed
    }

    /// The next few unwatched segments, going round all of them in turn.
    pub(crate) fn next_unwatched(&mut self, count: usize) -> Vec<u64> {
        let from = self.next_unwatched;
        let ids: Vec<u64> =
            self.unwatched.range(from..).chain(self.unwatched.range(..from)).take(count).copied().collect();
        self.next_unwatched = ids.last().map_or(0, |id| id.wrapping_add(1));
        ids
    }

    /// Ties a segment to its creator, if it has one. `open_pidfd` is called once for each process.
    pub(crate) fn tie_to_creator(&mut self, id: u64, open_pidfd: impl FnOnce(u32) -> Option<Fd>) {
        if let Some(pid) = self.held.get(&id).and_then(|held| held.creator) {
            let new = || Creator { pidfd: open_pidfd(pid), segments: BTreeSet::new() };
            self.creators.entry(pid).or_insert_with(new).segments.insert(id);
        }
    }

    pub(crate) fn watched_by(&self, watch: i32) -> Option<u64> {
        self.watches.get(&watch).copied()
    }

    pub(crate) fn watched(&self) -> Vec<u64> {
        self.watches.values().copied().collect()
    }

    pub(crate) fn unwatched(&self) -> &BTreeSet<u64> {
        &self.unwatched
    }

    pub(crate) fn creators_without_pidfd(&self) -> impl Iterator<Item = u32> {
        self.creators.iter().filter(|(_, creator)| creator.pidfd.is_none()).map(|(&pid, _)| pid)
    }

    /// Forgets a creator, and returns the ids of its segments.
    pub(crate) fn remove_creator(&mut self, pid: u32) -> BTreeSet<u64> {
        self.creators.remove(&pid).map(|creator| creator.segments).unwrap_or_default()
    }

    /// Forgets a segment, and its creator if that has no other.
    pub(crate) fn remove(&mut self, id: u64) -> Option<Fd> {
        let held = self.held.remove(&id)?;
        if let Some(watch) = held.watch {
            self.watches.remove(&watch);
        }
        self.unwatched.remove(&id);
        if let Some(pid) = held.creator
            && let Some(creator) = self.creators.get_mut(&pid)
            && creator.segments.remove(&id)
            && creator.segments.is_empty()
        {
            self.creators.remove(&pid);
        }
        Some(held.reference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_segment_leaves_no_watch_behind() {
        let mut table = SegmentTable::new();
        for (id, watch) in [(1, Some(10)), (2, None)] {
            table.insert(id, "memfd", None);
            table.set_watch(id, watch);
        }
        assert_eq!((table.watched_by(10), table.unwatched().len()), (Some(1), 1));
        assert_eq!([1, 2, 2].map(|id| table.remove(id)), [Some("memfd"), Some("memfd"), None]);
        assert!(table.watched().is_empty() && table.unwatched().is_empty() && table.segments() == 0);
    }

    #[test]
    fn small_segments_give_up_their_watches_to_new_ones() {
        let mut table = SegmentTable::new();
        let mut freed = Vec::new();
        for (id, size) in (1..).zip(["large", "small", "large", "large", "small", "small", "small"]) {
            table.insert(id, size, None);
            freed.extend(table.make_way(4, |size| *size == "large"));
            table.set_watch(id, Some(id as i32));
        }
        assert_eq!((freed, table.watched()), (vec![2, 4, 5, 6], vec![1, 3, 7]));
        assert_eq!([2, 2, 9].map(|count| table.next_unwatched(count)), [vec![2, 4], vec![5, 6], vec![2, 4, 5, 6]]);
    }

    #[test]
    fn a_creator_has_one_pidfd_which_goes_with_its_last_segment() {
        let mut table = SegmentTable::new();
        table.insert(1, "memfd", Some(77));
        table.insert(2, "memfd", Some(77));
        table.tie_to_creator(1, |_| Some("pidfd"));
        table.tie_to_creator(2, |_| panic!("a second pidfd"));
        table.remove(1);
        assert_eq!(table.descriptors(), 2);
        table.remove(2);
        assert_eq!(table.descriptors(), 0);
    }

    #[test]
    fn a_creator_takes_only_its_own_segments_with_it() {
        let mut table = SegmentTable::new();
        for (id, creator) in [(1, Some(77)), (2, Some(78)), (3, None)] {
            table.insert(id, "memfd", creator);
            table.tie_to_creator(id, |_| None);
        }
        assert_eq!(table.remove_creator(77), BTreeSet::from([1]));
        assert!(table.creators_without_pidfd().eq([78]));
    }
}
