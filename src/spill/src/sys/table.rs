//! A value for each descriptor, under its exact number. It takes no lock, and no memory until it is used.

use super::{Descriptor, leak};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use once_cell::race::OnceRef;

/// Leaves and branches have this many places each. With twice as many branches, that covers every `int`.
const WIDTH: usize = 1024;

type Leaf<T> = [(AtomicBool, T); WIDTH];
type Branch<T> = [OnceRef<'static, Leaf<T>>; WIDTH];

/// A tree of three levels. A value stays in its place for good, and is used again for the next descriptor.
pub struct Table<T: 'static> {
    /// One more than the highest number that was ever put in.
    end: AtomicUsize,
    branches: [OnceRef<'static, Branch<T>>; 2 * WIDTH],
}

impl<T: Default> Table<T> {
    /// An empty one.
    pub const fn new() -> Self {
        Self { end: AtomicUsize::new(0), branches: [const { OnceRef::new() }; 2 * WIDTH] }
    }

    /// Whether anything was ever put in.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.end.load(SeqCst) != 0
    }

    #[inline]
    fn place(&self, at: usize) -> Option<&'static (AtomicBool, T)> {
        let branch = self.branches.get(at / WIDTH / WIDTH).filter(|_| at < self.end.load(SeqCst))?.get()?;
        Some(&branch[at / WIDTH % WIDTH].get()?[at % WIDTH])
    }

    /// The value of a descriptor that is in the table.
    #[inline]
    pub fn get(&self, fd: Descriptor) -> Option<&'static T> {
        self.place(fd.number() as usize).and_then(|(is_in, value)| is_in.load(SeqCst).then_some(value))
    }

    /// Puts a descriptor in, once `set` has prepared its value. Without memory, it stays out.
    pub fn insert(&self, fd: Descriptor, set: impl FnOnce(&T)) -> Option<()> {
        let at = fd.number() as usize;
        let branch =
            self.branches.get(at / WIDTH / WIDTH)?.get_or_try_init(|| leak(OnceRef::new).map(|new| &*new)).ok()?;
        let leaf = branch[at / WIDTH % WIDTH].get_or_try_init(|| leak(Default::default).map(|new| &*new)).ok()?;
        let (is_in, value) = &leaf[at % WIDTH];
        set(value);
        self.end.fetch_max(at + 1, SeqCst);
        is_in.store(true, SeqCst);
        Some(())
    }

    /// Takes a descriptor out.
    pub fn remove(&self, fd: Descriptor) {
        self.place(fd.number() as usize).inspect(|(is_in, _)| is_in.store(false, SeqCst));
    }

    /// The descriptors that are in the table, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Descriptor, &'static T)> {
        let leaves = (0..self.end.load(SeqCst)).step_by(WIDTH).filter_map(|first| {
            Some((first..).zip(self.branches[first / WIDTH / WIDTH].get()?[first / WIDTH % WIDTH].get()?))
        });
        let present = leaves.flatten().filter(|(_, (is_in, _))| is_in.load(SeqCst));
        // SAFETY: `insert` was given this descriptor.
        present.map(|(at, (_, value))| (unsafe { Descriptor::new(at as i32) }, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_a_place_of_its_own() {
        let table = Table::<AtomicUsize>::new();
        // SAFETY: no call is made on them.
        let [negative, fds @ ..] = [-1, 0, 1024, 1 << 20, i32::MAX].map(|number| unsafe { Descriptor::new(number) });
        for (at, fd) in fds.into_iter().enumerate() {
            assert!(table.get(fd).is_none() && table.insert(fd, |value| value.store(at, SeqCst)).is_some());
        }
        table.remove(fds[1]);
        assert!(table.iter().map(|(fd, value)| (fd, value.load(SeqCst))).eq([0, 2, 3].map(|at| (fds[at], at))));
        assert!(table.insert(negative, |_| {}).is_none() && table.get(negative).is_none());
    }
}
