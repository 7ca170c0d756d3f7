use std::fs;

use super::*;
use crate::testing::{checksum, fixture, pillow_answers};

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

#[test]
fn every_kind_of_image_has_pillows_pixels() {
    for (file, Answer { name, size, checksum: expected }) in answers() {
        let image = decode(&file, &name).unwrap();
        assert_eq!((image.dimensions(), checksum(&image)), (size, expected), "{name}");

        // A reused buffer holds another image, none of which may show through.
        let decoder = Decoder::new(&file).unwrap();
        let mut reused = vec![0xa5; decoder.bytes()];
        assert_eq!(decoder.size(), size, "{name}");
        decoder.decode_into(&mut reused).unwrap();
        assert_eq!(checksum(&reused), expected, "{name}");
    }
}

#[test]
fn bytes_after_the_end_are_harmless() {
    for (file, answer) in answers() {
        let image = decode(&[&file[..], b"\0\0 and a video \xff\xd8\xff"].concat(), &answer.name).unwrap();
        assert_eq!(checksum(&image), answer.checksum, "{}", answer.name);
    }
}

#[test]
fn a_file_cut_anywhere_is_refused_unless_its_image_is_whole() {
    for (file, Answer { name, checksum: whole, .. }) in answers() {
        for length in (0..file.len()).step_by(7) {
            if let Ok(image) = decode(&file[..length], &name) {
                assert_eq!(checksum(&image), whole, "{name} cut to {length} bytes");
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
fn an_endless_file_is_refused_from_its_start() {
    let error = open("/dev/zero").unwrap_err();
    assert_eq!(error.to_string(), format!("/dev/zero: {}", Fault::NotAnImage));
}
