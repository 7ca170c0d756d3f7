//! Measures `ferroclip serve`: the time of a lone request, and the rate of many at once.
//!
//! ```sh
//! cargo build --release --bins --example serving
//! target/release/examples/serving target/release/ferroclip photos/
//! ```
//!
//! Each request has one input, and asks for base64 as OpenAI's client does. Every reply under load is
//! checked against the one that the same image got alone.

mod client;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::json;

use self::client::{Connection, Server, cosine, data_uri, embeddings_request};

/// The files that are sent, in turn.
const MOST_IMAGES: usize = 256;
const LONE_TIME: Duration = Duration::from_secs(1);
/// Load before the count starts, while the device meets each size of batch for the first time.
const WARM_UP_TIME: Duration = Duration::from_secs(2);
/// Batches of different sizes may run on different kernels, which round differently.
const LEAST_COSINE: f32 = 0.999;

/// Starts a server on loopback, and measures it
#[derive(Parser)]
struct Args {
    /// The ferroclip program
    program: PathBuf,
    /// A folder of JPEGs
    images: PathBuf,
    /// A Hugging Face id or a folder
    #[arg(long, default_value = ferroclip::DEFAULT_MODEL)]
    model: String,
    /// Each has one request in flight
    #[arg(long, default_value = "256")]
    connections: usize,
    /// How long the rate is counted for
    #[arg(long, default_value = "5")]
    seconds: u64,
    /// More options for `ferroclip serve`
    #[arg(last = true)]
    options: Vec<String>,
}

/// A request for an image, and its right answer.
struct Sample {
    request: Vec<u8>,
    embedding: Vec<f32>,
}

fn main() {
    let args = Args::parse();
    let files = jpegs(&args.images);
    let mut command = Command::new(&args.program);
    command.args(["serve", "--model", &args.model]).args(&args.options).env_remove("FERROCLIP_API_KEY");
    let server = Server::start(&mut command);
    print!("{}", server.notes);
    let kilobytes = files.iter().map(Vec::len).sum::<usize>() / files.len() / 1000;
    println!("{}, {} JPEGs of {kilobytes} KB", args.model, files.len());

    let request = |input: &str| embeddings_request(&json!({"input": input, "encoding_format": "base64"}));
    let mut connection = server.connect();
    let sample = |file: &Vec<u8>| {
        let request = request(&data_uri(file));
        Sample { embedding: connection.ask(&request).embeddings().remove(0), request }
    };
    let samples: Vec<_> = files.iter().map(sample).collect();

    let text = request("a photo of a red bicycle in the snow");
    println!("a lone text:  {}", spread(alone(&mut connection, [&text].into_iter())));
    println!(
        "a lone image: {}",
        spread(alone(&mut connection, samples.iter().map(|sample| &sample.request)))
    );
    under_load(&server, &samples, args.connections, Duration::from_secs(args.seconds));
}

fn jpegs(folder: &Path) -> Vec<Vec<u8>> {
    let mut paths: Vec<_> = folder.read_dir().expect("a folder").map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let files = paths.iter().filter_map(|path| std::fs::read(path).ok());
    let files: Vec<_> = files.filter(|file| file.starts_with(b"\xff\xd8")).take(MOST_IMAGES).collect();
    assert!(!files.is_empty(), "{} has no JPEGs", folder.display());
    files
}

/// The time of each request, sent one after another.
fn alone<'a>(
    connection: &mut Connection,
    requests: impl Iterator<Item = &'a Vec<u8>> + Clone,
) -> Vec<Duration> {
    let end = Instant::now() + LONE_TIME;
    let time = |request: &Vec<u8>| {
        let sent = Instant::now();
        assert_eq!(connection.ask(request).status, 200);
        sent.elapsed()
    };
    requests.cycle().take_while(|_| Instant::now() < end).map(time).collect()
}

fn under_load(server: &Server, samples: &[Sample], connections: usize, time: Duration) {
    let (counting, done) = (AtomicBool::new(false), AtomicBool::new(false));
    // Gives the time of each request that was answered during the count, and how many were refused.
    let client = |first: usize| {
        let (mut connection, mut times, mut refused) = (server.connect(), Vec::new(), 0);
        for sample in samples.iter().cycle().skip(first).take_while(|_| !done.load(Relaxed)) {
            let sent = Instant::now();
            let reply = connection.ask(&sample.request);
            let time = counting.load(Relaxed).then(|| sent.elapsed());
            if reply.status == 429 {
                refused += usize::from(time.is_some());
                continue;
            }
            let cosine = cosine(&reply.embeddings()[0], &sample.embedding);
            assert!(cosine >= LEAST_COSINE, "an embedding under load is at cosine {cosine} from its own");
            times.extend(time);
        }
        (times, refused)
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..connections).map(|first| scope.spawn(move || client(first))).collect();
        thread::sleep(WARM_UP_TIME);
        let (batches, start) = (server.metric("batches_total"), Instant::now());
        counting.store(true, Relaxed);
        thread::sleep(time);
        counting.store(false, Relaxed);
        let (seconds, batches) = (start.elapsed().as_secs_f64(), server.metric("batches_total") - batches);
        done.store(true, Relaxed);

        let (times, refused): (Vec<_>, Vec<_>) =
            clients.into_iter().map(|client| client.join().unwrap()).unzip();
        let (times, refused) = (times.concat(), refused.iter().sum::<usize>());
        let answered = times.len() as f64;
        println!("{connections} connections: {:.0} requests a second, {}", answered / seconds, spread(times));
        let (batch, memory) = (answered / batches, server.peak_memory());
        println!("{batch:.1} images a batch, {refused} requests refused, {memory} MiB at most");
    });
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at =
        |percent: usize| times.get(times.len() * percent / 100).map_or(f64::NAN, Duration::as_secs_f64) * 1e3;
    format!("median {:.2} ms, 99th percentile {:.2} ms", at(50), at(99))
}
