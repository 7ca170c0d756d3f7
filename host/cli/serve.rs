//! `ferroclip serve`: embeddings over HTTP, and a search page.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use ferroclip::unstable::Store;
use ferroclip::unstable::server::{Limits, Settings, serve};
use ferroclip::{Engine, Error, Input};
use futures_util::future::select;
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::Shared;
use crate::output::{self, Outcome, note};

const KEY_VARIABLE: &str = "FERROCLIP_API_KEY";
/// The queue's length, unless one is given.
const QUEUED_BATCHES: usize = 16;
/// Connections that the kernel holds until they are accepted.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also serve a search page for this folder, made by `index` or by `embed --out`
    #[arg(long, value_name = "PATH")]
    index: Option<PathBuf>,
    /// The address to listen at
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen at; 0 takes any that is free
    #[arg(long, default_value = "8000")]
    port: u16,
    #[arg(long, value_name = "KEY")]
    #[arg(help = format!("The bearer key that clients must send [default: ${KEY_VARIABLE}, or none]"))]
    api_key: Option<String>,
    /// A name that clients of a server on loopback may call it by, such as a proxy's
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// The largest body of a request
    #[arg(long, value_name = "MIB", default_value = "32")]
    max_body: NonZeroU32,
    /// The most pixels in all the images of a request
    #[arg(long, value_name = "MILLIONS", default_value = "150")]
    max_pixels: NonZeroU32,
    #[arg(long, value_name = "N")]
    #[arg(help = format!("The most inputs that wait for their answers [default: {QUEUED_BATCHES} batches]"))]
    max_queue: Option<NonZeroU32>,
    /// The most memory for all bodies and replies together
    #[arg(long, value_name = "MIB", default_value = "512")]
    max_buffers: NonZeroU32,
    /// The most connections at once
    #[arg(long, value_name = "N", default_value = "1024")]
    max_connections: NonZeroU32,
    /// How long a client may take over its headers, over its body, or to read more of its reply
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    timeout: NonZeroU32,
}

const EXAMPLES: &str = "\
Examples:
  ferroclip serve
  curl localhost:8000/v1/embeddings -d '{\"input\": [\"a red bicycle\"]}'
  ferroclip serve --index photos.index
  FERROCLIP_API_KEY=secret ferroclip serve --host 0.0.0.0 --port 8080";

impl LimitArgs {
    fn for_engine(&self, engine: &Engine) -> Limits {
        let count = |flag: NonZeroU32| flag.get() as usize;
        Limits {
            body: count(self.max_body) << 20,
            pixels: u64::from(self.max_pixels.get()) * 1_000_000,
            queue: self.max_queue.map_or(QUEUED_BATCHES * engine.batch_size(), count),
            buffers: count(self.max_buffers) << 20,
            connections: count(self.max_connections),
            timeout: Duration::from_secs(self.timeout.get().into()),
        }
    }
}

pub fn run(args: Args, shared: &Shared) -> Outcome {
    let key = key(args.api_key)?;
    let cannot_serve =
        |cause| Error::Invalid(format!("cannot serve at {}:{}: {cause}", args.host, args.port));
    // A port that is taken is reported before a long download, but nobody is let in until the model is ready.
    let (socket, address) = bind(&args.host, args.port).map_err(cannot_serve)?;
    let (engine, index) = match args.index.as_deref().map(Store::open).transpose()? {
        Some(store) => (shared.load_model_of(&store, shared.model.as_deref())?, Some(store.snapshot()?)),
        None => (shared.load()?, None),
    };
    index.iter().flat_map(|rows| rows.warnings()).for_each(output::warning);
    warm_up(&engine)?;

    if key.is_none() && !address.ip().to_canonical().is_loopback() {
        output::warning(format!("anyone who can reach {address} may use this server: set {KEY_VARIABLE}"));
    }
    let hosts = args.allow_host.into_iter().chain([args.host.clone()]).collect();
    let settings = Settings {
        index,
        limits: args.limits.for_engine(&engine),
        key,
        hosts,
        report: |error| output::error(error),
    };
    allow_more_files();
    // A few threads can read all the requests that a GPU can answer. The engine has use for the other cores.
    let threads = (rayon::current_num_threads() / 3).clamp(2, 8);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let serving = async {
        let (listener, stop) = (socket.listen(BACKLOG)?, stop_signal()?);
        note(format!("listening at http://{address}"));
        serve(listener, engine, settings, stop).await
    };
    Ok(runtime.and_then(|runtime| runtime.block_on(serving)).map_err(cannot_serve)?)
}

fn key(given: Option<String>) -> Result<Option<String>, Error> {
    let key = given.or_else(|| Some(std::env::var_os(KEY_VARIABLE)?.to_string_lossy().into()));
    // One that was read from a file often ends with a newline.
    match key.as_deref().map(str::trim) {
        Some(key) if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(Error::Invalid("the key must be printable ASCII, with no spaces, and not empty".into()))
        }
        key => Ok(key.map(String::from)),
    }
}

fn bind(host: &str, port: u16) -> io::Result<(TcpSocket, SocketAddr)> {
    let address = (host, port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

/// Brings both towers to the device, which the first client would otherwise wait for.
fn warm_up(engine: &Engine) -> Result<(), Error> {
    let answers = engine.request([Input::pixels(1, 1, [0; 3]), Input::text("a photo")]).wait()?;
    answers.into_iter().try_for_each(|answer| answer.map(drop))
}

/// Each connection is a file, and a process may often open only 1,024 until it asks for more.
fn allow_more_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is there to be written and then read.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Comes with the first SIGTERM or Ctrl-C. A second one ends the process at once.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    async fn either([terminate, interrupt]: &mut [tokio::signal::unix::Signal; 2]) {
        select(pin!(terminate.recv()), pin!(interrupt.recv())).await;
    }
    Ok(async move {
        either(&mut signals).await;
        note("finishing the requests in hand");
        tokio::spawn(async move {
            either(&mut signals).await;
            std::process::exit(1)
        });
    })
}
