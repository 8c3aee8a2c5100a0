//! What a part of the loop keeps for some of its connections.

const PAGE_SLOTS: usize = 64;

type Page<T> = Box<[Option<T>; PAGE_SLOTS]>;

/// A map from a connection's slot to a `T`.
///
/// A lookup is as quick as in an array, but memory is taken a page at a time. So a part that few
/// connections use costs the others next to nothing.
pub(crate) struct BySlot<T> {
    pages: Vec<Option<Page<T>>>,
}

impl<T> Default for BySlot<T> {
    fn default() -> Self {
        Self { pages: Vec::new() }
    }
}

/// The page that holds `slot`, and the position on it.
#[inline]
fn locate(slot: u32) -> (usize, usize) {
    (slot as usize / PAGE_SLOTS, slot as usize % PAGE_SLOTS)
}

impl<T> BySlot<T> {
    #[inline]
    pub(crate) fn get(&self, slot: u32) -> Option<&T> {
        let (page, position) = locate(slot);
        self.pages.get(page)?.as_ref()?[position].as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, slot: u32) -> Option<&mut T> {
        let (page, position) = locate(slot);
        self.pages.get_mut(page)?.as_mut()?[position].as_mut()
    }

    /// Returns the value that the slot had before.
    pub(crate) fn insert(&mut self, slot: u32, value: T) -> Option<T> {
        let (page, position) = locate(slot);
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([const { None }; PAGE_SLOTS]));
        page[position].replace(value)
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: u32) -> Option<T> {
        let (page, position) = locate(slot);
        self.pages.get_mut(page)?.as_mut()?[position].take()
    }

    /// Each value, with its slot.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        self.pages.iter_mut().enumerate().flat_map(|(page, values)| {
            let values = values.iter_mut().flat_map(|values| values.iter_mut());
            let slots = (page * PAGE_SLOTS) as u32..;
            slots.zip(values).filter_map(|(slot, value)| Some((slot, value.as_mut()?)))
        })
    }

    /// Frees the pages that are empty.
    pub(crate) fn shrink(&mut self) {
        for page in &mut self.pages {
            page.take_if(|page| page.iter().all(Option::is_none));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::BySlot;

    #[test]
    fn only_the_pages_in_use_take_memory() {
        let pages = |map: &BySlot<_>| map.pages.iter().flatten().count();
        let mut map = BySlot::default();
        map.insert(3, 'a');
        map.insert(100_000, 'b');
        assert_eq!((map.get(3), map.get(4), map.get(200_000)), (Some(&'a'), None, None));
        assert_eq!(pages(&map), 2);

        assert_eq!(map.remove(3), Some('a'));
        map.shrink();
        assert_eq!((pages(&map), map.get(100_000)), (1, Some(&'b')));
    }
}
