use super::*;
use crate::cuda::{Gpu, ImageBatch};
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
fn the_kernel_gives_pillows_bytes_for_a_mixed_batch() -> crate::Result<()> {
    let gpu = Gpu::simulator();
    for output in [(32, 32), (25, 16)] {
        let mut cases = pillow_answers::<Case>("resizes.jsonl");
        cases.retain(|case| case.resize().output() == output);
        let mut batch = ImageBatch::new(&gpu, output, cases.len(), 16 << 20)?;
        let mut staging = batch.staging()?;
        for (slot, case) in cases.iter().enumerate().rev() {
            batch.place(&case.resize().plan(case.image)).unwrap().fill(slot, &mut staging, |pixels| {
                pixels.copy_from_slice(&noise(case.image));
                crate::Result::<()>::Ok(())
            })?;
        }

        let bytes = (output.0 * output.1 * 3) as usize;
        let mut out = gpu.zeros(&[cases.len() * bytes])?;
        for range in [0..5, 5..cases.len()] {
            gpu.resize(&mut batch, range.clone(), &mut out)?;
            assert_eq!(out.len(), range.len() * bytes);
            for (case, pixels) in cases[range].iter().zip(out.to_vec()?.chunks(bytes)) {
                assert_eq!(checksum(pixels), case.checksum, "{case:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn large_images_leave_every_slot_its_place() -> crate::Result<()> {
    let resize = Resize { size: Size::ShortSide(32), crop: None, filter: Filter::Bicubic };
    let (batch, plan) = (ImageBatch::new(&Gpu::simulator(), (32, 32), 8, 150_000)?, resize.plan((100, 100)));
    let placed = (0..8).filter(|_| batch.place(&plan).is_some()).count();
    assert_eq!(placed, 2);
    (placed..8).for_each(|_| _ = batch.place_resized());
    Ok(())
}

#[test]
fn only_what_the_crop_keeps_is_computed() {
    let resize = Resize { size: Size::ShortSide(224), crop: Some((224, 224)), filter: Filter::Bicubic };
    let plan = resize.plan((1, 20_000));
    assert_eq!((plan.output(), plan.between()), ((224, 224), (224, 4)));
}
