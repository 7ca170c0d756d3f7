//! Deals items out to the workers, and puts what they finish in any order back into batches, in order.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use super::batch::{Decoded, Entry};
use crate::Result;

/// A batch that workers are filling. Whoever lets go of it last sends it on.
struct Filling<T, Room> {
    room: Room,
    entries: Mutex<BTreeMap<usize, Result<Entry<T>>>>,
    done: Sender<Decoded<T, Room>>,
}

impl<T, Room> Filling<T, Room> {
    fn let_go(self: Arc<Self>) {
        if let Some(Self { room, entries, done }) = Arc::into_inner(self) {
            let entries = entries.into_inner().expect("inserting cannot panic").into_values().collect();
            done.send(Decoded { room, entries }).ok();
        }
    }
}

/// One item's place in a batch.
pub struct Slot<T, Room> {
    batch: Arc<Filling<T, Room>>,
    pub index: usize,
}

impl<T, Room> Slot<T, Room> {
    pub fn room(&self) -> &Room {
        &self.batch.room
    }

    pub fn fill(self, entry: Result<Entry<T>>) {
        self.batch.entries.lock().expect("inserting cannot panic").insert(self.index, entry);
        self.batch.let_go();
    }
}

pub struct Feed<I, T, Room> {
    items: I,
    rooms: Receiver<Room>,
    batch_size: usize,
    /// The next slot of a batch that is not yet full.
    next: Option<Slot<T, Room>>,
    /// Takes, in order, the channel on which each batch will arrive. `None` once the feed has ended.
    batches: Option<Sender<Receiver<Decoded<T, Room>>>>,
}

impl<I: Iterator, T, Room> Feed<I, T, Room> {
    /// The feed, and the batches that it leads to.
    pub fn new(
        items: I,
        rooms: Receiver<Room>,
        batch_size: usize,
    ) -> (Self, impl Iterator<Item = Decoded<T, Room>> + use<I, T, Room>) {
        let (batches, in_order) = channel();
        let feed = Self { items, rooms, batch_size, next: None, batches: Some(batches) };
        (feed, in_order.into_iter().map_while(|batch| batch.recv().ok()))
    }

    /// The next item and its slot. Waits while every room is in use.
    pub fn take(&mut self) -> Option<(I::Item, Slot<T, Room>)> {
        self.batches.as_ref()?;
        let taken = self.items.next().and_then(|item| Some((item, self.slot()?)));
        if taken.is_none() {
            self.end();
        }
        taken
    }

    /// Sends on the last batch, however few items it has.
    fn end(&mut self) {
        self.batches = None;
        if let Some(slot) = self.next.take() {
            slot.batch.let_go();
        }
    }

    fn slot(&mut self) -> Option<Slot<T, Room>> {
        let slot = self.next.take().or_else(|| self.begin_batch())?;
        let index = slot.index + 1;
        self.next = (index < self.batch_size).then(|| Slot { batch: slot.batch.clone(), index });
        Some(slot)
    }

    fn begin_batch(&self) -> Option<Slot<T, Room>> {
        let (room, (done, arrival)) = (self.rooms.recv().ok()?, channel());
        self.batches.as_ref()?.send(arrival).ok()?;
        Some(Slot { batch: Arc::new(Filling { room, entries: Mutex::default(), done }), index: 0 })
    }
}
