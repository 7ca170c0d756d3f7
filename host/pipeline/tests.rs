use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::*;
use crate::Options;
use crate::testing::fixture;

const BATCH: usize = 3;

fn on_cpu(name: &str) -> Model {
    let options = Options { device: crate::Device::Cpu, batch_size: Some(BATCH), ..Options::default() };
    Model::load_with(fixture(name), &options).unwrap()
}

fn photo(tag: usize) -> Item<usize> {
    Item { tag, image: Ok(Image::File(fixture("pillow/422.jpg"))), caption: None }
}

#[test]
fn a_slow_sink_holds_back_an_endless_input_and_its_error_ends_the_job() {
    let taken = AtomicUsize::new(0);
    let items = (0..).map(photo).inspect(|_| _ = taken.fetch_add(1, Relaxed));
    let outcome = embed(&mut on_cpu("tiny-siglip"), items, |_, _| {
        thread::sleep(Duration::from_millis(500));
        Err(Error::Invalid("the disk is full".into()))
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the disk is full");
    assert!(taken.into_inner() <= (BACKLOG + ROOMS + 3) * BATCH);
}

#[test]
#[should_panic = "a scoped thread panicked"]
fn an_input_that_panics_does_not_pass_for_one_that_ended() {
    let items = (0..).map(photo).inspect(|item| assert!(item.tag < 7));
    embed(&mut on_cpu("tiny-siglip"), items, |_, _| Result::<()>::Ok(())).ok();
}

/// The CPU, but each batch's second embedding is not finite, and an image of one pixel breaks the device.
struct Faulty(cpu::OnCpu);

impl Device for Faulty {
    type Room = cpu::Room;
    type Scratch = ();

    fn room(&self) -> Result<(cpu::Room, usize)> {
        self.0.room()
    }

    fn put(&self, image: Decoder, room: &cpu::Room, slot: usize, (): &mut ()) -> Result<(), Setback> {
        if image.size() == (1, 1) {
            Err(Error::OutOfMemory.into())
        } else {
            self.0.put(image, room, slot, &mut ())
        }
    }

    fn start(&self, model: &mut Model, room: &mut cpu::Room) -> Result<()> {
        self.0.start(model, room)
    }

    fn finish(&self, room: &mut cpu::Room) -> Result<Vec<Result<Embedding>>> {
        let mut embeddings = self.0.finish(room)?;
        embeddings[1] = Err(Error::NonFinite(String::new()));
        Ok(embeddings)
    }
}

#[test]
fn a_non_finite_embedding_fails_alone_and_a_broken_device_ends_the_job() {
    let mut model = on_cpu("tiny-siglip");
    let fatal = Item { image: Ok(Image::File(fixture("inputs/images/one-pixel.png"))), ..photo(4) };
    let items = (0..4).map(photo).chain([fatal]).chain((5..).map(photo));
    let mut errors = Vec::new();
    let outcome = run(&Faulty(cpu::OnCpu::new(&model)), &mut model, items, |_, result| {
        errors.push(result.err().map(|error| error.to_string()));
        Ok(())
    });
    assert!(matches!(outcome, Err(Error::OutOfMemory)));
    assert_eq!(
        errors,
        [None, Some("tests/fixtures/pillow/422.jpg: the embedding is not finite".into()), None]
    );
}
