//! JPEG files to tensors of pixels.

mod decodes;
mod geometry;

use gpu::view::Global;
use rayon::prelude::*;

pub(in crate::cuda) use self::decodes::{DecodeLaunches, Decodes};
use crate::cuda::arena::Arena;
use crate::cuda::transfer::Downloads;
use crate::cuda::{Gpu, Tensor, Work};
use crate::input::image::{self, BaselineJpeg, ProgressiveJpeg};
use crate::{Error, Result};

/// A rung of the ladder of Huffman decoders.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HuffmanRung {
    /// One thread for each restart interval, or for each image if it has none.
    Serial,
    /// One thread for each piece of a scan.
    Pieces {
        /// The length of a piece.
        bits: u32,
    },
}

impl HuffmanRung {
    /// The one that models and [`Gpu::decode_jpegs`] use.
    pub const BEST: Self = Self::Pieces { bits: 2048 };
}

impl Gpu {
    /// Decodes JPEG files of any sizes, each to an upright tensor of shape `[height, width, 3]` or to its
    /// own error. Unlike other launchers, it allocates its outputs and waits for them. Unlike an
    /// [`Engine`](crate::Engine), it sets no limit on the memory that the files take together.
    ///
    /// The kernels decode baseline files, and progressive ones that the CPU has rewritten as such, to the same
    /// bytes as Pillow. The CPU decodes the rest, such as CMYK ones, and any with something amiss.
    pub fn decode_jpegs(&self, files: &[impl AsRef<[u8]>]) -> Result<Vec<Result<Tensor<u8>>>> {
        let files: Vec<&[u8]> = files.iter().map(AsRef::as_ref).collect();
        let parse = |(index, file): (usize, &&[u8])| {
            let rewritten = || ProgressiveJpeg::open(file)?.into_baseline();
            Some((index, BaselineJpeg::parse(file).or_else(rewritten)?))
        };
        let (indices, parsed): (Vec<_>, Vec<_>) = files.par_iter().enumerate().filter_map(parse).unzip();
        let mut decoded: Vec<_> = files.iter().map(|_| None).collect();
        for (index, tensor) in indices.into_iter().zip(self.decode_jpegs_by(HuffmanRung::BEST, &parsed)?) {
            decoded[index] = tensor;
        }

        let on_cpu = |index: usize| match image::decode(files[index], format!("image {index}")) {
            Ok(image) => self.tensor(&rgb_shape(image.dimensions()), &image).map(Ok),
            Err(error) => Ok(Err(error)),
        };
        let finish =
            |(index, tensor): (usize, Option<_>)| tensor.map_or_else(|| on_cpu(index), |ok| Ok(Ok(ok)));
        decoded.into_par_iter().enumerate().map(finish).collect()
    }

    /// The kernels alone. A file that they find odd, or that is too large for this GPU, gives `None`.
    #[doc(hidden)]
    pub fn decode_jpegs_by(
        &self,
        rung: HuffmanRung,
        files: &[BaselineJpeg],
    ) -> Result<Vec<Option<Tensor<u8>>>> {
        if matches!(rung, HuffmanRung::Pieces { bits } if !(32..=1 << 20).contains(&bits)) {
            return Err(Error::Invalid(format!("decode_jpegs: {rung:?} is not of 32 to 1,048,576 bits")));
        }
        if let Some(index) = files.iter().position(|file| !file.is_consistent()) {
            return Err(Error::Invalid(format!("decode_jpegs: the fields of file {index} disagree")));
        }
        let outputs = files.iter().map(|file| self.zeros::<u8>(&rgb_shape(file.size())));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let views = outputs.iter().map(|output| Ok(self.view(output)?.cast()));
        let views = views.collect::<Result<Vec<Global<u8>>>>()?;

        let (mut odd, downloads) = (vec![1u32; files.len()], Downloads::default());
        let bytes: Vec<usize> = files.iter().map(Decodes::bytes).collect();
        Arena::new(self)?.in_waves(&bytes, |arena, range| {
            let (flags, _) = arena.run(
                |wave| {
                    let mut decodes = Decodes::new(wave, rung, range.len());
                    for index in range.clone() {
                        decodes.add(wave, index - range.start, &files[index], views[index]);
                    }
                    decodes.upload(wave)
                },
                |launches| {
                    // A profile would otherwise count the upload as the first kernel's time.
                    self.end_sample("upload", Work::default())?;
                    // SAFETY: each output has its file's size, and outlives the wait below.
                    unsafe { launches.launch(self, &downloads) }
                },
            )?;
            odd[range].copy_from_slice(&flags()?);
            Ok(())
        })?;
        Ok(outputs.into_iter().zip(odd).map(|(output, odd)| (odd == 0).then_some(output)).collect())
    }
}

fn rgb_shape((width, height): (u32, u32)) -> [usize; 3] {
    [height as usize, width as usize, 3]
}
