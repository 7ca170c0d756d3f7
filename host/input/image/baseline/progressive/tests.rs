//! That the coefficients are right shows in `tests/kernels/jpeg.rs`, which holds their pixels to Pillow's.

use std::fs;

use super::*;
use crate::testing::fixture;

fn files() -> Vec<Vec<u8>> {
    let entries = fs::read_dir(fixture("jpeg/progressive")).unwrap();
    let mut files: Vec<_> = entries.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    files.sort();
    assert!(files.len() >= 20);
    files
}

fn rewrite(file: &[u8]) -> Option<BaselineJpeg> {
    ProgressiveJpeg::open(file)?.into_baseline()
}

#[test]
fn a_file_that_lacks_a_scan_or_repeats_one_is_left_to_the_cpu() {
    for file in files() {
        assert!(rewrite(&file).is_some() && BaselineJpeg::parse(&file).is_none());
        let last_scan = file.windows(2).rposition(|marker| marker == b"\xff\xda").unwrap();
        assert_eq!(rewrite(&[&file[..last_scan], b"\xff\xd9"].concat()), None);
        assert_eq!(rewrite(&[&file[..file.len() - 2], &file[last_scan..]].concat()), None);
        assert_eq!(rewrite(&file[..file.len() - 4]), None);
    }
}

#[test]
fn seeded_damage_gives_a_sound_scan_or_nothing() {
    let (files, mut random, mut rewritten) = (files(), fastrand::Rng::with_seed(0), 0);
    for _ in 0..20_000 {
        let mut file = random.choice(&files).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..file.len());
            file[at] ^= if random.bool() { 1 << random.u8(..8) } else { random.u8(..) };
        }
        if let Some(jpeg) = rewrite(&file) {
            assert!(
                jpeg.segment_ends.len() as u32 == (jpeg.mcus().0 * jpeg.mcus().1).div_ceil(jpeg.segment_mcus)
            );
            assert!(
                jpeg.segment_ends.last() == Some(&(jpeg.data.len() as u32))
                    && 4 * jpeg.data.len() >= jpeg.blocks()
            );
            rewritten += 1;
        }
    }
    assert!((1000..19_000).contains(&rewritten), "{rewritten}");
}
