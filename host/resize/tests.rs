use super::*;
use crate::backend::{Backend, Image, ImageData};
use crate::cuda::Gpu;
use crate::testing::{checksum, pillow_answers};

#[derive(Debug, serde::Deserialize)]
struct Case {
    image: (u32, u32),
    short_side: Option<u32>,
    crop: Option<(u32, u32)>,
    resample: u32,
    checksum: u32,
}

impl Case {
    fn resize(&self) -> Resize {
        let size = self.short_side.map_or(Size::Exact { width: 32, height: 32 }, Size::ShortSide);
        Resize { size, crop: self.crop, filter: Filter::from_pillow(self.resample).unwrap() }
    }
}

fn noise((width, height): (u32, u32)) -> RgbImage {
    let byte = |index: u32| (index.wrapping_mul(index).wrapping_mul(2_654_435_761) >> 24) as u8;
    RgbImage::from_raw(width, height, (0..width * height * 3).map(byte).collect()).unwrap()
}

#[test]
fn the_cpu_gives_pillows_bytes() {
    for case in pillow_answers::<Case>("resizes.jsonl") {
        assert_eq!(checksum(&case.resize().apply(&noise(case.image))), case.checksum, "{case:?}");
    }
}

#[test]
fn each_familys_rule_gives_its_librarys_bytes() {
    #[derive(Debug, serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Rule {
        Shortest(u32, u32),
        Longest(u32, u32),
        Patches(u32),
    }
    #[derive(Debug, serde::Deserialize)]
    struct Case {
        image: (u32, u32),
        rule: Rule,
        checksum: u32,
    }
    for case in pillow_answers::<Case>("family_resizes.jsonl") {
        let size = match case.rule {
            Rule::Shortest(width, height) => Size::Cover { width, height },
            Rule::Longest(width, height) => Size::Contain { width, height, fill: 120 },
            Rule::Patches(most) => Size::Patches { side: 4, most },
        };
        let resize = Resize { size, crop: None, filter: Filter::Bicubic };
        assert_eq!(checksum(&resize.apply(&noise(case.image))), case.checksum, "{case:?}");
    }
}

#[test]
fn no_image_gets_more_patches_than_the_most() {
    for image in [(u32::MAX, 1), (1, u32::MAX), (u32::MAX, u32::MAX)] {
        let (width, height) = Size::Patches { side: 16, most: 3 }.kept(image);
        assert!((1..=3).contains(&(width / 16 * (height / 16))), "{image:?} gets {width}x{height}");
    }
}

#[test]
fn the_kernel_gives_pillows_bytes_for_a_mixed_batch() -> crate::Result<()> {
    let (gpu, mut transfers) = (Gpu::simulator(), Default::default());
    for output in [(25, 16), (32, 32)] {
        let mut cases = pillow_answers::<Case>("resizes.jsonl");
        cases.retain(|case| case.resize().output() == output);
        let image =
            |case: &Case| Image::new(ImageData::Rgb(noise(case.image).into()), &Planner::new(case.resize()));
        let images: Vec<Image> = cases.iter().map(image).collect();

        let bytes = (output.0 * output.1 * 3) as usize;
        let mut out = gpu.zeros(&[cases.len() * bytes])?;
        for range in [0..5, 5..cases.len()] {
            let loading =
                gpu.load_images(&mut transfers, &Vec::from_iter(&images[range.clone()]), &mut out)?;
            assert_eq!((loading.declined)()?, vec![false; range.len()]);
            assert_eq!(out.len(), range.len() * bytes);
            for (case, pixels) in cases[range].iter().zip(out.to_vec()?.chunks(bytes)) {
                assert_eq!(checksum(pixels), case.checksum, "{case:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn only_what_the_crop_keeps_is_computed() {
    let resize = Resize { size: Size::ShortSide(224), crop: Some((224, 224)), filter: Filter::Bicubic };
    let plan = resize.plan((1, 20_000));
    assert_eq!((plan.output(), plan.between()), ((224, 224), (224, 4)));
}
