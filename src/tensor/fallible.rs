//! Vectors whose allocation fails with an error, where Rust's own functions would abort the process.
//!
//! Use these, or a [`Scratch`](crate::Scratch), wherever the caller's data decides a length. A stable sort allocates
//! too, so sort such vectors with `sort_unstable_by`, and break ties by position.

use std::borrow::Cow;
use std::io;

use crate::{Error, Result, empty_pool, reserve};

/// An empty vector that holds `capacity` items without growing.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.make_room(capacity)?;
    Ok(items)
}

/// `vec![value; len]`.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut items = with_capacity(len)?;
    items.resize(len, value);
    Ok(items)
}

/// `items.to_vec()`.
pub fn to_vec<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// `items.into_owned()`.
pub fn owned<T: Clone>(items: Cow<[T]>) -> Result<Vec<T>> {
    match items {
        Cow::Borrowed(items) => to_vec(items),
        Cow::Owned(items) => Ok(items),
    }
}

/// Fails unless `bytes` could be allocated now. Call it before another crate allocates that much with no way to fail.
/// It reserves nothing, so another thread may still take the room.
pub fn ensure_room(bytes: usize) -> Result<()> {
    if bytes <= reserve::SMALL {
        return reserve::ensure_held();
    }
    // The compiler may remove an allocation that nothing uses, and assume that it worked.
    with_capacity::<u8>(bytes).map(|probe| drop(std::hint::black_box(probe)))
}

fn grow<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    reserve::ensure_held()?;
    let outcome = items.try_reserve(more).or_else(|_| {
        // The pool's idle blocks may be all that is in the way.
        empty_pool();
        items.try_reserve(more)
    });
    outcome.map_err(|_| Error::out_of_memory(items.len().saturating_add(more).saturating_mul(size_of::<T>())))
}

/// Writes to a vector, where its own `Write` would abort.
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl io::Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_extend_from_slice(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `Vec`'s ways to grow.
pub trait TryGrow<T> {
    /// Makes sure that `more` items can be added without an allocation.
    fn make_room(&mut self, more: usize) -> Result<()>;
    fn try_push(&mut self, item: T) -> Result<()>;
    fn try_extend(&mut self, items: impl IntoIterator<Item = T>) -> Result<()>;
    fn try_extend_from_slice(&mut self, items: &[T]) -> Result<()>
    where
        T: Clone;
    fn try_resize(&mut self, len: usize, value: T) -> Result<()>
    where
        T: Clone;
}

impl<T> TryGrow<T> for Vec<T> {
    #[inline]
    fn make_room(&mut self, more: usize) -> Result<()> {
        if more <= self.capacity() - self.len() { Ok(()) } else { grow(self, more) }
    }

    #[inline]
    fn try_push(&mut self, item: T) -> Result<()> {
        self.make_room(1)?;
        self.push(item);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, items: impl IntoIterator<Item = T>) -> Result<()> {
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        self.make_room(least)?;
        if most == Some(least) {
            // All will fit, and this loop is vectorised.
            self.extend(items);
            return Ok(());
        }
        items.try_for_each(|item| self.try_push(item))
    }

    #[inline]
    fn try_extend_from_slice(&mut self, items: &[T]) -> Result<()>
    where
        T: Clone,
    {
        self.make_room(items.len())?;
        self.extend_from_slice(items);
        Ok(())
    }

    fn try_resize(&mut self, len: usize, value: T) -> Result<()>
    where
        T: Clone,
    {
        self.make_room(len.saturating_sub(self.len()))?;
        self.resize(len, value);
        Ok(())
    }
}

/// `Iterator::collect`, into a vector.
pub trait TryCollect: Iterator + Sized {
    #[inline]
    fn try_vec(self) -> Result<Vec<Self::Item>> {
        let mut items = Vec::new();
        items.try_extend(self)?;
        Ok(items)
    }

    /// For items that are results. It stops at the first error.
    fn try_values<T>(self) -> Result<Vec<T>>
    where
        Self: Iterator<Item = Result<T>>,
    {
        let mut values = with_capacity(self.size_hint().0)?;
        for value in self {
            values.try_push(value?)?;
        }
        Ok(values)
    }
}

impl<I: Iterator> TryCollect for I {}

#[cfg(test)]
mod tests {
    use super::*;

    const TOO_MANY: usize = 1 << 58;

    #[test]
    fn an_impossible_length_is_an_error_and_spares_what_is_there() {
        let mut items = vec![1u32, 2];
        let outcomes = [
            filled(0u32, TOO_MANY).map(drop),
            filled(0u32, usize::MAX).map(drop),
            ensure_room(TOO_MANY),
            (0..TOO_MANY).try_vec().map(drop),
            (0..TOO_MANY).map(Ok).try_values().map(drop),
            items.try_resize(TOO_MANY, 0),
            items.try_extend(std::iter::repeat_n(0, TOO_MANY)),
        ];
        for outcome in outcomes {
            assert!(outcome.is_err_and(|error| error.to_string().contains("out of memory")));
        }
        assert_eq!(items, [1, 2]);
    }

    #[test]
    fn items_are_collected_whether_or_not_their_number_is_known() {
        assert_eq!((0..4).try_vec(), Ok(vec![0, 1, 2, 3]));
        assert_eq!((0..7).filter(|item| item % 3 == 0).try_vec(), Ok(vec![0, 3, 6]));
        let error = Error::out_of_memory(1);
        assert_eq!([Ok(1), Err(error.clone()), Ok(2)].into_iter().try_values(), Err(error));
    }
}
