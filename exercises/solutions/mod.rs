//! One answer to each exercise. Any of these files can be copied over its namesake in `yours/`.

pub mod e01_grid_stride;
pub mod e02_overrun;
pub mod e03_coalescing;
pub mod e04_race;
pub mod e05_transpose;
pub mod e06_warp_sum;
pub mod e07_block_sum;
pub mod e08_prefix_sum;
pub mod e09_softmax;
pub mod e10_layer_norm;
pub mod e11_tiled_matmul;
pub mod e12_mma_matmul;
pub mod e13_conv_epilogue;
pub mod e14_attention;
