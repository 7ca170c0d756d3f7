use std::fs;

use super::*;
use crate::testing::fixture;

const FRAME: u8 = 0xc0;
const HUFFMAN: u8 = 0xc4;
const SCAN: u8 = 0xda;
const QUANTISERS: u8 = 0xdb;
const RESTARTS: u8 = 0xdd;
const APP0: u8 = 0xe0;
const APP14: u8 = 0xee;

/// A file of 35x17 pixels at 4:2:0, which is 3x2 MCUs, in parts that a test can change.
struct File {
    segments: Vec<(u8, Vec<u8>)>,
    scan: Vec<u8>,
}

/// Enough for the 36 blocks.
const DATA: &[u8] = b"123456789";

fn plain() -> File {
    let segments = vec![
        (QUANTISERS, [0].into_iter().chain(1..=64).chain([1]).chain(101..=164).collect()),
        (FRAME, vec![8, 0, 17, 0, 35, 3, 1, 0x22, 0, 2, 0x11, 1, 3, 0x11, 1]),
        (SCAN, vec![3, 1, 0x00, 2, 0x11, 3, 0x11, 0, 63, 0]),
    ];
    File { segments, scan: [DATA, b"\xff\xd9"].concat() }
}

impl File {
    /// Adds a segment just before the scan's.
    fn with(mut self, marker: u8, body: &[u8]) -> Self {
        self.segments.insert(self.segments.len() - 1, (marker, body.into()));
        self
    }

    fn edit(mut self, marker: u8, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        edit(&mut self.segments.iter_mut().find(|segment| segment.0 == marker).unwrap().1);
        self
    }

    fn set(self, marker: u8, at: usize, bytes: &[u8]) -> Self {
        self.edit(marker, |body| body[at..][..bytes.len()].copy_from_slice(bytes))
    }

    fn scan(self, scan: &[u8]) -> Self {
        Self { scan: scan.into(), ..self }
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0xff, 0xd8];
        for (marker, body) in &self.segments {
            bytes.extend([&[0xff, *marker], &(body.len() as u16 + 2).to_be_bytes(), &body[..]].concat());
        }
        [bytes, self.scan.clone()].concat()
    }

    fn parse(&self) -> Option<BaselineJpeg> {
        BaselineJpeg::parse(&self.bytes())
    }
}

fn by_pillow(name: &str) -> Vec<u8> {
    fs::read(fixture("pillow").join(name)).unwrap()
}

#[test]
fn a_plain_file_is_taken_apart() {
    let jpeg = plain().parse().unwrap();
    assert_eq!((jpeg.size(), jpeg.mcus(), jpeg.segment_mcus), ((35, 17), (3, 2), 6));
    assert_eq!((&jpeg.data[..], &jpeg.segment_ends[..]), (DATA, &[9][..]));
    let planes: Vec<_> = jpeg.components.iter().map(|plane| (plane.blocks, plane.quantisers[63])).collect();
    assert_eq!(planes, [((2, 2), 64), ((1, 1), 164), ((1, 1), 164)]);
}

#[test]
fn a_frame_without_huffman_tables_has_those_that_libjpeg_writes() {
    let codes = |jpeg: BaselineJpeg| jpeg.components.into_iter().map(|plane| (plane.dc, plane.ac));
    assert!(codes(plain().parse().unwrap()).eq(codes(BaselineJpeg::parse(&by_pillow("422.jpg")).unwrap())));
}

#[test]
fn the_size_shown_follows_the_orientation() {
    let turned = BaselineJpeg::parse(&by_pillow("exif-6.jpg")).unwrap();
    assert_eq!((turned.orientation, turned.size()), (Orientation::Rotate90, (turned.height, turned.width)));
}

#[test]
fn stuffing_padding_and_restart_markers_are_removed() {
    let every_two = || plain().with(RESTARTS, &[0, 2]);
    let scan = b"a\xff\0b\xff\xd0\xff\xff\0cd\xff\xff\xff\xd1efg";
    for end in [&b"\xff\xd9"[..], b"", b"\xff", b"\xff\xd2\xff\xd9", b"\xff\xff\xd9a video\xff\xd8"] {
        let jpeg = every_two().scan(&[scan, end].concat()).parse().unwrap();
        assert_eq!((&jpeg.data[..], &jpeg.segment_ends[..]), (&b"a\xffb\xffcdefg"[..], &[3, 6, 9][..]));
    }
    for (fault, scan) in [
        ("too few", &b"1234\xff\xd056789"[..]),
        ("too many", b"12\xff\xd034\xff\xd156\xff\xd2789"),
        ("out of sequence", b"123\xff\xd0456\xff\xd2789"),
        ("empty", b"1234\xff\xd0\xff\xd156789"),
        ("a second scan", b"123\xff\xd0456\xff\xd1789\xff\xda"),
    ] {
        assert_eq!(every_two().scan(scan).parse(), None, "{fault}");
    }
}

#[test]
fn what_libjpeg_tolerates_changes_nothing() {
    let bytes = plain().bytes();
    let after_start = |extra: &[u8]| [&bytes[..2], extra, &bytes[2..]].concat();
    let same_ids = plain().edit(FRAME, |body| [body[9], body[12]] = [1, 1]).set(SCAN, 3, &[1, 0x11, 1]);
    for (oddity, file) in [
        ("stray bytes and padding", after_start(b"stray\xff\0\xff\xd3\xff\xff")),
        ("a comment of length 0", after_start(b"\xff\xfe\0\0")),
        ("a thumbnail", plain().with(0xe1, &by_pillow("444-progressive.jpg")).bytes()),
        ("no coefficient range", plain().set(SCAN, 7, &[0, 0, 0]).bytes()),
        ("one id for all", same_ids.bytes()),
        ("an interval taken back", plain().with(RESTARTS, &[0, 2]).with(RESTARTS, &[0, 0]).bytes()),
        ("an interval past the end", plain().with(RESTARTS, &[9, 9]).bytes()),
        ("a bad table that is not used", plain().with(HUFFMAN, &huffman_table(3, &[3], 0)).bytes()),
    ] {
        assert_eq!(BaselineJpeg::parse(&file), Some(plain().parse().unwrap()), "{oddity}");
    }
}

#[test]
fn a_later_table_of_wide_quantisers_replaces_the_first() {
    let jpeg = plain().with(QUANTISERS, &[&[0x10][..], &[1, 2].repeat(64)].concat()).parse().unwrap();
    assert_eq!(jpeg.components[0].quantisers, [0x102; 64]);
}

/// The body of a segment that defines one table, all of whose codes stand for `symbol`.
fn huffman_table(name: u8, counts: &[u8], symbol: u8) -> Vec<u8> {
    let symbols = vec![symbol; counts.iter().map(|&count| usize::from(count)).sum()];
    [&[name], counts, &[0; 16][counts.len()..], &symbols].concat()
}

#[test]
fn a_huffman_table_must_be_a_prefix_code_that_spares_the_ones() {
    let takes = |name, counts: &[u8], symbol| {
        plain().with(HUFFMAN, &huffman_table(name, counts, symbol)).parse().is_some()
    };
    assert!(takes(0x10, &[1; 16], 0xf0) && takes(0x00, &[1, 1], 15));
    assert!(!takes(0x10, &[1, 2], 0) && !takes(0x10, &[3], 0) && !takes(0x00, &[1, 1], 16));
    let many = |last| [0, 0, 0, 0, 0, 0, 0, 0, 0, 255, last];
    assert!(takes(0x10, &many(1), 0) && !takes(0x10, &many(2), 0));
}

#[test]
fn colours_are_told_as_libjpeg_tells_them() {
    let rgb_ids = || {
        let frame = plain().edit(FRAME, |body| [body[6], body[9], body[12]] = *b"RGB");
        frame.edit(SCAN, |body| [body[1], body[3], body[5]] = *b"RGB")
    };
    let adobe = |file: File, transform| file.with(APP14, &[&b"Adobe\0d\0\0\0\0"[..], &[transform]].concat());
    let jfif = |file: File| file.with(APP0, b"JFIF\0\x01\x01\0\0\x01\0\x01\0\0");
    for ycbcr in [jfif(rgb_ids()), adobe(rgb_ids(), 1), jfif(adobe(plain(), 0))] {
        assert!(ycbcr.parse().is_some());
    }
    for rgb in [rgb_ids(), adobe(plain(), 0)] {
        assert_eq!(rgb.parse(), None);
    }
}

#[test]
fn only_planes_of_full_or_half_size_are_taken() {
    let takes = |factors: [u8; 3]| {
        plain().edit(FRAME, |body| [body[7], body[10], body[13]] = factors).scan(&[1; 99]).parse().is_some()
    };
    for [luma, chroma] in [[0x11, 0x11], [0x21, 0x11], [0x12, 0x11], [0x12, 0x12], [0x22, 0x12]] {
        assert!(takes([luma, chroma, chroma]), "{luma:x} {chroma:x}");
    }
    for [luma, chroma] in [[0x41, 0x11], [0x13, 0x11], [0x21, 0x12], [0x22, 0x22], [0x22, 0x10]] {
        assert!(!takes([luma, chroma, chroma]), "{luma:x} {chroma:x}");
    }
    assert!(!takes([0x22, 0x11, 0x21]));
}

#[test]
fn grey_has_one_block_an_mcu_whatever_it_says() {
    let frame = plain().edit(FRAME, |body| *body = vec![8, 0, 17, 0, 35, 1, 1, 0x22, 0]);
    let grey = frame.edit(SCAN, |body| *body = vec![1, 1, 0, 0, 63, 0]).parse().unwrap();
    assert_eq!((grey.components[0].blocks, grey.mcus()), ((1, 1), (5, 3)));
}

#[test]
fn the_rest_is_left_to_the_cpu() {
    for name in ["444-progressive.jpg", "cmyk.jpg", "ycck.jpg", "rgb.jpg", "palette.png"] {
        assert_eq!(BaselineJpeg::parse(&by_pillow(name)), None, "{name}");
    }
    for (fault, file) in [
        ("12 bits", plain().set(FRAME, 0, &[12])),
        ("no height", plain().set(FRAME, 1, &[0, 0])),
        ("two frames", plain().with(FRAME, &plain().segments[1].1)),
        ("no such quantisers", plain().set(FRAME, 8, &[2])),
        ("no such codes", plain().set(SCAN, 2, &[0x02])),
        ("another order", plain().set(SCAN, 3, &[3, 0x11, 2])),
        ("a scan of luma alone", plain().edit(SCAN, |body| *body = vec![1, 1, 0, 0, 63, 0])),
        ("too little data", plain().scan(&DATA[1..])),
    ] {
        assert_eq!(file.parse(), None, "{fault}");
    }
}

#[test]
fn the_pixel_limit_holds() {
    let with_height = |low| plain().set(FRAME, 1, &[0x40, low, 0x40, 0]).scan(&vec![0; 2 << 20]).parse();
    assert_eq!(with_height(0).unwrap().size(), (16_384, 16_384));
    assert!(with_height(1).is_none());
}

/// All that the kernels take on trust, worked out afresh.
fn assert_sound(jpeg: &BaselineJpeg) {
    let blocks: Vec<_> = jpeg.components.iter().map(|plane| plane.blocks).collect();
    let in_mcu: u32 = blocks.iter().map(|(across, down)| across * down).sum();
    assert!(match blocks[..] {
        [grey] => grey == (1, 1),
        [luma @ (1..=2, 1..=2), cb @ (1.., 1..), cr] => cb == cr && cb.0 <= luma.0 && cb.1 <= luma.1,
        _ => false,
    });
    let mcus = jpeg.mcus().0 * jpeg.mcus().1;
    assert!(mcus > 0 && in_mcu <= 10 && (mcus * in_mcu) as usize <= 4 * jpeg.data.len());
    assert_eq!(jpeg.segment_ends.len() as u32, mcus.div_ceil(jpeg.segment_mcus));
    assert!(jpeg.segment_ends[0] > 0 && jpeg.segment_ends.is_sorted_by(|a, b| a < b));
    assert_eq!(jpeg.segment_ends.last(), Some(&(jpeg.data.len() as u32)));
    for Component { dc, ac, .. } in &jpeg.components {
        assert!(dc.symbols.iter().all(|&symbol| symbol < 16));
        for counts in [dc.counts, ac.counts].map(|counts| counts.map(u32::from)) {
            let mut next_code = 0;
            for (length, count) in (1..).zip(counts) {
                next_code = 2 * next_code + count;
                assert!(next_code < 1 << length);
            }
            assert!(counts.iter().sum::<u32>() <= 256);
        }
    }
}

#[test]
fn a_damaged_file_is_left_or_is_sound() {
    let files = [by_pillow("restarts.jpg"), by_pillow("exif-6.jpg"), plain().bytes()];
    let mut random = fastrand::Rng::with_seed(1);
    let mut taken = 0;
    for _ in 0..30_000 {
        let mut file = random.choice(&files).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..file.len());
            match random.u8(..8) {
                0 => file.truncate(at + 1),
                1 => file.insert(at, 0xff),
                2 | 3 => file[at] = random.u8(..),
                _ => file[at] ^= 1 << random.u8(..8),
            }
        }
        taken += BaselineJpeg::parse(&file).inspect(assert_sound).iter().count();
    }
    assert!((3_000..27_000).contains(&taken), "{taken}");
}
