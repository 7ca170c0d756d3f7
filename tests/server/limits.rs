//! 413, 429 and 408, and that the server goes on after each.

use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::client::{embeddings_request, request};
use crate::harness::{IMAGES, ROCKET, SLOW_INPUTS, TEXT, serve, slow_request, uri, wait_until};

const MIB: usize = 1 << 20;

/// A request for [`TEXT`] whose body has this length.
fn padded(length: usize) -> Vec<u8> {
    let mut body = json!({"input": TEXT}).to_string().into_bytes();
    body.resize(length, b' ');
    request("POST /v1/embeddings", &[], &body)
}

#[test]
fn a_large_body_gets_413_however_it_is_sent() {
    let server = serve(&["--max-body", "1"]);
    server.connect().ask(&padded(MIB)).assert_embeds(&[TEXT]);
    let words = "over the limit of 1048576 bytes";
    // Only its start, and all of one that no socket's buffers could hold.
    server.connect().ask(&padded(MIB + 1)[..200]).assert_refuses(413, words);
    server.connect().ask(&padded(20 * MIB)).assert_refuses(413, words);

    let chunked = |spaces: usize| {
        let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
        let chunks = [&*json!({"input": TEXT}).to_string(), &" ".repeat(spaces), ""].map(chunk).concat();
        let head = "POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";
        server.connect().ask(format!("{head}{chunks}").as_bytes())
    };
    chunked(MIB / 2).assert_embeds(&[TEXT]);
    chunked(MIB).assert_refuses(413, words);
    assert_eq!(server.get("/health", &[&format!("Cookie: {}", "x".repeat(MIB))]).status, 431);
}

#[test]
fn too_many_inputs_pixels_or_letters_get_413() {
    let server = serve(&["--max-pixels", "1"]);
    server.embed(json!({"input": vec![""; 2048]})).assert_embeds(&[""; 2048]);
    server.embed(json!({"input": vec![""; 2049]})).assert_refuses(413, "2048 inputs");
    assert_eq!(server.embed(json!({"input": "a ".repeat(32_768)})).status, 200);
    server.embed(json!({"input": "a ".repeat(32_769)})).assert_refuses(413, "65536 bytes in a text");

    server.embed(json!({"input": vec![uri(ROCKET); 3]})).assert_embeds(&[ROCKET; 3]);
    server
        .embed(json!({"input": vec![uri(ROCKET); 4]}))
        .assert_refuses(413, "input[3]: 640x427 takes the request");
    server.embed(json!({"input": uri("claims-90000x90000.png")})).assert_refuses(413, "90000x90000");
}

#[test]
fn a_full_queue_gets_429_and_a_request_longer_than_the_queue_runs_alone() {
    let server = serve(&["--max-queue", "4"]);
    let (mut slow, mut other) = (server.connect(), server.connect());
    slow.send(&slow_request());
    server.wait_for("queued_inputs", |inputs| inputs == 4.0);
    let refusal = other.ask(&padded(100));
    assert_eq!(refusal.assert_refuses(429, "the queue is full")["type"], "rate_limit_error");
    assert_eq!(refusal.headers["retry-after"], "1");
    slow.receive().unwrap().assert_embeds(&[ROCKET; SLOW_INPUTS]);
    other.ask(&padded(100)).assert_embeds(&[TEXT]);
}

#[test]
fn bodies_count_against_the_buffers_as_they_arrive() {
    let server = serve(&["--max-buffers", "4"]);
    let (mut slow, mut other, large) = (server.connect(), server.connect(), padded(3 * MIB));
    slow.send(&large[..1000]);
    server.wait_for("buffered_bytes", |bytes| bytes > 0.0);
    other.ask(&large).assert_embeds(&[TEXT]);

    slow.send(&large[1000..3 * MIB]);
    server.wait_for("buffered_bytes", |bytes| bytes == (3 * MIB) as f64);
    other.ask(&large).assert_refuses(429, "the memory for requests is full");
    other.ask(&padded(100)).assert_embeds(&[TEXT]);
    slow.ask(&large[3 * MIB..]).assert_embeds(&[TEXT]);
    server.wait_for("buffered_bytes", |bytes| bytes == 0.0);
}

#[test]
fn one_connection_too_many_gets_429() {
    let server = serve(&["--max-connections", "2"]);
    let mut open = [server.connect(), server.connect()];
    server.connect().ask(&padded(8 * MIB)).assert_refuses(429, "too many connections");
    open.iter_mut().for_each(|connection| connection.ask(&padded(100)).assert_embeds(&[TEXT]));
    drop(open);
    wait_until(|| server.get("/health", &[]).status == 200);
}

#[test]
fn a_client_that_trickles_gets_408_and_an_idle_one_is_let_go() {
    let server = serve(&["--timeout", "2"]);
    let long_headers = request("GET /health", &[&format!("Cookie: {}", "x".repeat(1000))], b"");
    let trickle = |bytes: &[u8], words: &str| {
        let mut connection = server.connect();
        connection.send(&bytes[..100]);
        let mut stream = connection.0.get_ref().try_clone().unwrap();
        thread::scope(|scope| {
            // The time is for the whole, so a byte now and then must not extend it.
            scope.spawn(|| {
                bytes[100..].chunks(1).try_for_each(|byte| {
                    thread::sleep(Duration::from_millis(50));
                    stream.write_all(byte)
                })
            });
            connection.receive().unwrap().assert_refuses(408, words);
            _ = connection.0.get_ref().shutdown(std::net::Shutdown::Both);
        });
    };
    let mut idle = server.connect();
    thread::scope(|scope| {
        scope.spawn(|| trickle(&long_headers, "the headers took more than 2s"));
        scope.spawn(|| trickle(&padded(1000), "the body took more than 2s"));
        server.assert_works();
    });
    assert_eq!(idle.receive().err().unwrap().kind(), std::io::ErrorKind::UnexpectedEof);
}

#[test]
fn a_client_that_never_reads_is_cut_off() {
    /// Their replies are more than the sockets' buffers hold.
    const REQUESTS: usize = 16;
    let server = serve(&["--timeout", "2"]);
    let mut deaf = server.connect();
    deaf.send(&embeddings_request(&json!({"input": vec![""; 2048]})).repeat(REQUESTS));
    server.wait_for(r#"inputs_total{modality="text"}"#, |texts| texts > 0.0);
    server.wait_for("connections", |connections| connections == 1.0);
    assert_eq!(server.metric("buffered_bytes"), 0.0);
    assert!(std::iter::from_fn(|| deaf.receive().ok()).count() < REQUESTS);
}

#[test]
fn at_ten_times_its_rate_it_answers_rightly_or_refuses_and_its_memory_is_flat() {
    const INPUTS: usize = 2;
    /// Requests that the queue holds.
    const QUEUED: usize = 4;
    const CONNECTIONS: usize = 32;
    const ROUND: usize = 100;
    let server = serve(&["--max-queue", &(QUEUED * INPUTS).to_string()]);
    let kinds = [0, 1, 2, 3].map(|first| {
        let names = Vec::from_iter(IMAGES.into_iter().cycle().skip(first).take(INPUTS));
        let input = Vec::from_iter(names.iter().map(|name| uri(name)));
        // Padded, so that a leak of bodies would show.
        (embeddings_request(&json!({"input": input, "user": " ".repeat(MIB / 2)})), names)
    });
    // Sends a request every `interval`. Gives the time that all took, and how many were answered.
    let offer = |requests: usize, connections: usize, interval: Duration| {
        let (start, next, answered) = (Instant::now(), AtomicUsize::new(0), AtomicUsize::new(0));
        let client = || {
            let mut connection = server.connect();
            for number in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&n| n < requests)
            {
                thread::sleep((interval * number as u32).saturating_sub(start.elapsed()));
                let (request, names) = &kinds[number % kinds.len()];
                let reply = connection.ask(request);
                if reply.status != 429 {
                    reply.assert_embeds(names);
                    answered.fetch_add(1, Relaxed);
                }
            }
        };
        thread::scope(|scope| (0..connections).for_each(|_| _ = scope.spawn(client)));
        (start.elapsed(), answered.into_inner())
    };

    let (time, answered) = offer(5 * QUEUED, QUEUED, Duration::ZERO);
    assert_eq!(answered, 5 * QUEUED);
    let interval = time / answered as u32 / 10;
    println!("it takes {:.0} requests a second", answered as f64 / time.as_secs_f64());
    let peaks = [(); 4].map(|()| {
        let ((time, answered), peak) = (offer(ROUND, CONNECTIONS, interval), server.peak_memory());
        println!(
            "{:.0} a second: {answered} of {ROUND} answered, {peak} MiB",
            ROUND as f64 / time.as_secs_f64()
        );
        assert!((QUEUED..ROUND).contains(&answered), "{answered}");
        peak
    });
    // The bodies of the last three rounds come to over 150 MiB.
    assert!(peaks[3] <= peaks[0] + 32, "{peaks:?}");
    assert_eq!(server.metric("queued_inputs"), 0.0);
}
