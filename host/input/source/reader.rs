//! Turns what a walk meets into jobs. The next few archives are opened and indexed meanwhile, each on a
//! thread of its own, so that this one thread only has to deal out their samples.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Continue};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::thread::{self, ScopedJoinHandle};

use super::ahead::{Pending, Queue};
use super::archive::{Archive, Request};
use super::left_out::{LeftOut, files_in};
use super::walk::{Entry, Walk};
use super::{Failure, Inputs, Origin};

const ARCHIVES_AHEAD: usize = 4;
/// How far the walk goes in search of them.
const ENTRIES_AHEAD: usize = 1024;

enum Step<'scope> {
    Met(Entry),
    Opening(ScopedJoinHandle<'scope, Result<Archive, Failure>>),
}

/// Queues each `wanted` image: once and with its description if `described`, else as often as it is named.
pub(super) fn read(
    inputs: &Inputs,
    described: bool,
    wanted: &dyn Fn(&Origin) -> bool,
    queue: &mut Queue,
) -> ControlFlow<(), LeftOut> {
    let roots = LazyLock::new(|| inputs.roots());
    let is_input = |origin: &Origin| roots.cover(&origin.file) && !inputs.exclusions.cover_named(origin);
    let open = |origin: Origin| Archive::open(origin, described, &inputs.exclusions, &is_input);
    let mut reader = Reader { inputs, described, wanted, queue, left_out: LeftOut::default() };

    let unmatched_rows = thread::scope(|scope| -> ControlFlow<(), u64> {
        let (mut steps, mut opening) = (VecDeque::new(), 0);
        let mut visit = |entry: Entry| -> ControlFlow<()> {
            steps.push_back(match entry {
                Entry::Archive(origin)
                    if inputs.only.as_ref().is_some_and(|only| !only.contains(&origin.file)) =>
                {
                    return Continue(());
                }
                Entry::Archive(origin) => {
                    opening += 1;
                    Step::Opening(scope.spawn(|| open(origin)))
                }
                other => Step::Met(other),
            });
            while matches!(steps.front(), Some(Step::Met(_)))
                || opening > ARCHIVES_AHEAD
                || steps.len() > ENTRIES_AHEAD
            {
                let step = steps.pop_front().expect("each condition needs a step");
                opening -= usize::from(matches!(step, Step::Opening(_)));
                reader.take(step)?;
            }
            Continue(())
        };
        let mut unmatched_rows = 0;
        for paths in inputs.paths.chunks(if described { usize::MAX } else { 1 }) {
            let mut walk = Walk::new(inputs, described, &mut visit);
            paths.iter().try_for_each(|path| walk.path(path))?;
            unmatched_rows += walk.unmatched_rows;
        }
        steps.into_iter().try_for_each(|step| reader.take(step))?;
        Continue(unmatched_rows)
    })?;
    reader.left_out.unmatched_rows = unmatched_rows;
    Continue(reader.left_out)
}

struct Reader<'a> {
    inputs: &'a Inputs,
    described: bool,
    wanted: &'a dyn Fn(&Origin) -> bool,
    queue: &'a mut Queue,
    left_out: LeftOut,
}

impl Reader<'_> {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        match step {
            Step::Opening(thread) => {
                match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                    Ok(archive) => self.unpack(archive)?,
                    Err(failure) => self.queue.push(Pending::Done(Err(failure)))?,
                }
            }
            Step::Met(Entry::Image(image)) if (self.wanted)(&image.origin) => {
                self.queue.push(if self.described {
                    Pending::Loose(image)
                } else {
                    Pending::Done(Ok(image.bare()))
                })?;
            }
            Step::Met(Entry::Failed(failure)) => self.queue.push(Pending::Done(Err(failure)))?,
            Step::Met(Entry::Excluded(origin)) => self.left_out.excluded += files_in(&origin.file),
            Step::Met(Entry::Unread(origin)) => self.left_out.pass_over(origin.file.as_os_str().as_bytes()),
            Step::Met(Entry::Image(_) | Entry::Folder(_) | Entry::Archive(_)) => {}
        }
        Continue(())
    }

    fn unpack(&mut self, archive: Archive) -> ControlFlow<()> {
        archive.read(&mut Request {
            described: self.described,
            caption_column: self.inputs.caption_column.as_deref(),
            exclusions: &self.inputs.exclusions,
            wanted: self.wanted,
            emit: &mut |job| self.queue.push(job),
            left_out: &mut self.left_out,
        })?;
        // A batch keeps its archives open, so it should not gather many small ones.
        self.queue.flush()
    }
}
