//! The angles of rotary positions, for an image's grid of patches.

use crate::model::description::{InputWeights, Rotary, TowerWeights};

/// The longest wave, in units of the shortest.
const TEMPERATURE: f64 = 10_000.0;

/// What [`Finish::Rotate`](crate::backend::Finish::Rotate) takes, if the tower has such positions.
/// The first half of a head's pairs turn with a patch's column, and the rest with its row.
pub fn turns(tower: &TowerWeights) -> Option<Vec<f32>> {
    let (Some(Rotary { first, span }), InputWeights::Patches { geometry, class_token, .. }) =
        (tower.rotary, &tower.input)
    else {
        return None;
    };
    let (across, down) = (geometry.width / geometry.patch, geometry.height / geometry.patch);
    let place =
        |index: usize, count: usize| (f64::from(first) + index as f64) / count as f64 * f64::from(span);
    let patches =
        (0..across * down).map(|patch| [place(patch % across, across), place(patch / across, down)]);
    // The class token is not turned.
    let places = class_token.iter().map(|_| [0.0; 2]).chain(patches).flatten();

    let waves = tower.config.width / tower.config.heads / 4;
    let angles =
        |place: f64| (0..waves).map(move |wave| place / TEMPERATURE.powf(wave as f64 / waves as f64));
    Some(places.flat_map(angles).flat_map(|angle| [angle.cos() as f32, angle.sin() as f32]).collect())
}
