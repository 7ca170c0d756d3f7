//! From cosines to the probabilities of labels.

/// How an image's cosines with some labels become the labels' probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scoring {
    /// The labels compete: a softmax of `scale * cosine`.
    Softmax { scale: f32 },
    /// Each label is judged alone: the sigmoid of `scale * cosine + bias`.
    Sigmoid { scale: f32, bias: f32 },
}

impl Scoring {
    pub fn probabilities(&self, cosines: &[f32]) -> Vec<f32> {
        match *self {
            Self::Softmax { scale } => {
                let mut values: Vec<f32> = cosines.iter().map(|cosine| scale * cosine).collect();
                crate::vector::softmax(&mut values);
                values
            }
            Self::Sigmoid { scale, bias } => {
                cosines.iter().map(|cosine| 1.0 / (1.0 + (-(scale * cosine + bias)).exp())).collect()
            }
        }
    }
}
