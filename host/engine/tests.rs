//! The engine's own logic, on towers that only pretend.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::tower::{Embedded, Prepared, Tower};
use super::*;
use crate::backend::{ImageData, Later};
use crate::testing::fixture;

/// What two pretend towers share, and what a test sees of them.
#[derive(Default)]
struct Bench {
    /// A tower takes `weights` units of it, one for each input, and `launch` more while it runs.
    free: AtomicUsize,
    weights: usize,
    launch: usize,
    /// The size of each batch so far.
    batches: Mutex<Vec<usize>>,
    /// No batch ends while a test holds this.
    gate: Mutex<()>,
}

impl Bench {
    fn take(&self, units: usize) -> Result<()> {
        self.free
            .fetch_update(SeqCst, SeqCst, |free| free.checked_sub(units))
            .map(drop)
            .or(Err(Error::OutOfMemory))
    }
}

/// An image's embedding is its first byte. It declines JPEGs, and some bytes stand for faults.
struct Pretend {
    bench: Arc<Bench>,
    loaded: bool,
    held: usize,
}

const ZEROS: u8 = 0;
const NOT_FINITE: u8 = 253;
const BREAKS_THE_DEVICE: u8 = 254;
const PANICS: u8 = 255;

impl Tower for Pretend {
    fn largest_batch(&self) -> usize {
        64
    }

    fn most_pixels(&self) -> usize {
        1 << 30
    }

    fn load(&mut self) -> Result<()> {
        self.bench.take(if self.loaded { 0 } else { self.bench.weights }).map(|()| self.loaded = true)
    }

    fn unload(&mut self) -> bool {
        self.bench.free.fetch_add(if self.loaded { self.bench.weights } else { 0 }, SeqCst);
        std::mem::take(&mut self.loaded)
    }

    fn reserve(&mut self, inputs: usize) -> Result<()> {
        self.release();
        self.bench.take(inputs).map(|()| self.held = inputs)
    }

    fn release(&mut self) -> bool {
        self.bench.free.fetch_add(self.held, SeqCst);
        std::mem::take(&mut self.held) > 0
    }

    fn launch(&mut self, inputs: &[Prepared]) -> Result<Later<Embedded>> {
        assert!(self.loaded && inputs.len() <= self.held);
        if self.bench.free.load(SeqCst) < self.bench.launch {
            return Err(Error::OutOfMemory);
        }
        let embed = |input: &Prepared| match input {
            Prepared::Tokens(_) => Ok(Some(vec![-1.0])),
            Prepared::Image(image) => match image.data() {
                ImageData::Jpeg(_) => Ok(None),
                ImageData::Rgb(pixels) => match pixels.as_raw()[0] {
                    NOT_FINITE => Ok(Some(vec![f32::NAN])),
                    BREAKS_THE_DEVICE => Err(Error::NoGpu("it fell off the bus".into())),
                    PANICS => panic!("a bug"),
                    byte => Ok(Some(vec![byte.into()])),
                },
            },
        };
        let (embeddings, bench) = (inputs.iter().map(embed).collect::<Result<_>>()?, self.bench.clone());
        lock(&bench.batches).push(inputs.len());
        Ok(Box::new(move || {
            drop(lock(&bench.gate));
            Ok(Embedded { embeddings, timings: Timings::default() })
        }))
    }
}

impl Pass for Pretend {
    fn enqueue(&mut self, _: bool) -> Result<()> {
        unreachable!("nothing is staged")
    }

    fn wait(&self) -> Result<()> {
        unreachable!("nothing is staged")
    }
}

fn engine_on(bench: Bench, batch_size: usize) -> (Engine, Arc<Bench>) {
    let bench = Arc::new(bench);
    let tower = || Box::new(Pretend { bench: bench.clone(), loaded: false, held: 0 }) as Box<dyn Tower>;
    let definition = Definition::open(&fixture("tiny-siglip"), None, None).unwrap();
    let runner = Runner::new([tower(), tower()], [batch_size; 2]);
    (
        Engine::start(definition, Processor::Cpu { fallback_reason: None }, Precision::F16, runner).unwrap(),
        bench,
    )
}

fn engine(batch_size: usize) -> (Engine, Arc<Bench>) {
    engine_on(Bench { free: 1000.into(), ..Bench::default() }, batch_size)
}

fn pixel(byte: u8) -> Input {
    Input::pixels(1, 1, [byte; 3])
}

fn values(answers: Result<Vec<Answer>>) -> Vec<f32> {
    answers.unwrap().into_iter().flat_map(Result::unwrap).collect()
}

fn sorted_batches(bench: &Bench) -> Vec<usize> {
    let mut sizes = lock(&bench.batches).clone();
    sizes.sort_unstable();
    sizes
}

#[test]
fn a_job_is_batched_by_count_with_its_captions_beside_its_images() {
    let (engine, bench) = engine(4);
    let answers = engine.embed((1..=10).flat_map(|byte| [pixel(byte), Input::text("a cat")]));
    assert_eq!(values(answers), Vec::from_iter((1..=10u8).flat_map(|byte| [f32::from(byte), -1.0])));
    assert_eq!(sorted_batches(&bench), [2, 2, 4, 4, 4, 4]);
}

#[test]
fn large_images_close_a_batch_by_their_bytes() {
    let (engine, bench) = engine(64);
    let (folder, side) = (tempfile::tempdir().unwrap(), 2400);
    let path = folder.path().join("large.bmp");
    image::RgbImage::from_pixel(side, side, [7; 3].into()).save(&path).unwrap();
    assert_eq!(values(engine.embed((0..11).map(|_| Input::file(&path)))), [7.0; 11]);
    // In a process with little memory the workers resize them.
    let expected: &[usize] = if engine.0.memory / 64 < 3 * (side * side) as usize { &[11] } else { &[3, 8] };
    assert_eq!(sorted_batches(&bench), expected);
}

#[test]
fn a_lone_request_goes_at_once_and_those_that_wait_share_a_batch() {
    let (engine, bench) = engine(64);
    let gate = lock(&bench.gate);
    let mut requests = Vec::new();
    for byte in 1..=20 {
        requests.push(engine.request([pixel(byte)]));
        while lock(&bench.batches).len() < requests.len().min(2) {
            thread::yield_now();
        }
    }
    // Workers take requests in order, so this one's error shows that they are about done with the others.
    assert!(engine.request([Input::bytes(*b"no image")]).wait().unwrap()[0].is_err());
    assert!(!requests[0].is_ready_within(Duration::from_millis(200)));
    drop(requests.remove(5));
    drop(gate);

    let answers: Vec<f32> = requests.into_iter().flat_map(|request| values(request.wait())).collect();
    assert_eq!(answers, Vec::from_iter((1..=20u8).filter(|&byte| byte != 6).map(f32::from)));
    assert_eq!(*lock(&bench.batches), [1, 1, 18]);
}

#[test]
fn a_request_goes_ahead_of_the_batches_that_a_job_has_waiting() {
    let (engine, bench) = engine(4);
    let gate = lock(&bench.gate);
    let (mut feed, answers) = engine.job();
    assert!((0..24).all(|_| feed.has_room() && feed.push(pixel(1))));
    drop(feed);
    while lock(&bench.batches).len() < 3 {
        thread::yield_now();
    }
    thread::sleep(Duration::from_millis(200));
    let request = engine.request([pixel(2)]);
    assert!(!request.is_ready_within(Duration::from_millis(200)));
    drop(gate);
    assert_eq!((values(request.wait()), values(answers.collect()).len()), (vec![2.0], 24));
    assert_eq!(*lock(&bench.batches), [4, 4, 4, 1, 4, 4, 4]);
}

#[test]
fn a_full_job_has_room_once_its_reader_has_gone() {
    let (mut feed, answers) = engine(1).0.job();
    while feed.has_room() {
        assert!(feed.push(pixel(1)));
    }
    drop(answers);
    assert!(feed.has_room() && !feed.push(pixel(1)));
}

#[test]
fn a_request_is_a_future_that_outlives_its_engine() {
    struct Unpark(thread::Thread);
    impl std::task::Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (engine, bench) = engine(4);
    let gate = lock(&bench.gate);
    let mut request = std::pin::pin!(engine.request([pixel(9)]));
    drop(engine);
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut poll = || request.as_mut().poll(&mut std::task::Context::from_waker(&waker));
    assert!(poll().is_pending());
    drop(gate);
    loop {
        thread::park();
        if let std::task::Poll::Ready(answers) = poll() {
            return assert_eq!(values(answers), [9.0]);
        }
    }
}

#[test]
fn a_slow_file_holds_up_its_own_batch_alone() {
    let ((engine, bench), folder) = (engine(2), tempfile::tempdir().unwrap());
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let (mut feed, mut answers) = engine.job();
    assert!([Input::file(&pipe), pixel(2), pixel(3), pixel(4)].into_iter().all(|input| feed.push(input)));
    drop(feed);
    while lock(&bench.batches).is_empty() {
        thread::yield_now();
    }
    assert!(!answers.is_ready_within(Duration::from_millis(10)));
    // The tower declines a JPEG, and the pipe cannot be read a second time.
    std::fs::write(&pipe, std::fs::read(fixture("pillow/422.jpg")).unwrap()).unwrap();
    assert_eq!(values(answers.collect())[1..], [2.0, 3.0, 4.0]);
    assert_eq!(*lock(&bench.batches), [2, 2, 1]);
}

#[test]
fn an_endless_stream_is_taken_only_a_few_batches_ahead() {
    let ((engine, _), taken) = (engine(3), AtomicUsize::new(0));
    let mut answers =
        engine.stream(std::iter::repeat_with(|| pixel(1)).inspect(|_| _ = taken.fetch_add(1, SeqCst)));
    assert_eq!(values(answers.by_ref().take(100).collect()), [1.0; 100]);
    assert!(taken.load(SeqCst) <= 100 + 10 * 3);
}

#[test]
fn a_bad_input_fails_alone_and_by_name() {
    let inputs = [
        pixel(NOT_FINITE),
        pixel(1),
        pixel(ZEROS).named("black"),
        Input::pixels(2, 2, [1; 13]),
        Input::pixels(0, 2, []),
        Input::bytes([]),
        Input::file("missing.jpg"),
    ];
    let answers = engine(3).0.embed(inputs).unwrap();
    let words = answers.iter().map(|answer| answer.as_ref().map_or_else(Error::to_string, |_| "good".into()));
    assert_eq!(
        Vec::from_iter(words),
        [
            "image 0: the embedding is not finite",
            "good",
            "black: the embedding is all zeros: the model's weights may be damaged",
            "image 3: 13 bytes are not 2x2 RGB pixels",
            "image 4: the image is broken: it has no pixels",
            "image 5: the file is empty",
            "missing.jpg: No such file or directory (os error 2)",
        ]
    );
}

#[test]
fn a_failure_of_the_device_ends_the_job_but_not_the_engine() {
    let (engine, _) = engine(3);
    for (fault, cause) in [(BREAKS_THE_DEVICE, "fell off the bus"), (PANICS, "panicked")] {
        let inputs = [1, 2, 3, 4, fault].into_iter().chain(std::iter::repeat(5)).map(pixel);
        let mut answers: Vec<_> = engine.stream(inputs).collect();
        assert!(answers.pop().unwrap().unwrap_err().to_string().contains(cause));
        assert_eq!(values(answers.into_iter().collect()), [1.0, 2.0, 3.0]);
    }
}

#[test]
fn callers_in_rayons_own_threads_do_not_starve_it() {
    use rayon::prelude::*;
    let options = Options { device: Device::Cpu, ..Options::default() };
    let engine = Engine::load_with(fixture("tiny-siglip"), &options).unwrap();
    assert!((0..64).into_par_iter().all(|_| engine.embed([pixel(1)]).unwrap()[0].is_ok()));
}

/// Embeds a hundred inputs, and returns the batch size that it ended with.
fn batch_size_after(engine: &Engine, modality: Modality) -> Result<usize> {
    let input = |_| if modality == Modality::Image { pixel(1) } else { Input::text("a cat") };
    assert_eq!(values(Ok(engine.embed((0..100).map(input))?)).len(), 100);
    Ok(engine.0.batch_sizes.get(modality))
}

#[test]
fn the_batch_halves_until_it_fits() {
    let size = |free: usize, launch| {
        batch_size_after(
            &engine_on(Bench { free: free.into(), launch, ..Bench::default() }, 256).0,
            Modality::Image,
        )
    };
    for (memory, launch, expected) in [(1000, 0, 64), (63, 0, 32), (20, 0, 16), (20, 5, 8), (1, 0, 1)] {
        assert_eq!(size(memory, launch).unwrap(), expected);
    }
    assert!(matches!(size(1, 1), Err(Error::OutOfMemory)));
}

#[test]
fn the_batch_grows_again_when_a_shortage_has_passed() {
    let (engine, bench) = engine_on(Bench::default(), 64);
    assert!(matches!(batch_size_after(&engine, Modality::Image), Err(Error::OutOfMemory)));
    bench.free.fetch_add(20, SeqCst);
    assert_eq!(batch_size_after(&engine, Modality::Image).unwrap(), 16);

    bench.free.fetch_add(1000, SeqCst);
    for (wait, expected) in [(Duration::ZERO, 16), (runner::RECOVERY_TIME, 64)] {
        lock(&engine.0.runner).recover(std::time::Instant::now() + wait);
        assert_eq!(batch_size_after(&engine, Modality::Image).unwrap(), expected);
    }
}

#[test]
fn the_idle_tower_gives_up_its_workspace_and_then_its_weights() {
    for weights in [0, 100] {
        let (engine, _) = engine_on(Bench { free: (64 + weights).into(), weights, ..Bench::default() }, 256);
        for modality in [Modality::Image, Modality::Text, Modality::Image] {
            assert_eq!(batch_size_after(&engine, modality).unwrap(), 64);
        }
    }
}
