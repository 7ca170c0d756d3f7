mod memory;

use std::fs;

use super::*;
use crate::testing::{checksum, fixture, pillow_answers};
use crate::{Device, Model, Options};

#[derive(serde::Deserialize)]
struct Answer {
    name: String,
    size: (u32, u32),
    checksum: u32,
}

fn answers() -> impl Iterator<Item = (Vec<u8>, Answer)> {
    let with_file = |answer: Answer| (fs::read(fixture("pillow").join(&answer.name)).unwrap(), answer);
    pillow_answers("images.jsonl").into_iter().map(with_file)
}

/// The name and content of each file in a folder of fixtures.
fn files_in(folder: &str) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(fixture(folder)).unwrap().map(Result::unwrap);
    let read =
        |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let mut files: Vec<_> = entries.map(read).collect();
    assert!(!files.is_empty());
    files.sort();
    files
}

/// Every small file that can be read.
fn readable() -> impl Iterator<Item = (String, Vec<u8>)> {
    answers().map(|(file, answer)| (answer.name, file)).chain(files_in("pillow/close"))
}

#[test]
fn every_kind_of_image_has_pillows_pixels() {
    for (file, Answer { name, size, checksum: expected }) in answers() {
        let image = decode(&file, &name).unwrap();
        assert_eq!((image.dimensions(), checksum(&image)), (size, expected), "{name}");
        assert_eq!(Decoder::new(&file).unwrap().size(), size, "{name}");
        assert!(is_image(&file[..file.len().min(512)]), "{name}");
    }
}

/// Beside each of these files is a PNG of Pillow's pixels.
#[test]
fn what_rounds_otherwise_than_in_pillow_embeds_alike() {
    let options = Options { device: Device::Cpu, ..Options::default() };
    let mut model = Model::load_with(fixture("tiny-siglip"), &options).unwrap();
    for (name, _) in files_in("pillow/close").iter().filter(|(name, _)| !name.ends_with(".png")) {
        let paths = [name, &format!("{name}.png")].map(|name| fixture("pillow/close").join(name));
        let [ours, pillows] = paths.each_ref().map(|path| open(path).unwrap());
        assert_eq!(ours.dimensions(), pillows.dimensions(), "{name}");
        let furthest = ours.iter().zip(pillows.iter()).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
        assert!(furthest <= 3, "{name}: a sample is off by {furthest}");
        if name.ends_with(".jxl") {
            let unlike = ours.iter().zip(pillows.iter()).filter(|(a, b)| a != b).count();
            assert!(unlike < ours.len() / 50, "{name}: {unlike} samples are dithered otherwise");
        }

        let embeddings = model.embed_images(&paths).unwrap();
        let cosine = model.similarity(&embeddings[..1], &embeddings[1..]).unwrap()[0][0];
        assert!(cosine >= 0.9995, "{name}: {cosine}");
    }
}

#[test]
fn a_rare_form_is_refused_by_its_name() {
    for (name, file) in files_in("pillow/refused") {
        let form = name.rsplit_once('.').unwrap().0.replace('_', " ").replace('.', ":");
        match Decoder::new(&file).and_then(Decoder::decode) {
            Err(Fault::Unsupported(cause)) => assert!(cause.contains(&form), "{name}: {cause}"),
            other => panic!("{name}: {:?}", other.map(|image| image.dimensions())),
        }
    }
}

#[test]
fn a_video_or_raw_photo_in_the_same_boxes_as_heic_is_no_image() {
    for brands in [b"isom\0\0\0\0mp41", b"qt  \0\0\0\0qt  ", b"crx \0\0\0\x01isom"] {
        assert!(!is_image(&[b"\0\0\0\x14ftyp", &brands[..], b"heic"].concat()));
    }
}

#[test]
fn bytes_after_the_end_are_harmless() {
    for (name, file) in readable() {
        let image = decode(&[&file[..], b"\0\0 and a video \xff\xd8\xff"].concat(), &name).unwrap();
        assert!(image == decode(&file, &name).unwrap(), "{name}");
    }
}

#[test]
fn a_file_cut_anywhere_is_refused_unless_its_image_is_whole() {
    for (name, file) in readable() {
        let whole = decode(&file, &name).unwrap();
        for length in (0..file.len()).step_by(7) {
            if let Ok(image) = decode(&file[..length], &name) {
                assert!(image == whole, "{name} cut to {length} bytes");
            }
        }
    }
}

#[test]
fn a_cut_off_file_is_called_that() {
    for name in [
        "422.jpg",
        "444-progressive.jpg",
        "exif-6.png",
        "alpha.webp",
        "transparent.gif",
        "rgb.bmp",
        "exif-6.tiff",
        "420.heic",
        "tiles-turned.heic",
        "420.avif",
        "lossless.jxl",
    ] {
        let file = fs::read(fixture("pillow").join(name)).unwrap();
        let error = decode(&file[..file.len() - 60], name).unwrap_err();
        assert_eq!(error.to_string(), format!("{name}: the image is cut off"));
    }
}

#[test]
fn a_panic_in_a_decoder_is_its_files_error() {
    let outcome: Result<(), Fault> = contain_panic(|| panic!("a bug"));
    assert!(matches!(outcome, Err(Fault::Broken(_))));
}

#[test]
fn the_pixel_limit_goes_by_the_header() {
    let claiming = |width: u16, height: u16| {
        let mut jpeg = fs::read(fixture("pillow/422.jpg")).unwrap();
        let frame = jpeg.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
        jpeg[frame + 5..frame + 9].copy_from_slice([height, width].map(u16::to_be_bytes).as_flattened());
        Decoder::new(&jpeg).map(|decoder| decoder.size())
    };
    assert_eq!(claiming(20_000, 10_000).unwrap(), (20_000, 10_000));
    assert_eq!(claiming(16_384, 16_384).unwrap(), (16_384, 16_384));
    assert!(matches!(claiming(16_385, 16_384), Err(Fault::TooLarge(16_385, 16_384))));
}

#[test]
fn a_heif_file_is_held_to_the_size_in_its_header() {
    for name in ["pillow/large/alpha.heic", "pillow/large/turned.avif"] {
        let claiming = |side: u32| {
            let mut file = fs::read(fixture(name)).unwrap();
            let size = file.windows(4).position(|name| name == b"ispe").unwrap() + 8;
            file[size..size + 8].copy_from_slice([side.to_be_bytes(); 2].as_flattened());
            Decoder::new(&file).and_then(Decoder::decode).map(drop)
        };
        assert!(matches!(claiming(16_385), Err(Fault::TooLarge(16_385, 16_385))), "{name}");
        // The frame is 1200x900.
        for side in [100, 2000] {
            assert!(matches!(claiming(side), Err(Fault::Broken(_))), "{name}: {side}");
        }
    }
}

#[test]
fn the_pixel_limit_goes_by_a_jpeg_xl_header() {
    // The signature, then from the lowest bit up: not small, a height of 18 bits, and a square.
    let size = u32::to_le_bytes(2 << 1 | 89_999 << 3 | 1 << 21);
    let file = [0xff, 0x0a, size[0], size[1], size[2], 0b11, 0, 0];
    assert!(matches!(Decoder::new(&file), Err(Fault::TooLarge(90_000, 90_000))));
}

#[test]
fn an_endless_file_is_refused_from_its_start() {
    let error = open("/dev/zero").unwrap_err();
    assert_eq!(error.to_string(), format!("/dev/zero: {}", Fault::NotAnImage));
}
