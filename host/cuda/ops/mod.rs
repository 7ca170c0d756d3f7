//! The launchers, as methods of [`Gpu`](super::Gpu). Each checks its shapes, picks a kernel and a grid,
//! and holds the one `unsafe` that promises the kernel stays in bounds.
