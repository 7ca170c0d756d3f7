//! An image on its way to a back end.

use std::sync::Arc;

use crate::input::image::{BaselineJpeg, RgbImage};
use crate::resize::{Plan, Planner};

/// An image, and how it is to be resized.
pub struct Image {
    data: ImageData,
    plan: Arc<Plan>,
}

/// As far as the cores have taken an image.
pub enum ImageData {
    /// Still compressed.
    Jpeg(BaselineJpeg),
    /// Decoded, and upright.
    Rgb(Arc<RgbImage>),
}

impl Image {
    /// Kernels trust that the plan is for the image's size, so this is the only way to make one.
    pub fn new(data: ImageData, planner: &Planner) -> Self {
        Self { plan: planner.plan(data.size()), data }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.data.bytes() + 2 * self.plan.table_bytes()
    }

    pub fn data(&self) -> &ImageData {
        &self.data
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

impl ImageData {
    /// Width and height as shown.
    pub fn size(&self) -> (u32, u32) {
        match self {
            Self::Jpeg(jpeg) => jpeg.size(),
            Self::Rgb(pixels) => pixels.dimensions(),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Jpeg(jpeg) => jpeg.data.len(),
            Self::Rgb(pixels) => pixels.len(),
        }
    }

    /// Its length as rows of RGB bytes.
    pub fn decoded_bytes(&self) -> usize {
        let (width, height) = self.size();
        3 * width as usize * height as usize
    }
}
