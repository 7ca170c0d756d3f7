//! The ladder of Huffman decoders, and the stages of JPEG decoding that follow it.

use std::time::Duration;

use ferroclip::Result;
use ferroclip::cuda::{Gpu, HuffmanRung};
use ferroclip::unstable::image::BaselineJpeg;

use crate::suite::Suite;
use crate::table::Work;

/// 48 KB in one segment, as most files on the web are.
const PHOTO: &[u8] = include_bytes!("../../tests/fixtures/jpeg/640x427-photo-420-q88-r0-o1-optimised.jpg");
const TINY: &[u8] = include_bytes!("../../tests/fixtures/jpeg/9x25-saturated-420-q100-r0-o8.jpg");

/// How the names start of the kernels that decode the bits, with the two of the prefix sum.
const HUFFMAN: &[&str] = &["huffman_", "sum_spans", "scan_spans"];
const STAGES: [(&str, &[&str]); 5] = [
    ("synchronise", &["huffman_synchronise"]),
    ("prefix sum", &["sum_spans", "scan_spans"]),
    ("write", &["huffman_write"]),
    ("transform", &["jpeg_transform"]),
    ("colour", &["jpeg_colour"]),
];

pub fn run(suite: &mut Suite, gpu: &Gpu) {
    let photo = BaselineJpeg::parse(suite.size(PHOTO, TINY)).expect("it is a baseline JPEG");
    let files = vec![photo; suite.size(256, 2)];
    // The launcher also allocates and uploads, so only the named kernels' time counts.
    let time = |rung: HuffmanRung, kernels: &[&str], runs: u64| -> Result<Duration> {
        let decode = |_| -> Result<()> {
            let decoded = gpu.decode_jpegs_by(rung, &files)?;
            assert!(decoded.iter().all(Option::is_some), "{rung:?} finds the photo odd");
            Ok(())
        };
        let mut samples = gpu.profile(|| (0..runs).try_for_each(decode))?;
        samples.retain(|sample| kernels.iter().any(|name| sample.kernel.starts_with(name)));
        assert!(!samples.is_empty(), "no kernel is called {kernels:?}");
        Ok(samples.iter().map(|sample| sample.time).sum())
    };

    let mut group = suite.group(Some(gpu), "huffman, 256 photos", Work::Time);
    group.bench_timed("serial", |runs| time(HuffmanRung::Serial, HUFFMAN, runs));
    for bits in [256, 512, 1024, 2048, 4096] {
        let rung = HuffmanRung::Pieces { bits };
        let mark = if rung == HuffmanRung::BEST { " (default)" } else { "" };
        group.bench_timed(format!("pieces of {bits} bits{mark}"), |runs| time(rung, HUFFMAN, runs));
    }

    let mut group = suite.group(Some(gpu), "jpeg stages, 256 photos", Work::Time);
    for (stage, kernels) in STAGES {
        group.bench_timed(stage, |runs| time(HuffmanRung::BEST, kernels, runs));
    }
}
