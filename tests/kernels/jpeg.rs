//! The JPEG kernels against Pillow's bytes, and on damaged files.
//!
//! `scripts/jpeg_sweep.py` writes the files. `FERROCLIP_JPEGS=FOLDER` names a larger sweep than the usual.

use std::path::PathBuf;

use ferroclip::Result;
use ferroclip::cuda::{HuffmanRung, Tensor};
use ferroclip::unstable::image::{BaselineJpeg, HuffmanCodes, ProgressiveJpeg};
use image::metadata::Orientation;

use crate::rig::{Case, Rig, assert_refused};

pub fn cases() -> Vec<Case> {
    cases![
        serial_rung_gives_pillows_bytes,
        best_rung_gives_pillows_bytes,
        pieces_of_any_length_give_pillows_bytes,
        pixels_do_not_depend_on_the_batch,
        other_files_go_to_the_cpu,
        a_scan_that_is_cut_short_is_odd,
        fields_that_disagree_are_refused,
        damaged_files_leave_their_batch_untouched,
        a_picture_at_the_pixel_limit_decodes,
    ]
}

/// The pieces that a scan may have and be sure to settle, even if no guess ever falls into step.
const SURE_PIECES: usize = 8 * 256;
/// Most of the sweep is under this many bytes.
const SMALL: usize = 5000;

/// A file of the sweep, and what Pillow makes of it.
#[derive(serde::Deserialize)]
struct Sample {
    name: String,
    size: (usize, usize),
    crc32: u32,
    #[serde(skip)]
    file: Vec<u8>,
}

/// A picture's shape and checksum.
type Digest = (Vec<usize>, u32);

fn digest(pixels: &Tensor<u8>) -> Digest {
    (pixels.shape().to_vec(), crc32fast::hash(&pixels.to_vec().expect("the pixels can be read")))
}

fn parse(file: &[u8]) -> Option<BaselineJpeg> {
    BaselineJpeg::parse(file).or_else(|| ProgressiveJpeg::open(file)?.into_baseline())
}

impl Sample {
    fn parse(&self) -> BaselineJpeg {
        parse(&self.file).unwrap_or_else(|| panic!("{} is left to the CPU", self.name))
    }

    fn pillows(&self) -> Digest {
        (vec![self.size.1, self.size.0, 3], self.crc32)
    }
}

/// The files of the sweep. Those in `others/` may be of any kind, and are picked over.
fn sweep() -> Vec<Sample> {
    let folder = std::env::var_os("FERROCLIP_JPEGS").map_or("tests/fixtures/jpeg".into(), PathBuf::from);
    let sample = |line| {
        let sample: Sample = serde_json::from_str(line).unwrap();
        Sample { file: std::fs::read(folder.join(&sample.name)).unwrap(), ..sample }
    };
    let answers = std::fs::read_to_string(folder.join("answers.jsonl")).unwrap();
    let mut samples: Vec<_> = answers.lines().map(sample).collect();
    samples.retain(|each| !each.name.starts_with("others/") || parse(&each.file).is_some());
    assert!(samples.len() >= 80);
    samples
}

fn sweep_up_to(bytes: usize) -> Vec<Sample> {
    sweep().into_iter().filter(|sample| sample.file.len() <= bytes).collect()
}

/// Decodes `samples` as one batch. Only a long scan that repeats itself may be left to the CPU.
fn assert_pillows_bytes(rig: &Rig, rung: HuffmanRung, samples: &[Sample]) -> Result<()> {
    let parsed: Vec<_> = samples.iter().map(Sample::parse).collect();
    let decoded = rig.gpu.decode_jpegs_by(rung, &parsed)?;
    assert_eq!(decoded.len(), samples.len());
    let mut faults = Vec::new();
    for (sample @ Sample { name, file, .. }, pixels) in samples.iter().zip(decoded) {
        let is_long =
            matches!(rung, HuffmanRung::Pieces { bits } if 8 * file.len() > SURE_PIECES * bits as usize);
        match pixels {
            Some(pixels) if digest(&pixels) == sample.pillows() => {}
            Some(_) => faults.push(format!("{name} differs")),
            None if is_long && (name.contains("-periodic-") || name.contains("-flat-")) => {
                eprintln!("{name} never fell into step, and is not compared");
            }
            None => faults.push(format!("{name} is odd")),
        }
    }
    assert!(faults.is_empty(), "{rung:?}: {faults:#?}");
    Ok(())
}

fn serial_rung_gives_pillows_bytes(rig: &mut Rig) -> Result<()> {
    assert_pillows_bytes(rig, HuffmanRung::Serial, &sweep())
}

fn best_rung_gives_pillows_bytes(rig: &mut Rig) -> Result<()> {
    assert_pillows_bytes(rig, HuffmanRung::BEST, &sweep())
}

/// The shortest pieces are shorter than a block's codes, so that many have no block of their own.
fn pieces_of_any_length_give_pillows_bytes(rig: &mut Rig) -> Result<()> {
    for bits in [32, rig.random.u32(33..160), 4096] {
        let bytes = if bits < 4096 { SURE_PIECES * bits as usize / 8 } else { 50_000 };
        assert_pillows_bytes(rig, HuffmanRung::Pieces { bits }, &sweep_up_to(bytes))?;
    }
    assert_refused(rig.gpu.decode_jpegs_by(HuffmanRung::Pieces { bits: 0 }, &[]).map(drop), "bits");
    Ok(())
}

fn pixels_do_not_depend_on_the_batch(rig: &mut Rig) -> Result<()> {
    let mut samples = sweep_up_to(70_000);
    rig.random.shuffle(&mut samples);
    let mut rest = &samples[..];
    for count in [0, 1, 1, 1, 2, 3, 5, 17, rest.len() - 30] {
        assert_pillows_bytes(rig, HuffmanRung::BEST, rest.split_off(..count).unwrap())?;
    }
    Ok(())
}

fn other_files_go_to_the_cpu(rig: &mut Rig) -> Result<()> {
    let read = |name| std::fs::read(format!("tests/fixtures/pillow/{name}")).unwrap();
    let files = [read("rgb.bmp"), Vec::new(), read("exif-6.jpg"), read("cmyk.jpg")];
    let decoded = rig.gpu.decode_jpegs(&files)?;
    assert!(decoded[1].as_ref().is_err_and(|error| error.to_string().contains("empty")));
    for index in [0, 2, 3] {
        let expected = ferroclip::unstable::image::decode(&files[index], "")?;
        let shape = vec![expected.height() as usize, expected.width() as usize, 3];
        assert_eq!(digest(decoded[index].as_ref().unwrap()), (shape, crc32fast::hash(&expected)), "{index}");
    }
    Ok(())
}

/// One byte fewer loses at least one bit of the segment's last block.
fn a_scan_that_is_cut_short_is_odd(rig: &mut Rig) -> Result<()> {
    let mut files = Vec::new();
    for sample in sweep_up_to(50_000).iter().filter(|sample| !sample.name.starts_with("others/")) {
        let mut jpeg = sample.parse();
        let segment = rig.random.usize(..jpeg.segment_ends.len());
        let start = segment.checked_sub(1).map_or(0, |before| jpeg.segment_ends[before]);
        let end = jpeg.segment_ends[segment];
        if end - start > 1 {
            let lost = if rig.random.bool() { 1 } else { rig.random.u32(1..end - start) };
            jpeg.data.drain((end - lost) as usize..end as usize);
            jpeg.segment_ends[segment..].iter_mut().for_each(|end| *end -= lost);
            files.push(jpeg);
        }
    }
    assert!(files.len() > 50);
    for rung in [HuffmanRung::Serial, HuffmanRung::BEST] {
        assert_eq!(rig.gpu.decode_jpegs_by(rung, &files)?.iter().position(Option::is_some), None, "{rung:?}");
    }
    Ok(())
}

fn fields_that_disagree_are_refused(rig: &mut Rig) -> Result<()> {
    let changes: [fn(&mut BaselineJpeg); 5] = [
        |jpeg| jpeg.width = 0,
        |jpeg| jpeg.components.clear(),
        |jpeg| jpeg.components[0].blocks = (3, 1),
        |jpeg| jpeg.segment_mcus = 0,
        |jpeg| jpeg.data.truncate(1),
    ];
    for change in changes {
        let mut jpeg = parse(&std::fs::read("tests/fixtures/pillow/422.jpg").unwrap()).unwrap();
        change(&mut jpeg);
        assert_refused(rig.gpu.decode_jpegs_by(HuffmanRung::BEST, &[jpeg]).map(drop), "disagree");
    }
    Ok(())
}

/// A copy of `file` with a few changes, half of them in the part that may hold its tables.
fn damaged(file: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut file = file.to_vec();
    for _ in 0..random.usize(1..4) {
        let reach = if random.bool() { file.len().min(620) } else { file.len() };
        let at = random.usize(..reach);
        let run = at + 1..file.len().min(at + random.usize(2..200));
        match random.u8(..10) {
            0 => file.truncate(at + 1),
            1 => drop(file.drain(run)),
            2 => file[run].fill_with(|| random.u8(..255)),
            // The shortest codes over and over, and bits that are no code.
            3 => file[run].fill(0),
            4 => drop(file.splice(run, [0xff, 0].repeat(8))),
            5 | 6 => file[at] = random.u8(..),
            _ => file[at] ^= 1 << random.u8(..8),
        }
    }
    file
}

/// Each damaged file lies between whole ones, whose memory a stray write would hit.
fn damaged_files_leave_their_batch_untouched(rig: &mut Rig) -> Result<()> {
    const BATCH: usize = 50;
    let (small, any) = (sweep_up_to(SMALL), sweep_up_to(if rig.large { 150_000 } else { 50_000 }));
    let (mut odd, mut decoded, mut refused) = (0u32, 0, 0);
    for _ in 0..if rig.large { 4000 } else { 800 } / BATCH {
        let random = &mut rig.random;
        let whole: Vec<_> = (0..BATCH).map(|_| random.choice(&small).unwrap()).collect();
        let broken: Vec<_> =
            (0..BATCH).map(|_| damaged(&random.choice(&any).unwrap().file, random)).collect();
        let batch: Vec<_> =
            broken.iter().zip(&whole).flat_map(|(broken, whole)| [broken, &whole.file]).collect();
        let answers = rig.gpu.decode_jpegs(&batch)?;
        for (whole, answer) in whole.iter().zip(answers.iter().skip(1).step_by(2)) {
            assert_eq!(digest(answer.as_ref().unwrap()), whole.pillows(), "{}", whole.name);
        }
        for error in answers.iter().filter_map(|answer| answer.as_ref().err()).map(ToString::to_string) {
            assert!(error.contains(": ") && !error.contains('\n'), "{error:?}");
            refused += 1;
        }

        // The rungs agree on which files are odd, and on the pixels of the rest.
        let taken = |(file, answer): (&Vec<u8>, _)| Some((parse(file)?, answer));
        let (parsed, answers): (Vec<_>, Vec<_>) =
            broken.iter().zip(answers.iter().step_by(2)).filter_map(taken).unzip();
        let by = |rung| -> Result<Vec<Option<Digest>>> {
            Ok(rig.gpu.decode_jpegs_by(rung, &parsed)?.iter().map(|each| each.as_ref().map(digest)).collect())
        };
        let serial = by(HuffmanRung::Serial)?;
        assert_eq!(by(HuffmanRung::BEST)?, serial);
        for (serial, answer) in serial.into_iter().zip(answers) {
            let Some(serial) = serial else {
                odd += 1;
                continue;
            };
            assert_eq!(digest(answer.as_ref().unwrap()), serial);
            decoded += 1;
        }
    }
    assert!(odd.min(decoded).min(refused) >= 20, "{odd} odd, {decoded} decoded, {refused} refused");
    Ok(())
}

/// Writes coded bits, the highest first.
#[derive(Default)]
struct BitWriter {
    bytes: Vec<u8>,
    bits: usize,
}

impl BitWriter {
    fn put(&mut self, (value, length): (u32, u32)) {
        for bit in (0..length).rev() {
            self.bytes.resize(self.bits / 8 + 1, 0);
            self.bytes[self.bits / 8] |= ((value >> bit & 1) as u8) << (7 - self.bits % 8);
            self.bits += 1;
        }
    }
}

/// Each symbol's code, and the code's length.
fn codes_by_symbol(table: &HuffmanCodes) -> [(u32, u32); 256] {
    let mut codes = [(0, 0); 256];
    table.each().for_each(|(code, length, symbol)| codes[usize::from(symbol)] = (code.into(), length.into()));
    codes
}

/// A square of grey blocks at 4:2:0, turned a quarter. Its scan is written here, so its pixels are known.
///
/// The simulator takes a small one.
fn a_picture_at_the_pixel_limit_decodes(rig: &mut Rig) -> Result<()> {
    let side: usize = if rig.large { 16_384 } else { 160 };
    let (across, mcus) = (side / 8, side / 16);
    let greys: Vec<u8> = (0..across * across).map(|_| rig.random.u8(..)).collect();

    let file = std::fs::read("tests/fixtures/jpeg/320x209-periodic-420-q99-r0-o1.jpg").unwrap();
    let mut jpeg = BaselineJpeg::parse(&file).unwrap();
    // With this quantiser, a DC coefficient is its block's level less 128.
    jpeg.components[0].quantisers[0] = 8;
    let [luma, chroma] =
        [0, 1].map(|c| [&jpeg.components[c].dc, &jpeg.components[c].ac].map(codes_by_symbol));
    let mut scan = BitWriter::default();
    let mut flat_block = |[dc, ac]: &[[(u32, u32); 256]; 2], difference: i32| {
        let length = i32::BITS - difference.abs().leading_zeros();
        let (value, end_of_block) = (difference - i32::from(difference < 0), ac[0]);
        [dc[length as usize], (value as u32, length), end_of_block]
            .into_iter()
            .for_each(|bits| scan.put(bits));
    };
    let mut last = 128;
    for mcu in 0..mcus * mcus {
        for block in [0, 1, across, across + 1] {
            let grey = i32::from(greys[2 * (mcu / mcus * across + mcu % mcus) + block]);
            flat_block(&luma, grey - std::mem::replace(&mut last, grey));
        }
        (0..2).for_each(|_| flat_block(&chroma, 0));
    }
    (jpeg.width, jpeg.height, jpeg.orientation) = (side as u32, side as u32, Orientation::Rotate90);
    jpeg.segment_mcus = (mcus * mcus) as u32;
    (jpeg.segment_ends, jpeg.data) = (vec![scan.bytes.len() as u32], scan.bytes);

    let pixels = rig.gpu.decode_jpegs_by(HuffmanRung::BEST, &[jpeg])?.remove(0).expect("it is not odd");
    assert_eq!(pixels.shape(), [side, side, 3]);
    for (y, rows) in pixels.to_vec()?.chunks(8 * 3 * side).enumerate() {
        // Turned clockwise, a stored column is a row, from its bottom up.
        let expected: Vec<u8> = (0..across).rev().flat_map(|x| [greys[x * across + y]; 8 * 3]).collect();
        assert!(rows.chunks(3 * side).all(|row| row == expected), "row {y} of blocks");
    }
    Ok(())
}
