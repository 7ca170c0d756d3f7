//! The rules by which libraries choose an image's new size, each rounded as its library rounds.

/// The size that an image is scaled to, before any crop. Lengths are in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Size {
    /// The short side gets this length, and the long side keeps the aspect ratio, rounded down.
    ShortSide(u32),
    /// This size, whatever the aspect ratio.
    Exact { width: u32, height: u32 },
    /// The least that covers this size, to which it is then cropped: open_clip's `shortest`.
    Cover { width: u32, height: u32 },
    /// The most that fits in this size, to which it is then padded with a grey: open_clip's `longest`.
    Contain { width: u32, height: u32, fill: u8 },
    /// As many whole patches of this side as keep the aspect ratio, up to `most`: NaFlex's rule.
    Patches { side: u32, most: u32 },
    /// The size that it has.
    Same,
}

impl Size {
    /// The width and height that an image is scaled to.
    pub(super) fn scaled(self, image: (u32, u32)) -> (i64, i64) {
        let (w, h) = (i64::from(image.0), i64::from(image.1));
        match self {
            Self::ShortSide(side) => (i64::from(side) * w / w.min(h), i64::from(side) * h / w.min(h)),
            Self::Cover { width, height } if width == height => Self::ShortSide(width).scaled(image),
            Self::Cover { width, height } => fit(image, (width, height), f64::min),
            Self::Contain { width, height, .. } => fit(image, (width, height), f64::max),
            Self::Exact { .. } | Self::Patches { .. } | Self::Same => {
                let (width, height) = self.kept(image);
                (width.into(), height.into())
            }
        }
    }

    /// The width and height of the result, if nothing else crops it.
    pub(super) fn kept(self, image: (u32, u32)) -> (u32, u32) {
        match self {
            Self::ShortSide(side) => (side, side),
            Self::Exact { width, height }
            | Self::Cover { width, height }
            | Self::Contain { width, height, .. } => (width, height),
            Self::Patches { side, most } => {
                let (across, down) = grid(image, side, most);
                (across * side, down * side)
            }
            Self::Same => image,
        }
    }

    /// Where the centre starts, along an axis that is `excess` longer than it. That is negative if it pads.
    pub(super) fn offset(self, excess: i64) -> i64 {
        match self {
            Self::Cover { .. } | Self::Contain { .. } if excess < 0 => excess / 2,
            Self::Cover { .. } | Self::Contain { .. } => (excess as f64 / 2.0).round_ties_even() as i64,
            _ => excess.div_euclid(2),
        }
    }
}

/// Scales both sides by one of the two factors that would each bring one of them to the target's.
fn fit(image: (u32, u32), target: (u32, u32), choose: fn(f64, f64) -> f64) -> (i64, i64) {
    let (width, height) = (f64::from(image.0), f64::from(image.1));
    let reduction = choose(width / f64::from(target.0), height / f64::from(target.1));
    let scaled = |length: f64| ((length / reduction).round_ties_even() as i64).max(1);
    (scaled(width), scaled(height))
}

/// The patches across and down. transformers finds the scale by bisection, whose limits show in the result.
fn grid((width, height): (u32, u32), side: u32, most: u32) -> (u32, u32) {
    const PRECISION: f64 = 1e-5;
    let patches = |length: u32, scale: f64| (f64::from(length) * scale / f64::from(side)).ceil();
    let (mut fits, mut too_large) = (PRECISION / 10.0, 100.0);
    while too_large - fits >= PRECISION {
        let scale = (fits + too_large) / 2.0;
        match patches(width, scale) * patches(height, scale) <= f64::from(most) {
            true => fits = scale,
            false => too_large = scale,
        }
    }
    // A side of millions of pixels may be too long even at the least scale.
    let across = (patches(width, fits) as u32).min(most);
    (across, (patches(height, fits) as u32).min(most / across))
}
