//! Operations on rows.

/// `each` of every row, joined.
fn map_rows<I: IntoIterator<Item = f64>>(x: &[f64], width: usize, each: impl Fn(&[f64]) -> I) -> Vec<f64> {
    x.chunks(width.max(1)).flat_map(each).collect()
}

fn mean(row: &[f64]) -> f64 {
    row.iter().sum::<f64>() / row.len() as f64
}

fn variance(row: &[f64]) -> f64 {
    let mean = mean(row);
    row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64
}

/// Each row's mean.
pub fn means(x: &[f64], width: usize) -> Vec<f64> {
    map_rows(x, width, |row| [mean(row)])
}

/// Each row's variance, with no correction for bias.
pub fn variances(x: &[f64], width: usize) -> Vec<f64> {
    map_rows(x, width, |row| [variance(row)])
}

/// Layernorm of rows as wide as `gamma`.
pub fn layer_norm(x: &[f64], gamma: &[f64], beta: &[f64], epsilon: f64) -> Vec<f64> {
    map_rows(x, gamma.len(), |row| {
        let (mean, deviation) = (mean(row), (variance(row) + epsilon).sqrt());
        (0..row.len()).map(|i| (row[i] - mean) / deviation * gamma[i] + beta[i]).collect::<Vec<_>>()
    })
}

/// `values / divisor`, or zeros if that is zero.
fn divide(values: &[f64], divisor: f64) -> Vec<f64> {
    values.iter().map(|value| if divisor == 0.0 { 0.0 } else { value / divisor }).collect()
}

/// Softmax of each row. One that is all -inf gives zeros.
pub fn softmax(x: &[f64], width: usize) -> Vec<f64> {
    map_rows(x, width, |row| {
        let max = row.iter().copied().fold(f64::MIN, f64::max);
        let weights: Vec<f64> = row.iter().map(|x| (x - max).exp()).collect();
        divide(&weights, weights.iter().sum())
    })
}

/// Each row at unit length. Zeros stay so.
pub fn l2_normalize(x: &[f64], width: usize) -> Vec<f64> {
    map_rows(x, width, |row| divide(row, row.iter().map(|x| x * x).sum::<f64>().sqrt()))
}

/// `out[i, j] = a[i] · b[j]`
pub fn dot(a: &[f64], b: &[f64], width: usize) -> Vec<f64> {
    super::matmul(a, b, [a.len() / width.max(1), b.len() / width.max(1), width])
}

/// `out[i] = table[ids[i]]`, or zeros for an id past the table.
pub fn gather_rows(table: &[f64], ids: &[u32], width: usize) -> Vec<f64> {
    let entry = |id: u32, column: usize| table.get(id as usize * width + column).copied().unwrap_or(0.0);
    ids.iter().flat_map(|&id| (0..width).map(move |column| entry(id, column))).collect()
}

/// The mean of every `tokens` rows.
pub fn mean_pool(x: &[f64], tokens: usize, width: usize) -> Vec<f64> {
    map_rows(x, tokens * width, |sequence| {
        let sum = |column: usize| sequence[column..].iter().step_by(width).sum::<f64>();
        (0..width).map(|column| sum(column) / tokens as f64).collect::<Vec<_>>()
    })
}

/// Each head's values in every `tokens` rows, weighted by the softmax of its scores. A row of `pitch`
/// elements starts with `width` values and `heads` scores.
pub fn attention_pool(x: &[f64], [tokens, pitch]: [usize; 2], heads: usize, width: usize) -> Vec<f64> {
    map_rows(x, tokens * pitch, |sequence| {
        let column = |column: usize| sequence[column..].iter().step_by(pitch).copied().collect::<Vec<_>>();
        let weights: Vec<_> = (0..heads).map(|head| softmax(&column(width + head), tokens)).collect();
        (0..width).flat_map(|i| dot(&weights[i / (width / heads)], &column(i), tokens)).collect::<Vec<_>>()
    })
}

/// The `[tokens, width]` table of sines and cosines from "Attention Is All You Need".
pub fn sinusoidal_positions(tokens: usize, width: usize) -> Vec<f64> {
    let wave = |position: usize, d: usize| {
        let angle = position as f64 / 10000f64.powf((d / 2 * 2) as f64 / width as f64);
        if d.is_multiple_of(2) { angle.sin() } else { angle.cos() }
    };
    (0..tokens * width).map(|i| wave(i / width, i % width)).collect()
}

/// Each matrix of `rows` by `columns`, transposed.
pub fn transpose(x: &[f64], rows: usize, columns: usize) -> Vec<f64> {
    map_rows(x, rows * columns, |matrix| {
        (0..matrix.len()).map(|i| matrix[i % rows * columns + i / rows]).collect::<Vec<_>>()
    })
}
