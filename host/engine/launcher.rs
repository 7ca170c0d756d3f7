//! The two threads that talk to the device: one queues each batch, and the other waits for it.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Instant;

use super::batcher::Batch;
use super::queue::Queue;
use super::request::Ticket;
use super::runner::Runner;
use super::tower::{Embedded, Timings};
use super::{Answer, Embedding, lock, survive};
use crate::backend::Later;
use crate::path::path_text;
use crate::{Error, Result};

/// A batch, with the passes that it took: more than one only if memory is short.
type Launched = (Batch, Result<Vec<Later<Embedded>>>);

pub fn launch(queue: &Queue, runner: &Mutex<Runner>, to_collector: Sender<Launched>) {
    while let Some(batch) = queue.next_batch() {
        let mut runner = lock(runner);
        // A job's batches must not depend on the time.
        if batch.is_urgent {
            runner.recover(Instant::now());
        }
        let passes = match batch.tickets.iter().all(Ticket::is_abandoned) {
            true => Ok(Vec::new()),
            false => survive("running a batch", || runner.launch(&batch.inputs)),
        };
        to_collector.send((batch, passes)).ok();
    }
}

pub fn collect(queue: &Queue, launched: Receiver<Launched>, timings: &Mutex<Timings>) {
    for (Batch { tickets, inputs, bytes, .. }, passes) in launched {
        drop(inputs);
        let passes = survive("reading a batch", || passes?.into_iter().map(|pass| pass()).collect());
        queue.finish_batch(bytes);
        let passes: Vec<Embedded> = match passes {
            Ok(passes) => passes,
            Err(error) => {
                tickets.into_iter().for_each(|ticket| ticket.answer(Err(error.clone())));
                continue;
            }
        };
        passes.iter().for_each(|pass| lock(timings).add(&pass.timings));

        let mut declined = Vec::new();
        for (mut ticket, embedding) in
            tickets.into_iter().zip(passes.into_iter().flat_map(|pass| pass.embeddings))
        {
            match embedding {
                Some(embedding) => {
                    let answer = check(embedding, &ticket);
                    ticket.answer(Ok(answer));
                }
                // It was as small as an image gets.
                None if ticket.declined => ticket.answer(Err(Error::OutOfMemory)),
                None => {
                    ticket.declined = true;
                    declined.push(ticket);
                }
            }
        }
        if !declined.is_empty() {
            queue.add_span(declined);
        }
    }
}

/// Damaged weights can give an embedding that is no direction at all.
fn check(embedding: Embedding, ticket: &Ticket) -> Answer {
    match crate::vector::dot(&embedding, &embedding) {
        0.0 => {
            Err(Error::file(ticket.name(), "the embedding is all zeros: the model's weights may be damaged"))
        }
        squared_length if !squared_length.is_finite() => Err(Error::NonFinite(path_text(&ticket.name()))),
        _ => Ok(embedding),
    }
}
