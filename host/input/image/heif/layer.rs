//! A layer, of colour or of alpha, is one coded frame or a grid of them. Phones cut a photo into tiles of
//! 512x512.

use heic_rs::context::Context;
use heic_rs::hevc::{ChromaFormat, Frame};

use super::colour::{Coding, Picture};
use super::{av1, hevc};
use crate::input::image::{Fault, pixel_count};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Hevc,
    Av1,
}

pub(super) struct Layer {
    pub size: (u32, u32),
    pub codec: Codec,
    /// The items that hold the frames, row by row.
    tiles: Vec<u32>,
    columns: usize,
    tile_size: (u32, u32),
    chroma: ChromaFormat,
    /// What the container says of the colours, which overrules the frames.
    coding: Option<Coding>,
}

impl Layer {
    pub fn of(heif: &Context, item: u32) -> Result<Self, Fault> {
        let (size, tiles, columns) = match heif.grid(item)? {
            Some((grid, tiles)) => ((grid.output_width, grid.output_height), tiles, grid.columns as usize),
            None => (declared_size(heif, item)?, vec![item], 1),
        };
        let mut layer = Self::from_tiles(heif, size, tiles, columns)?;
        layer.coding = declared_coding(heif, item)?.or(layer.coding);
        Ok(layer)
    }

    /// The alpha that goes with this layer, which is `item`. It belongs to the whole, or to each tile.
    pub fn alpha(&self, heif: &Context, item: u32) -> Result<Option<Self>, Fault> {
        let alpha = match heif.alpha_item(item)? {
            Some(alpha) => Self::of(heif, alpha)?,
            None => match self
                .tiles
                .iter()
                .map(|&tile| heif.alpha_item(tile))
                .collect::<heic_rs::Result<Option<_>>>()?
            {
                Some(tiles) => Self::from_tiles(heif, self.size, tiles, self.columns)?,
                None => return Ok(None),
            },
        };
        if alpha.size != self.size {
            return Err(Fault::Unsupported("a HEIF file whose alpha has a size of its own".into()));
        }
        Ok(Some(alpha))
    }

    fn from_tiles(heif: &Context, size: (u32, u32), tiles: Vec<u32>, columns: usize) -> Result<Self, Fault> {
        let first = tiles[0];
        let (codec, chroma) =
            match &heif.meta.item(first).ok_or(heic_rs::Error::MissingItem(first))?.item_type {
                b"hvc1" | b"hev1" => (Codec::Hevc, hevc::chroma(heif, first)?),
                b"av01" => (Codec::Av1, av1::chroma(heif, first)?),
                kind => {
                    return Err(Fault::Unsupported(format!(
                        "a HEIF image of type `{}`",
                        kind.escape_ascii()
                    )));
                }
            };
        let tile_size = declared_size(heif, first)?;
        pixel_count(size)?;
        pixel_count(tile_size)?;
        let needed = [size.0.div_ceil(tile_size.0), size.1.div_ceil(tile_size.1)].map(|count| count as usize);
        if needed != [columns, tiles.len() / columns] {
            return Err(Fault::Broken("its tiles do not fit its size".into()));
        }
        // libavif ignores what a tile says of this, and libheif obeys.
        if codec == Codec::Hevc && tiles.len() > 1 && !heif.props(first)?.transforms.is_empty() {
            return Err(Fault::Unsupported("a HEIF file whose tiles are turned or cropped".into()));
        }
        Ok(Self { size, codec, tiles, columns, tile_size, chroma, coding: declared_coding(heif, first)? })
    }

    /// The whole picture, and a tile in the works: the codec's frame, its filters' copy and ours.
    pub fn peak_memory(&self) -> usize {
        let planes = |(width, height): (u32, u32)| {
            let (width, height) = (width.next_multiple_of(128), height.next_multiple_of(128));
            let (chroma_width, chroma_height) = self.chroma.chroma_size(width, height);
            let samples =
                width as usize * height as usize + 2 * chroma_width as usize * chroma_height as usize;
            samples * size_of::<u16>()
        };
        let whole = if self.tiles.len() > 1 { planes(self.size) } else { 0 };
        whole + 3 * planes(self.tile_size) + av1::TABLES * usize::from(self.codec == Codec::Av1)
    }

    pub fn decode(&self, heif: &Context) -> Result<Picture, Fault> {
        let mut picture = self.decode_tile(heif, self.tiles[0])?;
        if self.tiles.len() > 1 {
            let mut whole = blank(self.size, &picture.frame);
            self.paste(&picture.frame, 0, &mut whole)?;
            picture.frame = whole;
            for (index, &tile) in self.tiles.iter().enumerate().skip(1) {
                self.paste(&self.decode_tile(heif, tile)?.frame, index, &mut picture.frame)?;
            }
        }
        Ok(Picture { coding: self.coding.unwrap_or(picture.coding), ..picture })
    }

    fn decode_tile(&self, heif: &Context, tile: u32) -> Result<Picture, Fault> {
        let data = heif.item_data(tile)?;
        let picture = match self.codec {
            Codec::Hevc => hevc::decode(&hevc::config(heif, tile)?, &data, self.tile_size)?,
            Codec::Av1 => av1::decode(&data, self.tile_size)?,
        };
        if picture.frame.width < self.tile_size.0 || picture.frame.height < self.tile_size.1 {
            return Err(Fault::Broken("a frame is smaller than its header says".into()));
        }
        if picture.frame.chroma != self.chroma {
            return Err(Fault::Broken("a frame is not sampled as its header says".into()));
        }
        Ok(picture)
    }

    /// Copies the tile of that index to its place. The last row and column of tiles may hang over.
    fn paste(&self, tile: &Frame, index: usize, whole: &mut Frame) -> Result<(), Fault> {
        let (width, height) = (self.tile_size.0 as usize, self.tile_size.1 as usize);
        let (left, top) = (index % self.columns * width, index / self.columns * height);
        let halved = (whole.chroma.x_shift(), whole.chroma.y_shift());
        let aligned = left % (1 << halved.0) == 0 && top % (1 << halved.1) == 0;
        if tile.bit_depth != whole.bit_depth || !aligned {
            return Err(Fault::Broken("its tiles do not go together".into()));
        }
        let luma = (&tile.y, tile.y_stride, &mut whole.y, whole.y_stride, (0, 0));
        let chroma = [(&tile.cb, &mut whole.cb), (&tile.cr, &mut whole.cr)]
            .map(|(from, to)| (from, tile.c_stride, to, whole.c_stride, halved));
        for (from, from_stride, to, to_stride, (x, y)) in [luma].into_iter().chain(chroma) {
            let from_rows = from.chunks(from_stride.max(1) as usize).take(height.div_ceil(1 << y));
            for (from, to) in from_rows.zip(to.chunks_mut(to_stride.max(1) as usize).skip(top >> y)) {
                let to = &mut to[left >> x..];
                let length = to.len().min(width.div_ceil(1 << x));
                to[..length].copy_from_slice(&from[..length]);
            }
        }
        Ok(())
    }
}

/// A frame of that size, sampled like `tile`.
fn blank((width, height): (u32, u32), tile: &Frame) -> Frame {
    let chroma_size = tile.chroma.chroma_size(width, height);
    let [y, cb, cr] = [(width, height), chroma_size, chroma_size]
        .map(|(width, height)| vec![0; width as usize * height as usize]);
    Frame { width, height, y, cb, cr, y_stride: width, c_stride: chroma_size.0, ..*tile }
}

fn declared_size(heif: &Context, item: u32) -> Result<(u32, u32), Fault> {
    Ok(heif.coded_size(item, &heif.props(item)?)?)
}

fn declared_coding(heif: &Context, item: u32) -> Result<Option<Coding>, Fault> {
    let nclx = heif.props(item)?.nclx;
    Ok(nclx.map(|nclx| Coding { matrix: nclx.matrix_code, full_range: nclx.range == heic_rs::Range::Full }))
}
