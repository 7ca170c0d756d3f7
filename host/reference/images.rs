//! Operations on channels-last images. For NCHW, [`transpose`](super::transpose) on the way in and out.

/// Batch norm, with a value for each channel in each statistic.
pub fn batch_norm(x: &[f64], [mean, variance, gamma, beta]: [&[f64]; 4], epsilon: f64) -> Vec<f64> {
    let channels = (0..mean.len()).cycle();
    x.iter()
        .zip(channels)
        .map(|(x, c)| (x - mean[c]) / (variance[c] + epsilon).sqrt() * gamma[c] + beta[c])
        .collect()
}

/// The maximum of each window, or a NaN if it holds one. Pairs are `[down, across]`.
pub fn max_pool(x: &[f64], shape: [usize; 4], [window, stride, padding]: [[usize; 2]; 3]) -> Vec<f64> {
    let max = |a: f64, b: f64| if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) };
    pool(x, shape, [window, stride, padding], |values| values.iter().copied().fold(f64::NEG_INFINITY, max))
}

/// The average of each window, with padding as zeros.
pub fn average_pool(x: &[f64], shape: [usize; 4], [window, stride, padding]: [[usize; 2]; 3]) -> Vec<f64> {
    pool(x, shape, [window, stride, padding], |values| {
        values.iter().sum::<f64>() / (window[0] * window[1]) as f64
    })
}

/// `reduce` of the values in each window, without its padding.
fn pool(
    x: &[f64],
    [images, height, width, channels]: [usize; 4],
    [window, stride, padding]: [[usize; 2]; 3],
    reduce: impl Fn(&[f64]) -> f64,
) -> Vec<f64> {
    let spans = |axis: usize, size: usize| {
        let starts = (0..=size + 2 * padding[axis] - window[axis]).step_by(stride[axis]);
        starts.map(move |start| {
            start.saturating_sub(padding[axis])..size.min(start + window[axis] - padding[axis])
        })
    };
    let (mut out, mut values) = (Vec::new(), Vec::new());
    for image in 0..images {
        for rows in spans(0, height) {
            for columns in spans(1, width) {
                for channel in 0..channels {
                    values.clear();
                    for row in rows.clone() {
                        let at =
                            |column: usize| x[((image * height + row) * width + column) * channels + channel];
                        values.extend(columns.clone().map(at));
                    }
                    out.push(reduce(&values));
                }
            }
        }
    }
    out
}
