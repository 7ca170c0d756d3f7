//! cuBLAS, as the peer of our matmul. It is opened at run time, and only here.

use std::ffi::{OsString, c_int, c_void};

use ferroclip::cuda::{Float, Gpu, Tensor};
use ferroclip::{Error, Result};
use libloading::Library;

const PATH_VARIABLE: &str = "FERROCLIP_CUBLAS";
const NAMES: [&str; 3] = ["libcublas.so.13", "libcublas.so.12", "libcublas.so"];

const AS_IT_IS: c_int = 0;
const TRANSPOSED: c_int = 1;
const REAL_F32: c_int = 0;
const REAL_F16: c_int = 2;
const COMPUTE_F32: c_int = 68;
const DEFAULT_ALGORITHM: c_int = -1;

type Handle = *mut c_void;
type Create = unsafe extern "C" fn(*mut Handle) -> c_int;
type SetStream = unsafe extern "C" fn(Handle, *mut c_void) -> c_int;
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Handle, c_int, c_int,        // whether to transpose A and B
    c_int, c_int, c_int,         // m, n, k
    &f32,                        // alpha
    u64, c_int, c_int,           // A, its type and pitch
    u64, c_int, c_int,           // B
    &f32,                        // beta
    u64, c_int, c_int,           // C
    c_int, c_int,                // the type of the sums, and the algorithm
) -> c_int;

/// A handle that queues on our stream. It lasts as long as the process.
pub struct Cublas {
    handle: Handle,
    gemm: Gemm,
}

fn failure(cause: impl ToString) -> Error {
    Error::Gpu { operation: "cuBLAS".into(), cause: cause.to_string() }
}

fn check(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(failure(format!("status {status}"))) }
}

impl Cublas {
    pub fn open(gpu: &Gpu) -> Result<Self> {
        let stream = gpu.raw_stream()?;
        let names =
            std::env::var_os(PATH_VARIABLE).map_or(NAMES.map(OsString::from).to_vec(), |path| vec![path]);
        // SAFETY: loading cuBLAS runs nothing but its own set-up.
        let mut attempts = names.iter().map(|name| unsafe { Library::new(name) });
        let first = attempts.next().expect("there is a name");
        let library = first.or_else(|error| attempts.flatten().next().ok_or(error));
        let library =
            library.map_err(|error| failure(format!("{error}; {PATH_VARIABLE} can give its path")))?;
        let library = Box::leak(Box::new(library));

        let mut handle = std::ptr::null_mut();
        // SAFETY: the types are those of cublas_api.h, the stream's context is current, and the library stays.
        let cublas = unsafe {
            check(library.get::<Create>(b"cublasCreate_v2").map_err(failure)?(&mut handle))?;
            check(library.get::<SetStream>(b"cublasSetStream_v2").map_err(failure)?(handle, stream))?;
            Self { handle, gemm: *library.get(b"cublasGemmEx").map_err(failure)? }
        };

        // A peer that is called wrongly would be timed on the wrong problem.
        let (a, b) = (gpu.tensor(&[2, 1], &[1.0, 2.0])?, gpu.tensor(&[3, 1], &[3.0, 5.0, 7.0])?);
        let mut out = gpu.zeros::<f32>(&[2, 3])?;
        cublas.matmul(&a, &b, &mut out)?;
        if out.to_vec()? != [3.0, 5.0, 7.0, 6.0, 10.0, 14.0] {
            return Err(failure("a small product is wrong"));
        }
        Ok(cublas)
    }

    /// `out = a · bᵀ`, which in cuBLAS's column-major terms is `out = bᵀ · a`.
    pub fn matmul<T: Float>(&self, a: &Tensor<T>, b: &Tensor<T>, out: &mut Tensor<T>) -> Result<()> {
        let (m, n, k) = (a.shape()[0], b.shape()[0], a.shape()[1]);
        assert_eq!([a.shape(), b.shape(), out.shape()], [[m, k], [n, k], [m, n]]);
        let [m, n, k] = [m, n, k].map(|size| size as c_int);
        let element = if size_of::<T>() == 2 { REAL_F16 } else { REAL_F32 };
        #[rustfmt::skip]
        // SAFETY: the three tensors have those sizes and that type.
        let status = unsafe {
            (self.gemm)(
                self.handle, TRANSPOSED, AS_IT_IS,
                n, m, k,
                &1.0,
                b.address(), element, k,
                a.address(), element, k,
                &0.0,
                out.address(), element, n,
                COMPUTE_F32, DEFAULT_ALGORITHM,
            )
        };
        check(status)
    }
}
