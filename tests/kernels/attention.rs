//! Fused attention on every kernel set.

use crate::fused::{bits, kernel_sets, repeated, run_twice};
use crate::rig::{Case, Input, Rig, assert_close, assert_refused, assert_within, tolerance};
use ferroclip::Result;
use ferroclip::cuda::{Attention, Float, Gpu, KernelSet, f16};
use ferroclip::unstable::reference;

pub fn cases() -> Vec<Case> {
    cases![
        lengths<T>,
        head_sizes<T>,
        ragged<T>,
        many_heads,
        streamed_shares,
        large_scores<T>,
        sequences_are_independent<T>,
        starts_past_the_end,
        decreasing_starts,
        empty_tensors,
        wrong_shapes,
    ]
}

#[derive(Clone, Copy, Debug)]
struct Heads {
    count: usize,
    size: usize,
    causal: bool,
}

impl Heads {
    fn width(self) -> usize {
        self.count * self.size
    }

    /// Scores with a deviation of 3, so that a few keys stand out and the running maximum keeps changing.
    fn input<T: Float>(self, rig: &mut Rig, rows: usize) -> Result<Input<T>> {
        rig.uniform(&[rows, 3 * self.width()], -3.0..=3.0)
    }

    fn expected(self, qkv: &[f64], lengths: &[usize]) -> Vec<f64> {
        let mut rest = qkv;
        let sequence = |&tokens: &usize| {
            let qkv = rest.split_off(..tokens * 3 * self.width()).unwrap();
            reference::attention(qkv, self.count, self.size, self.causal)
        };
        lengths.iter().flat_map(sequence).collect()
    }

    fn of(self, tokens: usize) -> Attention<'static> {
        Attention::new(self.count, tokens).causal(self.causal)
    }

    /// Each kernel set's own choice, and the streamed rung where it applies.
    fn rungs<'a, T: Float>(self, rig: &Rig, attention: Attention<'a>) -> Vec<(Gpu, Attention<'a>)> {
        let mut rungs: Vec<_> = kernel_sets::<T>(rig).into_iter().map(|gpu| (gpu, attention)).collect();
        if size_of::<T>() == 2 && self.size.is_multiple_of(8) && self.size <= 80 {
            rungs.extend(rig.gpu.with_kernels(KernelSet::Hopper).map(|gpu| (gpu, attention.streamed())));
        }
        rungs
    }

    fn check<T: Float>(
        self,
        rig: &Rig,
        qkv: &ferroclip::cuda::Tensor<T>,
        attention: Attention,
        expected: &[f64],
        tolerance: f64,
    ) -> Result<()> {
        for (gpu, attention) in self.rungs::<T>(rig, attention) {
            let context = (&gpu, self, attention);
            let out = run_twice(rig, &[qkv.shape()[0], self.width()], context, |out| {
                gpu.attention(qkv, attention, out)
            })?;
            assert_within(tolerance, &out, expected, context);
        }
        Ok(())
    }

    fn check_equal<T: Float>(self, rig: &mut Rig, sequences: usize, tokens: usize) -> Result<()> {
        let qkv = self.input::<T>(rig, sequences * tokens)?;
        let expected = self.expected(&qkv.values, &vec![tokens; sequences]);
        self.check(rig, &qkv, self.of(tokens), &expected, two_roundings::<T>())
    }

    /// Two sequences alternate, which spares the reference most of the work.
    fn check_repeated(self, rig: &mut Rig, sequences: usize, tokens: usize) -> Result<()> {
        let period = self.input::<f16>(rig, 2 * tokens)?;
        let qkv = repeated(rig, &period, &[sequences * tokens, 3 * self.width()])?;
        let expected = self.expected(&period.values, &[tokens; 2]).into_iter().cycle().take(qkv.len() / 3);
        self.check(rig, &qkv, self.of(tokens), &expected.collect::<Vec<_>>(), two_roundings::<f16>())
    }
}

/// The weights are rounded to `T` for the tensor cores, and then the result is.
fn two_roundings<T: Float>() -> f64 {
    2.0 * tolerance::<T>()
}

fn lengths<T: Float>(rig: &mut Rig) -> Result<()> {
    let longest: &[usize] = if rig.large { &[97, 577, 729, 1100] } else { &[] };
    for &tokens in [1, 16, 33, 50, 64, 65, 77, 196, 257].iter().chain(longest) {
        for causal in [false, true] {
            let both = if rig.large || tokens < 64 { 2 } else { 1 };
            Heads { count: both, size: 64, causal }.check_equal::<T>(rig, both, tokens)?;
        }
    }
    Ok(())
}

fn head_sizes<T: Float>(rig: &mut Rig) -> Result<()> {
    for size in [1, 8, 32, 37, 40, 72, 80, 96, 127, 128] {
        let mut lengths = vec![rig.size(33..=80)];
        lengths.extend(if rig.large { &[1, 50, 257, 729][..] } else { &[] });
        for tokens in lengths {
            Heads { count: 2, size, causal: rig.random.bool() }.check_equal::<T>(rig, 1, tokens)?;
        }
    }
    Ok(())
}

/// The longest may be longer than any sequence, and a sequence may be empty.
fn ragged<T: Float>(rig: &mut Rig) -> Result<()> {
    for (size, causal, longest) in [(64, true, 77), (64, false, 140), (72, true, 90), (20, false, 77)] {
        let mut lengths = vec![1, 0, longest.min(135) - 5, 17];
        lengths.extend((0..if rig.large { 200 } else { 2 }).map(|_| rig.size(1..=40)));
        let starts: Vec<u32> =
            (0..=lengths.len()).map(|i| lengths[..i].iter().sum::<usize>() as u32).collect();
        let (heads, starts) = (Heads { count: 2, size, causal }, rig.gpu.tensor(&[starts.len()], &starts)?);
        let qkv = heads.input::<T>(rig, lengths.iter().sum())?;
        let expected = heads.expected(&qkv.values, &lengths);
        heads.check(rig, &qkv, heads.of(longest).ragged(&starts), &expected, two_roundings::<T>())?;
    }
    Ok(())
}

/// With enough heads to fill the GPU, a Hopper block keeps a whole head, and its warpgroups take turns.
fn many_heads(rig: &mut Rig) -> Result<()> {
    let sizes: &[_] = if rig.large {
        &[50, 196, 257, 577, 729].map(|tokens| [90, 3, tokens])
    } else {
        &[[5, 3, 9], [2, 1, 140]]
    };
    for &[sequences, count, tokens] in sizes {
        for causal in [false, true] {
            Heads { count, size: 64, causal }.check_repeated(rig, sequences, tokens)?;
        }
    }
    Ok(())
}

/// A block of the streamed rung takes several shares, long and short in turn, and laps its ring within each.
fn streamed_shares(rig: &mut Rig) -> Result<()> {
    let sizes: &[_] =
        if rig.large { &[[90, 257, 80], [90, 729, 72], [90, 1024, 64]] } else { &[[2, 290, 72]] };
    sizes.iter().try_for_each(|&[sequences, tokens, size]| {
        let count = if rig.large { 3 } else { 1 };
        Heads { count, size, causal: false }.check_repeated(rig, sequences, tokens)
    })
}

fn large_scores<T: Float>(rig: &mut Rig) -> Result<()> {
    let (heads, tokens) = (Heads { count: 1, size: 64, causal: true }, 100);
    let shape = [tokens, 3 * heads.width()];

    // These reach 130, whose exponential overflows, and which an f32 sum gets only to within 1e-4.
    let qkv = rig.uniform::<T>(&shape, -10.0..=10.0)?;
    heads.check(
        rig,
        &qkv,
        heads.of(tokens),
        &heads.expected(&qkv.values, &[tokens]),
        two_roundings::<T>() + 1e-4,
    )?;

    // These are exact, far past the range of f16, and all negative.
    let mut random = rig.random.fork();
    let qkv = rig.filled::<T>(&shape, |i| [256.0, -256.0, 1.0][i / 64 % 3] * f32::from(random.u8(1..=2)))?;
    heads.check(rig, &qkv, heads.of(tokens), &heads.expected(&qkv.values, &[tokens]), two_roundings::<T>())
}

/// A sequence has the same bits on every run and wherever it is, even between two of NaNs.
fn sequences_are_independent<T: Float>(rig: &mut Rig) -> Result<()> {
    let (heads, tokens) = (Heads { count: 1, size: 64, causal: false }, 21);
    let qkv = heads.input::<T>(rig, tokens)?;
    let len = qkv.len();
    let among = rig.filled::<T>(&[3 * tokens, 3 * 64], |i| {
        if i / len == 1 { qkv.values[i % len] as f32 } else { f32::NAN }
    })?;
    for (gpu, attention) in heads.rungs::<T>(rig, heads.of(tokens)) {
        let (mut alone, mut all) = (rig.output(&[tokens, 64])?, rig.output(&[3 * tokens, 64])?);
        gpu.attention(&qkv, attention, &mut alone)?;
        gpu.attention(&among, attention, &mut all)?;
        assert_within(two_roundings::<T>(), &alone, &heads.expected(&qkv.values, &[tokens]), &gpu);
        assert_eq!(bits(&all)?.chunks(len / 3 * size_of::<T>()).nth(1), Some(&*bits(&alone)?), "{gpu:?}");
    }
    Ok(())
}

/// The kernels cut a sequence off at the tensors' end.
fn starts_past_the_end(rig: &mut Rig) -> Result<()> {
    let (heads, starts) =
        (Heads { count: 1, size: 64, causal: false }, rig.gpu.tensor(&[4], &[0, 4, 1000, u32::MAX])?);
    let qkv = heads.input::<f16>(rig, 10)?;
    heads.check(
        rig,
        &qkv,
        heads.of(10).ragged(&starts),
        &heads.expected(&qkv.values, &[4, 6]),
        two_roundings::<f16>(),
    )
}

/// Overlapping sequences would race, however their starts came to be in the tensor.
fn decreasing_starts(rig: &mut Rig) -> Result<()> {
    let gpu = &rig.gpu;
    let (qkv, mut out) = (gpu.zeros::<f16>(&[4, 3 * 8])?, rig.output(&[4, 8])?);
    let mut attend = |starts: &_| gpu.attention(&qkv, Attention::new(1, 4).ragged(starts), &mut out);
    let (bad, good) = (gpu.tensor(&[4], &[0, 4, 0, 4])?, || gpu.tensor(&[4], &[0, 1, 2, 4]));
    assert_refused(attend(&bad), "starts decrease");

    let (mut copied, mut summed, mut regrown) = (good()?, good()?, good()?);
    copied.copy_from(&bad)?;
    gpu.prefix_sum(&gpu.tensor(&[4], &[4, 4u32.wrapping_neg(), 4, 0])?, &mut summed)?;
    regrown.reshape(&[2])?;
    regrown.write(&[0, 4])?;
    regrown.reshape(&[4])?;
    for starts in [&copied, &summed, &regrown] {
        assert_refused(attend(starts), "starts decrease");
    }

    gpu.prefix_sum(&gpu.tensor(&[4], &[1, 0, 3, 0])?, &mut summed)?;
    attend(&summed)?;
    assert_close(&out, &[0.0; 32], "starts that a kernel wrote");
    Ok(())
}

fn empty_tensors(rig: &mut Rig) -> Result<()> {
    for [rows, size, tokens] in [[0, 64, 5], [0, 64, 0], [5, 0, 5]] {
        let heads = Heads { count: 2, size, causal: false };
        let qkv = heads.input::<f16>(rig, rows)?;
        heads.check(rig, &qkv, heads.of(tokens), &[], 0.0)?;
    }
    Ok(())
}

fn wrong_shapes(rig: &mut Rig) -> Result<()> {
    let (gpu, qkv, out) = (&rig.gpu, rig.gpu.zeros::<f16>(&[6, 3 * 130])?, &mut rig.output(&[6, 130])?);
    assert_refused(gpu.attention(&gpu.zeros(&[6, 130])?, Attention::new(2, 3), out), "qkv");
    assert_refused(gpu.attention(&qkv, Attention::new(2, 3), &mut gpu.zeros(&[780])?), "out");
    for heads in [0, 1, 3] {
        assert_refused(gpu.attention(&qkv, Attention::new(heads, 3), out), "heads");
    }
    for tokens in [0, 4, 7] {
        assert_refused(gpu.attention(&qkv, Attention::new(2, tokens), out), "tokens");
    }
    assert_refused(gpu.attention(&qkv, Attention::new(2, 3).streamed(), out), "streamed");
    assert_close(out, &[f64::NAN; 780], "nothing was launched");
    Ok(())
}
