//! A table whose keys go stale rather than being reused.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

pub(crate) struct Slab<T> {
    entries: Vec<(u32, Option<T>)>,
    free: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// The caller gives each key a `generation` that no recent one has had.
    #[inline]
    pub(crate) fn insert(&mut self, generation: u32, value: T) -> Key {
        let index = self.free.pop().unwrap_or_else(|| {
            self.entries.push((0, None));
            (self.entries.len() - 1) as u32
        });
        self.entries[index as usize] = (generation, Some(value));
        Key { index, generation }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.at(key.index).filter(|found| found.0 == key).map(|found| found.1)
    }

    /// Whatever is at `index` now.
    #[inline]
    pub(crate) fn at(&mut self, index: u32) -> Option<(Key, &mut T)> {
        let (generation, value) = self.entries.get_mut(index as usize)?;
        Some((Key { index, generation: *generation }, value.as_mut()?))
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        let entry =
            self.entries.get_mut(key.index as usize).filter(|entry| entry.0 == key.generation)?;
        let value = entry.1.take()?;
        self.free.push(key.index);
        Some(value)
    }
}
