//! Operations on images and feature maps.

use std::ops::Range;

use super::Cpu;
use super::matmul::{Operand, multiply};
use super::matrix::{Matrix, PANEL};
use crate::Activation;
use crate::backend::{Grids, Linear, MapSize, Patches, Window};
use crate::resize::Filter;
use crate::vector::{activate, add, scale};

/// One row for each patch, with a byte `p` as `(p - 128) / 128`.
pub fn cut_patches(pixels: &[u8], Patches { images, height, width, patch }: Patches, out: &mut Matrix) {
    let (down, across) = (height / patch, width / patch);
    let inputs = (3 * patch * patch).next_multiple_of(8);
    out.fill_rows(images * down * across, inputs, |index, row| {
        let (row, padding) = row.split_at_mut(3 * patch * patch);
        padding.fill(0.0);
        let top = index / (down * across) * height + index / across % down * patch;
        for (y, line) in row.chunks_mut(3 * patch).enumerate() {
            let bytes = &pixels[3 * ((top + y) * width + index % across * patch)..];
            line.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = (f32::from(byte) - 128.0) / 128.0);
        }
    });
}

/// The first row of the image that `row` is in, that image's grid, and the row's (y, x) in it.
fn locate(grids: &Grids<Cpu>, row: usize) -> (usize, MapSize, (usize, usize)) {
    let image = grids.starts.partition_point(|&start| start as usize <= row) - 1;
    let [first, end, width] =
        [grids.starts[image], grids.starts[image + 1], grids.across[image]].map(|number| number as usize);
    (first, MapSize { height: (end - first) / width, width }, ((row - first) / width, (row - first) % width))
}

pub fn unroll(pixels: &[u8], grids: &Grids<Cpu>, window: &Window, out: &mut Matrix) {
    let &Window { side, stride, padding, scale, shift } = window;
    out.fill_rows(grids.cells, window.padded_len(), |index, row| {
        let (first, grid, (y, x)) = locate(grids, index);
        let (height, width) = (grid.height * stride, grid.width * stride);
        row.fill(0.0);
        for (tap, values) in row.chunks_mut(3).take(side * side).enumerate() {
            let y = (y * stride + tap / side).wrapping_sub(padding);
            let x = (x * stride + tap % side).wrapping_sub(padding);
            if y < height && x < width {
                let bytes = &pixels[3 * (first * stride * stride + y * width + x)..];
                (0..3).for_each(|c| values[c] = f32::from(bytes[c]) * scale[c] + shift[c]);
            }
        }
    });
}

pub fn add_resized_positions(table: &Matrix, grids: &Grids<Cpu>, x: &mut Matrix) {
    let side = table.rows().isqrt();
    let tent = |output: usize, outputs| Filter::Bilinear.windows(side, outputs, output..output + 1).remove(0);
    x.fill_rows(grids.cells, table.columns(), |index, row| {
        let (_, grid, (y, x)) = locate(grids, index);
        let (rows, columns) = (tent(y, grid.height), tent(x, grid.width));
        for (y, row_weight) in (rows.start..).zip(rows.weights) {
            for (x, column_weight) in (columns.start..).zip(&columns.weights) {
                let weight = (row_weight * column_weight) as f32;
                row.iter_mut().zip(table.row(y * side + x)).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    });
}

/// A task lays out the windows of a few pixels as rows, and multiplies them while they are in its cache.
pub fn convolve(x: &Matrix, size: MapSize, layer: &Linear<Cpu>, out: &mut Matrix) {
    const PIXELS_A_TASK: usize = 48;
    let (depth, outputs) = (9 * x.columns(), layer.bias.len());
    let row_bounds = Vec::from_iter((0..x.rows()).step_by(PIXELS_A_TASK).chain([x.rows()]));
    out.fill_tiles(&row_bounds, outputs, outputs, |tile, buffer| {
        let (pixels, _) = tile.extent();
        buffer.resize(pixels.len() * (depth + PANEL), 0.0);
        let (windows, products) = buffer.split_at_mut(pixels.len() * depth);
        lay_out_windows(x, size, pixels.clone(), windows);

        let windows = Operand::row_major(windows, pixels.len(), depth, depth);
        let mut rows = Vec::from_iter(tile.into_rows().map(|(_, row)| row));
        for left in (0..outputs).step_by(PANEL) {
            let columns = left..outputs.min(left + PANEL);
            let products = &mut products[..pixels.len() * columns.len()];
            multiply(windows, layer.weight.panel(columns.clone()), 1.0, products);
            for (row, products) in rows.iter_mut().zip(products.chunks(columns.len())) {
                row[columns.clone()].copy_from_slice(products);
            }
        }
        for row in rows {
            add(row, &layer.bias);
            activate(row, Activation::Relu);
        }
    });
}

fn lay_out_windows(x: &Matrix, size: MapSize, pixels: Range<usize>, windows: &mut [f32]) {
    let taps = pixels.flat_map(|pixel| (0..9).map(move |tap| (pixel, tap / 3, tap % 3)));
    for ((pixel, down, across), values) in taps.zip(windows.chunks_mut(x.columns())) {
        let (row, column) = (pixel / size.width % size.height + down, pixel % size.width + across);
        match (1..=size.height).contains(&row) && (1..=size.width).contains(&column) {
            true => values.copy_from_slice(x.row(pixel + down * size.width + across - size.width - 1)),
            false => values.fill(0.0),
        }
    }
}

pub fn average_pool(x: &Matrix, size: MapSize, window: MapSize, out: &mut Matrix) {
    let pooled = size.over(window);
    out.fill_rows(x.rows() / size.pixels() * pooled.pixels(), x.columns(), |index, row| {
        let (image, place) = (index / pooled.pixels(), index % pooled.pixels());
        let (top, left) = (place / pooled.width * window.height, place % pooled.width * window.width);
        row.fill(0.0);
        for tap in 0..window.pixels() {
            let (y, x_of_tap) = (top + tap / window.width, left + tap % window.width);
            add(row, x.row(image * size.pixels() + y * size.width + x_of_tap));
        }
        scale(row, (window.pixels() as f32).recip());
    });
}
