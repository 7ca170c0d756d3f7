//! The simulator says which thread panicked, but only the panic hook is told at which line.

use ferroclip::{Error, Result};
use std::panic;
use std::sync::mpsc::channel;

/// Runs `launch`. A panic in its kernel prints nothing, and adds its place to the error.
///
/// A process has one hook, so no other thread may launch meanwhile.
pub fn locating(launch: impl FnOnce() -> Result<()>) -> Result<()> {
    let (sender, panics) = channel();
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if let Some(place) = panic.location() {
            sender.send((panic.to_string(), place.to_string())).ok();
        }
    }));
    let mut outcome = launch();
    panic::set_hook(usual);

    // Blocks on several cores may each have panicked, in different ways.
    if let Err(Error::Gpu { cause, .. }) = &mut outcome
        && let Some((thread, message)) = cause.split_once(": ")
        && let Some((_, place)) = panics.try_iter().find(|(panic, _)| panic.ends_with(message))
    {
        *cause = format!("{thread}: panicked at {place}: {}", message.replace('\n', " "));
    }
    outcome
}
