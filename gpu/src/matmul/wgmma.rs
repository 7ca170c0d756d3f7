//! Matmul with wgmma.
