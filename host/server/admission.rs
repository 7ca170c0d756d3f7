//! What bounds the server's memory: a request holds a share of each quota for as long as it holds
//! what that quota counts, and is refused at once if there is none to be had.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;

use super::{Refusal, Service};

/// A body's buffer starts at this size, or at its declared length if that is less.
const FIRST_BUFFER_BYTES: usize = 128 << 10;

/// A limited amount of something.
pub struct Quota {
    total: usize,
    used: AtomicUsize,
    when_spent: &'static str,
}

impl Quota {
    pub fn new(total: usize, when_spent: &'static str) -> Arc<Self> {
        Arc::new(Self { total, used: AtomicUsize::new(0), when_spent })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn take(self: &Arc<Self>, amount: usize) -> Result<Share, Refusal> {
        let mut share = Share { quota: self.clone(), held: 0 };
        share.grow(amount)?;
        Ok(share)
    }
}

/// A part of a quota, which goes back when it is dropped.
pub struct Share {
    quota: Arc<Quota>,
    held: usize,
}

impl Share {
    /// A share stops growing at the whole quota, so that an idle server can take any one request.
    pub fn grow(&mut self, amount: usize) -> Result<(), Refusal> {
        let Quota { total, used, when_spent } = &*self.quota;
        let amount = amount.min(total - self.held);
        used.fetch_update(Relaxed, Relaxed, |used| (amount <= total - used).then(|| used + amount)).map_err(
            |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, format!("{when_spent}: try again soon")),
        )?;
        self.held += amount;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.held, Relaxed);
    }
}

/// Bytes that count against the server's buffers.
pub struct Buffer {
    pub bytes: Vec<u8>,
    pub share: Share,
}

impl Buffer {
    /// Grows with what has arrived, not with what was promised, so a silent client holds little.
    fn append(mut self, chunk: &[u8], most: usize) -> Result<Self, Refusal> {
        let (length, capacity) = (self.bytes.len(), self.bytes.capacity());
        if length + chunk.len() > capacity {
            let wanted = (2 * capacity).max(FIRST_BUFFER_BYTES).min(most).max(length + chunk.len());
            self.share.grow(wanted - capacity)?;
            self.bytes.reserve_exact(wanted - length);
        }
        self.bytes.extend_from_slice(chunk);
        Ok(self)
    }

    /// A reply that keeps its share until the last byte has gone to the client.
    pub fn into_body(self) -> Body {
        axum::body::Bytes::from_owner(self).into()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Service {
    /// Reads a request's body, within the limits on its size and its time.
    pub(super) async fn read(&self, body: Body) -> Result<Buffer, Refusal> {
        let timeout = self.limits.timeout;
        tokio::time::timeout(timeout, self.read_chunks(body)).await.unwrap_or_else(|_| {
            Err(Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took more than {timeout:?} to arrive"),
            ))
        })
    }

    async fn read_chunks(&self, body: Body) -> Result<Buffer, Refusal> {
        let limit = self.limits.body;
        let check = |length: usize| match length <= limit {
            true => Ok(length),
            false => Err(Refusal::too_large(format!("the body is over the limit of {limit} bytes"))),
        };
        let most = body.size_hint().exact().map_or(Ok(limit), |declared| check(declared as usize))?;

        // A body that there is no room for is read and thrown away, so that the connection stays usable.
        let mut buffer = self.buffers.take(0).map(|share| Buffer { bytes: Vec::new(), share });
        let (mut chunks, mut length) = (body.into_data_stream(), 0);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(Refusal::invalid)?;
            length = check(length + chunk.len())?;
            buffer = buffer.and_then(|buffer| buffer.append(&chunk, most));
        }
        buffer
    }
}
