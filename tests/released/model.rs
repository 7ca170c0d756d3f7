//! Every released method of `Model`, against transformers' answers. Never edit this file.

use std::path::{Path, PathBuf};

use ferroclip::cuda::KernelSet;
use ferroclip::{Device, Embedding, Error, Model, Options, Result};
use serde_json::Value;

pub const MODEL: &str = "tests/fixtures/tiny-clip";
pub const PHOTO: &str = "tests/fixtures/inputs/images/plain.png";
pub const TEXT: &str = "a photo of a cat";

/// What transformers gives for [`PHOTO`] and for [`TEXT`].
pub fn expected() -> [Embedding; 2] {
    let answers: Value =
        serde_json::from_slice(&std::fs::read(format!("{MODEL}/expected.json")).unwrap()).unwrap();
    [&answers["images"]["plain.png"], &answers["texts"][0]["embedding"]]
        .map(|embedding| serde_json::from_value(embedding.clone()).unwrap())
}

pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn run(device: Device) -> Result<()> {
    let mut options = Options::default();
    (options.device, options.kernels, options.batch_size, options.sync) =
        (device, Some(KernelSet::Basic), Some(2), true);
    let model: Model = Model::load_with(Path::new(MODEL), &options)?;
    let mut model = std::thread::spawn(move || model).join().unwrap();

    let [image, text] = expected();
    let facts: (usize, usize, Device, Option<&str>) = (
        Model::dimension(&model),
        Model::batch_size(&model),
        Model::device(&model),
        Model::fallback_reason(&model),
    );
    assert_eq!(facts, (image.len(), 2, device, None));
    let name: String = Model::device_name(&model);
    assert_eq!(name.starts_with("CPU"), device == Device::Cpu);

    // Neither kind of input has to be `Send`, `Sync` or `'static`.
    let (path, words) = (std::rc::Rc::<Path>::from(Path::new(PHOTO)), std::rc::Rc::<str>::from(TEXT));
    let images: Vec<Embedding> = Model::embed_images(&mut model, &[&path; 3])?;
    let texts: Vec<Embedding> = Model::embed_texts(&mut model, &[&*words, "a dog"])?;
    assert_eq!((images.len(), texts.len()), (3, 2));
    assert!(cosine(&images[2], &image) > 0.9999 && cosine(&texts[0], &text) > 0.9999);
    assert!(cosine(&model.embed_texts(&[words])?[0], &text) > 0.9999);
    assert!(
        model.embed_images(&[] as &[PathBuf])?.is_empty() && model.embed_texts(&[] as &[String])?.is_empty()
    );

    let cosines: Vec<Vec<f32>> = Model::similarity(&model, &images, &texts)?;
    assert_eq!((cosines.len(), cosines[0].len()), (3, 2));
    assert!((cosines[2][1] - cosine(&images[2], &texts[1])).abs() < 1e-5);
    let probabilities: Vec<f32> = Model::probabilities(&model, &cosines[0]);
    assert!((probabilities.iter().sum::<f32>() - 1.0).abs() < 1e-5);
    assert_eq!(probabilities[0] > probabilities[1], cosines[0][0] > cosines[0][1]);

    let (width, height): (u32, u32) = Model::image_size(&model);
    let pixels = [0u8, 255, 0].map(|shade| vec![shade; (width * height * 3) as usize]).concat();
    let shades: Vec<Embedding> = Model::embed_pixels(&mut model, &pixels)?;
    assert!(cosine(&shades[0], &shades[2]) > 0.9999 && cosine(&shades[0], &shades[1]) < 0.999);

    assert!(matches!(model.embed_pixels(&pixels[1..]), Err(Error::Invalid(_))));
    assert!(matches!(model.similarity(&[vec![1.0]], &texts), Err(Error::Invalid(_))));
    let missing = model.embed_images(&[PHOTO, "nowhere.jpg"]);
    assert!(matches!(missing, Err(Error::File { path, .. }) if path == Path::new("nowhere.jpg")));

    let automatic: Model = Model::load(MODEL)?;
    assert_ne!(automatic.device(), Device::Auto);
    assert_eq!(automatic.fallback_reason().is_some(), automatic.device() == Device::Cpu);
    Ok(())
}
