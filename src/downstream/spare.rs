//! A connection that waits holds no buffer. The last ones that a thread's connections gave up go to
//! the next that need them, while they are still in the processor's cache.

use std::cell::Cell;

use bytes::BytesMut;

/// A larger one is freed.
const MAX_BYTES: usize = 32 << 10;

thread_local! {
    static UNREAD: Cell<Option<BytesMut>> = const { Cell::new(None) };
    static UNSENT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub fn unread() -> BytesMut {
    UNREAD.take().unwrap_or_default()
}

pub fn unsent() -> Vec<u8> {
    UNSENT.take()
}

/// It is kept only if it is `size` bytes that nothing else refers to.
pub fn give_unread(mut buffer: BytesMut, size: usize) {
    if !buffer.try_reclaim(size + 1) && buffer.try_reclaim(size) {
        UNREAD.set(Some(buffer));
    }
}

pub fn give_unsent(mut buffer: Vec<u8>) {
    if (1..=MAX_BYTES).contains(&buffer.capacity()) {
        buffer.clear();
        UNSENT.set(buffer);
    }
}
