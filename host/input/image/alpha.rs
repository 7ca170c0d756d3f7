//! Transparency goes onto white, rounded as Pillow's `alpha_composite` rounds it.

pub(super) const WHITE: [u8; 3] = [255; 3];

/// A `premultiplied` colour was stored times its alpha.
pub(super) fn onto_white(colour: [u8; 3], alpha: u8, premultiplied: bool) -> [u8; 3] {
    let alpha = u16::from(alpha);
    colour.map(u16::from).map(|sample| {
        let sample = if premultiplied { (sample * 255 / alpha.max(1)).min(255) } else { sample };
        255 - (((255 - sample) * alpha + 127) / 255) as u8
    })
}
