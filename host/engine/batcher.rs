//! Groups inputs that are ready into batches.

use super::request::Ticket;
use super::tower::Prepared;

/// A batch also closes once it holds this much memory, as large photos would take gigabytes to fill one.
const BATCH_BYTES: usize = 128 << 20;

/// An input that a worker is done with.
pub type Ready = (Ticket, Prepared);

/// Inputs of one modality, which run together.
#[derive(Default)]
pub struct Batch {
    pub tickets: Vec<Ticket>,
    pub inputs: Vec<Prepared>,
    pub bytes: usize,
    /// Whether it holds requests, and not a job's inputs.
    pub is_urgent: bool,
    /// How many more requests may join it, until it is launched. None may join a job's.
    pub vacancies: usize,
}

impl Batch {
    pub fn push(&mut self, (ticket, input): Ready) {
        self.bytes += input.bytes();
        self.vacancies = if self.bytes < BATCH_BYTES { self.vacancies.saturating_sub(1) } else { 0 };
        self.tickets.push(ticket);
        self.inputs.push(input);
    }
}

/// Makes the batches of one span of a job. Workers finish its inputs in any order, but they join batches
/// in their own, so that every run has the same batches.
pub struct Span {
    /// For each input, `None` until its worker is done, and then what there is to embed, if anything.
    finished: Vec<Option<Option<Ready>>>,
    /// The first input that is not finished.
    next: usize,
    /// By modality.
    open: [Batch; 2],
}

impl Span {
    pub fn new(inputs: usize) -> Self {
        Self { finished: (0..inputs).map(|_| None).collect(), next: 0, open: Default::default() }
    }

    /// Returns the batches that this closes.
    pub fn finish(&mut self, index: usize, ready: Option<Ready>) -> Vec<Batch> {
        self.finished[index] = Some(ready);
        let mut closed = Vec::new();
        while let Some(finished) = self.finished.get_mut(self.next).and_then(Option::take) {
            self.next += 1;
            let Some(ready) = finished else { continue };
            let batch = &mut self.open[ready.1.modality() as usize];
            batch.push(ready);
            if batch.bytes >= BATCH_BYTES {
                closed.push(std::mem::take(batch));
            }
        }
        if self.next == self.finished.len() {
            closed
                .extend(std::mem::take(&mut self.open).into_iter().filter(|batch| !batch.inputs.is_empty()));
        }
        closed
    }
}
