//! How a function becomes a kernel.

/// The PTX module that a kernel is compiled into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    /// `compute_75`.
    Basic,
    /// `compute_80`.
    Ampere,
    /// `compute_90a`. Its kernels may start before the previous kernel has ended, so each calls
    /// [`crate::arch::hopper::wait_for_previous_kernel`] before it touches global memory.
    Hopper,
}

#[cfg(not(target_os = "cuda"))]
impl Module {
    #[doc(hidden)]
    pub fn of_feature(feature: &str) -> Self {
        match feature {
            "basic" => Self::Basic,
            "ampere" => Self::Ampere,
            "hopper" => Self::Hopper,
            _ => panic!("there is no PTX module `{feature}`"),
        }
    }
}

/// What the host needs to launch a kernel whose parameter is a `P`.
pub struct Kernel<P> {
    /// The entry's name in the PTX is this, followed by `suffix`.
    pub name: &'static str,
    /// `_f32` or `_f16` for a generic kernel, otherwise empty.
    pub suffix: &'static str,
    /// The PTX module that holds the entry.
    pub module: Module,
    /// The most threads that a block may have.
    pub threads: u32,
    /// The blocks in a cluster.
    pub cluster: u32,
    /// One thread's work, for the simulator.
    pub run: fn(&P),
}

/// Declares a kernel. Grids and blocks have one dimension.
///
/// ```text
/// kernel! {
///     /// Doubles each element.
///     #[launch("basic", threads = 256)]
///     pub fn double<T: Float>(p: &Double<T>) { ... }
/// }
/// ```
///
/// For the GPU this is a `cuda_std::kernel` entry, or two if it is generic, that takes its parameter
/// in constant memory. For the host it is a function of the same name that returns a [`Kernel`].
///
/// `threads` and the optional `minctasm = N` are CUDA's `__launch_bounds__`, and `cluster_dim_x = N`
/// is its `__cluster_dims__`.
#[macro_export]
macro_rules! kernel {
    ($(
        $(#[doc = $doc:expr])*
        #[launch($module:tt, threads = $threads:tt $($bounds:tt)*)]
        pub fn $name:ident $(<$T:ident: Float>)? ($p:ident: &$P:ty) $body:block
    )*) => {$(
        #[cfg(all(target_os = "cuda", feature = $module))]
        $crate::kernel_entries!([$($T)?] $name [maxntidx = $threads $($bounds)*] ($p: &$P) $body);

        $(#[doc = $doc])*
        #[cfg(not(target_os = "cuda"))]
        pub fn $name$(<$T: $crate::element::Float>)?() -> $crate::kernel::Kernel<$P> {
            $crate::kernel::Kernel {
                name: stringify!($name),
                suffix: [$($T::SUFFIX,)? ""][0],
                module: $crate::kernel::Module::of_feature($module),
                threads: $threads,
                cluster: $crate::cluster_blocks!($($bounds)*),
                run: |$p: &$P| $body,
            }
        }
    )*};
}

/// The `cluster_dim_x` among a kernel's bounds, or 1.
#[doc(hidden)]
#[macro_export]
macro_rules! cluster_blocks {
    () => { 1 };
    (cluster_dim_x = $blocks:tt $($rest:tt)*) => { $blocks };
    ($other:tt $($rest:tt)*) => { $crate::cluster_blocks!($($rest)*) };
}

/// The GPU's half of [`kernel!`].
#[doc(hidden)]
#[macro_export]
macro_rules! kernel_entries {
    ([] $($kernel:tt)*) => {
        $crate::kernel_entries!("" {} $($kernel)*);
    };
    ([$T:ident] $($kernel:tt)*) => {
        $crate::kernel_entries!("_f32" { type $T = f32; } $($kernel)*);
        $crate::kernel_entries!("_f16" { type $T = $crate::element::Half; } $($kernel)*);
    };
    ($suffix:literal { $($alias:item)? } $name:ident [$($bounds:tt)*] ($p:ident: &$P:ty) $body:block) => {
        const _: () = {
            $($alias)?
            #[cuda_std::kernel]
            #[export_name = concat!(stringify!($name), $suffix)]
            #[nvvm_internal(annotate($($bounds)*))]
            // Named twice, because LLVM turns a list of one into a bare number, and libnvvm crashes on that.
            #[nvvm_internal(grid_constant(1, 1))]
            #[allow(unused_unsafe)]
            pub unsafe fn entry($p: &$P) {
                $body
            }
        };
    };
}
