//! The buffers of a forward pass, and how a batch gets into them.

use super::Precision;
use super::encoder::Scratch;
use super::fold::{ALIGNMENT, MLP_ALIGNMENT};
use super::resnet::FeatureMaps;
use crate::backend::{Backend, Image, Loading, NO_ROW, Stream};
use crate::model::description::{HeadWeights, InputWeights, ProbeWeights, TowerWeights};
use crate::{Error, Result};

/// All that a forward pass depends on, other than the contents of its workspace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BatchShape {
    pub inputs: usize,
    /// The tokens of all inputs.
    pub rows: usize,
    pub longest: usize,
}

impl BatchShape {
    pub fn is_ragged(&self) -> bool {
        self.rows != self.inputs * self.longest
    }
}

/// Every buffer of a forward pass.
pub struct Workspace<B: Backend> {
    pub pixels: B::Pixels,
    /// For each token, its row in the table of tokens or of embedded patches.
    pub ids: B::Indices,
    /// For each token, its position in its input.
    pub places: B::Indices,
    /// Each input's first token, and the end of the last.
    pub starts: B::Indices,
    /// For each image that has its own grid, the patches across it.
    pub across: B::Indices,
    /// For each input, the token that stands for it.
    pub pooled_rows: B::Indices,
    /// A row for each input, which may end in padding.
    pub embeddings: B::Floats,
    pub(super) maps: Option<FeatureMaps<B>>,
    pub(super) stream: Stream<B>,
    pub(super) pooled: Stream<B>,
    pub(super) scratch: Scratch<B>,
}

impl TowerWeights {
    /// The bytes of one image.
    pub fn pixel_bytes(&self) -> usize {
        match &self.input {
            InputWeights::Patches { geometry, .. } => 3 * geometry.height * geometry.width,
            InputWeights::FreePatches { projection, .. } => self.tokens * projection.inputs,
            InputWeights::ResNet(resnet) => 3 * resnet.side * resnet.side,
            InputWeights::Tokens { .. } => 0,
        }
    }

    /// The length of a row of [`Workspace::embeddings`].
    pub fn padded_dimension(&self) -> usize {
        match self.head {
            HeadWeights::Probe(ProbeWeights { projection: None, .. }) => self.dimension,
            _ => self.dimension.next_multiple_of(ALIGNMENT),
        }
    }

    /// The elements that one input takes in its largest buffer.
    pub fn largest_buffer(&self) -> usize {
        self.wide_elements().max(self.map_elements()).max(self.pixel_bytes())
    }

    /// The elements that one input takes in all of a workspace's matrices.
    pub fn workspace_elements(&self) -> usize {
        self.wide_elements() + (2 * self.tokens + 1) * self.config.width + 3 * self.map_elements()
    }

    /// The elements that one input takes in [`Scratch::wide`].
    fn wide_elements(&self) -> usize {
        let mut widest = (3 * self.config.width).max(self.config.mlp.next_multiple_of(MLP_ALIGNMENT));
        if let InputWeights::Patches { projection, .. } | InputWeights::FreePatches { projection, .. } =
            &self.input
        {
            widest = widest.max(projection.inputs);
        }
        let in_head = if let HeadWeights::Probe(probe) = &self.head { probe.mlp.up.outputs() } else { 0 };
        let in_head = in_head.max(self.dimension).next_multiple_of(ALIGNMENT);
        in_head.max(self.tokens * widest.next_multiple_of(ALIGNMENT))
    }

    fn map_elements(&self) -> usize {
        if let InputWeights::ResNet(resnet) = &self.input { resnet.map_elements() } else { 0 }
    }
}

impl<B: Backend> Workspace<B> {
    /// Room for batches of up to so many `inputs`.
    pub fn reserve(
        backend: &B,
        transfers: &mut B::Transfers,
        weights: &TowerWeights,
        precision: Precision,
        inputs: usize,
    ) -> Result<Self> {
        let (rows, width) = (inputs * weights.tokens, weights.config.width);
        let mut workspace = Self {
            scratch: Scratch {
                wide: backend.reserve_matrix(inputs * weights.wide_elements())?,
                narrow: backend.reserve_matrix(rows * width)?,
                bytes: (precision == Precision::Int8)
                    .then(|| backend.reserve_int8_rows(rows, width))
                    .transpose()?,
            },
            stream: backend.reserve_stream(rows, width)?,
            pooled: backend.reserve_stream(inputs, width)?,
            pixels: backend.reserve_pixels(inputs * weights.pixel_bytes())?,
            ids: backend.reserve_indices(rows)?,
            places: backend.reserve_indices(rows)?,
            starts: backend.reserve_indices(inputs + 1)?,
            across: backend.reserve_indices(inputs)?,
            pooled_rows: backend.reserve_indices(inputs)?,
            maps: None,
            embeddings: backend.reserve_floats(inputs * weights.padded_dimension())?,
        };
        let (images, tokens) = (inputs as u32, weights.tokens as u32);
        match &weights.input {
            InputWeights::Patches { class_token, .. } => {
                workspace.index_images(backend, transfers, images, tokens, class_token.is_some())?;
            }
            InputWeights::ResNet(resnet) => {
                workspace.maps = Some(FeatureMaps::reserve(backend, transfers, resnet, inputs)?);
                workspace.index_images(backend, transfers, images, tokens, false)?;
            }
            InputWeights::FreePatches { .. } | InputWeights::Tokens { .. } => {}
        }
        Ok(workspace)
    }

    /// Every image's tokens lie alike, so the lists for the largest batch serve all smaller ones.
    fn index_images(
        &mut self,
        backend: &B,
        transfers: &mut B::Transfers,
        images: u32,
        tokens: u32,
        class_token: bool,
    ) -> Result<()> {
        let extra = u32::from(class_token);
        let patch_row = |row: u32| match (row % tokens).checked_sub(extra) {
            Some(patch) => row / tokens * (tokens - extra) + patch,
            None => NO_ROW,
        };
        let ids: Vec<u32> = (0..images * tokens).map(patch_row).collect();
        let places: Vec<u32> = (0..images).flat_map(|_| 0..tokens).collect();
        let first_rows: Vec<u32> = (0..images).map(|image| image * tokens).collect();
        backend.write_indices(transfers, &ids, &mut self.ids)?;
        backend.write_indices(transfers, &places, &mut self.places)?;
        backend.write_indices(transfers, &first_rows, &mut self.pooled_rows)
    }

    pub fn write_images(
        &mut self,
        backend: &B,
        transfers: &mut B::Transfers,
        weights: &TowerWeights,
        images: &[&Image],
    ) -> Result<(BatchShape, Loading<B>)> {
        let shape = match weights.input {
            InputWeights::FreePatches { patch, .. } => self.write_grids(backend, transfers, patch, images)?,
            _ => BatchShape {
                inputs: images.len(),
                rows: images.len() * weights.tokens,
                longest: weights.tokens,
            },
        };
        Ok((shape, backend.load_images(transfers, images, &mut self.pixels)?))
    }

    /// Packs the patches of images that each have their own grid back to back, with no padding.
    fn write_grids(
        &mut self,
        backend: &B,
        transfers: &mut B::Transfers,
        patch: usize,
        images: &[&Image],
    ) -> Result<BatchShape> {
        let mut shape = BatchShape { inputs: images.len(), rows: 0, longest: 0 };
        let (mut starts, mut across) = (vec![0], Vec::new());
        for (width, height) in images.iter().map(|image| image.plan().output()) {
            let patches = (width / patch) * (height / patch);
            (shape.rows, shape.longest) = (shape.rows + patches, shape.longest.max(patches));
            starts.push(shape.rows as u32);
            across.push((width / patch) as u32);
        }
        backend.write_indices(transfers, &starts, &mut self.starts)?;
        backend.write_indices(transfers, &across, &mut self.across)?;
        Ok(shape)
    }

    /// Packs texts back to back, with no padding.
    pub fn write_texts(
        &mut self,
        backend: &B,
        transfers: &mut B::Transfers,
        weights: &TowerWeights,
        texts: &[&[u32]],
    ) -> Result<BatchShape> {
        check_texts(texts, weights)?;
        let ids = texts.concat();
        let (mut places, mut starts) = (Vec::with_capacity(ids.len()), vec![0]);
        for text in texts {
            places.extend(0..text.len() as u32);
            starts.push(places.len() as u32);
        }
        let last_rows: Vec<u32> = starts[1..].iter().map(|end| end - 1).collect();
        backend.write_indices(transfers, &ids, &mut self.ids)?;
        backend.write_indices(transfers, &places, &mut self.places)?;
        backend.write_indices(transfers, &starts, &mut self.starts)?;
        backend.write_indices(transfers, &last_rows, &mut self.pooled_rows)?;
        let longest = texts.iter().map(|text| text.len()).max().unwrap_or(0);
        Ok(BatchShape { inputs: texts.len(), rows: ids.len(), longest })
    }
}

/// The kernels trust ids and lengths, which they read from the device.
fn check_texts(texts: &[&[u32]], weights: &TowerWeights) -> Result<()> {
    if let Some(length) =
        texts.iter().map(|text| text.len()).find(|length| !(1..=weights.tokens).contains(length))
    {
        return Err(Error::Invalid(format!("a text has {length} tokens, not 1 to {}", weights.tokens)));
    }
    let vocabulary = weights.vocabulary();
    match texts.iter().copied().flatten().find(|&&id| id as usize >= vocabulary) {
        Some(id) => {
            Err(Error::Invalid(format!("token {id} is outside the model's vocab_size, {vocabulary}")))
        }
        None => Ok(()),
    }
}
