//! A connection's life: how it is let in, how long it may dawdle, and how it ends.
//!
//! axum's own loop has no limit on connections or on slow headers, so this one drives hyper.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWrite;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use super::{Refusal, Service};

/// Connections over the limit that are being told so. Any more wait in the listener's backlog.
const MOST_TURNED_AWAY: usize = 256;
/// The most that a connection reads at once, and so the longest headers.
const READ_BUFFER_BYTES: usize = 128 << 10;
/// A client that has been silent for this long has sent all that it will.
const SILENCE: Duration = Duration::from_secs(2);
/// The wait after a failure to accept, which is mostly for want of file descriptors.
const PAUSE: Duration = Duration::from_millis(20);

/// Serves every connection until `stop` comes, and then waits for those that have a request in hand.
pub async fn accept(
    listener: TcpListener,
    routes: Router,
    service: Arc<Service>,
    stop: impl Future<Output = ()>,
) {
    let (stopping, _) = watch::channel(());
    let sockets = Arc::new(Semaphore::new(service.limits.connections + MOST_TURNED_AWAY));
    let accepting = async {
        while let Ok(socket) = sockets.clone().acquire_owned().await {
            let Ok((mut stream, _)) = listener.accept().await else {
                sleep(PAUSE).await;
                continue;
            };
            let (routes, service, mut stopping) = (routes.clone(), service.clone(), stopping.subscribe());
            let place = service.connections.take(1);
            tokio::spawn(async move {
                let refusal = match place {
                    Ok(_place) => converse(&mut stream, routes, service.limits.timeout, &mut stopping).await,
                    Err(refusal) => Some(refusal),
                };
                refusal.iter().for_each(|refusal| service.metrics.count_reply(refusal.status));
                _ = timeout(service.limits.timeout, hang_up(stream, refusal)).await;
                drop((socket, stopping));
            });
        }
    };
    select(pin!(accepting), pin!(stop)).await;
    drop(listener);
    stopping.send_replace(());
    stopping.closed().await;
}

/// Answers a client's requests, and returns what it has yet to be told.
async fn converse(
    stream: &mut TcpStream,
    routes: Router,
    patience: Duration,
    stopping: &mut watch::Receiver<()>,
) -> Option<Refusal> {
    // Or else the end of a reply could wait for the client to acknowledge its start.
    _ = stream.set_nodelay(true);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(patience));
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(READ_BUFFER_BYTES)
        .serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(routes));
    let outcome = match select(&mut connection, pin!(stopping.changed())).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right((_, connection)) => {
            Pin::new(&mut *connection).graceful_shutdown();
            connection.await
        }
    };
    // An idle connection times out too, but it has asked nothing and gets no reply.
    let stalled =
        outcome.is_err_and(|error| error.is_timeout()) && !connection.into_parts().read_buf.is_empty();
    let message = || format!("the headers took more than {patience:?} to arrive");
    stalled.then(|| Refusal::new(StatusCode::REQUEST_TIMEOUT, message()))
}

/// Closing a socket with bytes unread resets it, and a client that is still sending would never see its
/// refusal. So this reads to the end of whatever the client has to say.
async fn hang_up(mut stream: TcpStream, refusal: Option<Refusal>) -> std::io::Result<()> {
    if let Some(refusal) = refusal {
        let json = refusal.json();
        let headers =
            format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", json.len());
        stream.writable().await?;
        stream.try_write(format!("HTTP/1.1 {}\r\n{headers}\r\n\r\n{json}", refusal.status).as_bytes())?;
    }
    poll_fn(|context| Pin::new(&mut stream).poll_shutdown(context)).await?;
    loop {
        timeout(SILENCE, stream.readable()).await??;
        match stream.try_read(&mut [0; 16 << 10]) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::yield_now().await,
        }
    }
}
