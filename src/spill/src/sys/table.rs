//! A value for each descriptor, under its exact number. It takes no lock, and no memory until it is used.

use super::{Descriptor, leak};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use once_cell::race::OnceRef;

/// Leaves and branches have this many places each. With twice as many branches, that covers every `int`.
const WIDTH: usize = 1024;

/// A value, and whether its descriptor is in the table.
#[derive(Default)]
pub struct Place<T>(AtomicBool, T);

impl<T> Place<T> {
    /// A place whose descriptor is not in the table.
    pub const fn vacant(value: T) -> Self {
        Self(AtomicBool::new(false), value)
    }
}

type Leaf<T> = [Place<T>; WIDTH];
type Branch<T> = [OnceRef<'static, Leaf<T>>; WIDTH];

/// A tree of three levels. A value stays in its place for good, and is used again for the next descriptor.
pub struct DescriptorTable<T: 'static> {
    /// One more than the highest number that was ever put in.
    end: AtomicUsize,
    /// Nearly every call is on one of these numbers, so they are reached in one step.
    first: Leaf<T>,
    branches: [OnceRef<'static, Branch<T>>; 2 * WIDTH],
}

impl<T: Default> DescriptorTable<T> {
    /// An empty table.
    pub const fn new(first: Leaf<T>) -> Self {
        Self { end: AtomicUsize::new(0), first, branches: [const { OnceRef::new() }; 2 * WIDTH] }
    }

    #[inline]
    fn place(&self, at: usize) -> Option<&Place<T>> {
        (at < self.end.load(SeqCst)).then(|| self.first.get(at).or_else(|| self.place_in_tree(at)))?
    }

    #[inline(never)]
    fn place_in_tree(&self, at: usize) -> Option<&Place<T>> {
        Some(&self.leaf_in_tree(at)?[at % WIDTH])
    }

    fn leaf_in_tree(&self, at: usize) -> Option<&Leaf<T>> {
        self.branches[at / WIDTH / WIDTH].get()?[at / WIDTH % WIDTH].get()
    }

    fn make_place_in_tree(&self, at: usize) -> Option<&Place<T>> {
        let branch =
            self.branches.get(at / WIDTH / WIDTH)?.get_or_try_init(|| leak(OnceRef::new).map(|new| &*new)).ok()?;
        let leaf = branch[at / WIDTH % WIDTH].get_or_try_init(|| leak(Default::default).map(|new| &*new)).ok()?;
        Some(&leaf[at % WIDTH])
    }

    /// The value of a descriptor that is in the table.
    #[inline]
    pub fn get(&self, fd: Descriptor) -> Option<&T> {
        self.place(fd.number() as usize).and_then(|Place(is_in, value)| is_in.load(SeqCst).then_some(value))
    }

    /// Puts a descriptor in, once `set` has prepared its value. Returns `None` if there is no memory for it.
    pub fn insert(&self, fd: Descriptor, set: impl FnOnce(&T)) -> Option<()> {
        let at = fd.number() as usize;
        let Place(is_in, value) = self.first.get(at).or_else(|| self.make_place_in_tree(at))?;
        set(value);
        self.end.fetch_max(at + 1, SeqCst);
        is_in.store(true, SeqCst);
        Some(())
    }

    /// Takes a descriptor out.
    pub fn remove(&self, fd: Descriptor) {
        self.place(fd.number() as usize).inspect(|Place(is_in, _)| is_in.store(false, SeqCst));
    }

    /// The descriptors that are in the table and whose values are `wanted`, in order.
    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> impl Iterator<Item = (Descriptor, &T)> {
        let end = self.end.load(SeqCst);
        let leaf_at = |start| if start == 0 { Some(&self.first) } else { self.leaf_in_tree(start) };
        (0..end)
            .step_by(WIDTH)
            .filter_map(move |start| Some((start..end).zip(leaf_at(start)?)))
            .flatten()
            .filter(move |(_, Place(is_in, value))| is_in.load(SeqCst) && wanted(value))
            // SAFETY: `insert` was given this number.
            .map(|(number, Place(_, value))| (unsafe { Descriptor::new(number as i32) }, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_a_place_of_its_own() {
        let table = DescriptorTable::new([const { Place::vacant(AtomicUsize::new(0)) }; WIDTH]);
        // SAFETY: no call is made on them.
        let [negative, fds @ ..] = [-1, 0, 1024, 1 << 20, i32::MAX].map(|number| unsafe { Descriptor::new(number) });
        for (at, fd) in fds.into_iter().enumerate() {
            assert!(table.get(fd).is_none() && table.insert(fd, |value| value.store(at, SeqCst)).is_some());
        }
        table.remove(fds[1]);
        let found = table.select(|_| true).map(|(fd, value)| (fd, value.load(SeqCst)));
        assert!(found.eq([0, 2, 3].map(|at| (fds[at], at))));
        assert!(table.select(|value| value.load(SeqCst) == 2).map(|(fd, _)| fd).eq([fds[2]]));
        assert!(table.insert(negative, |_| {}).is_none() && table.get(negative).is_none());
    }
}
