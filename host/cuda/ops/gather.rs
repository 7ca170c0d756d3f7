//! Token and position embedding.

use crate::cuda::{Float, Gpu, Grid, Tensor};
use crate::{Error, Result};
use gpu::divisor::Divisor;
use gpu::gather::{Gather, Lookup, gather_rows};
use gpu::vector::len_for;

const THREADS: u32 = 256;

impl Gpu {
    /// Row `i` of `out` is row `ids[i]` of a `(table, ids)` pair, plus that of `positions` if given.
    ///
    /// There may be more ids than `out` has rows. An id past its table's end stands for zeros.
    pub fn gather_rows<T: Float>(
        &self,
        table: (&Tensor<T>, &Tensor<u32>),
        positions: Option<(&Tensor<T>, &Tensor<u32>)>,
        out: &mut Tensor<T>,
    ) -> Result<()> {
        let (rows, [width]) = out.last_sizes("gather_rows: out")?;
        let rows = rows.iter().product();
        let lookup = |role: &str, (table, ids): (&Tensor<T>, &Tensor<u32>)| {
            let [table_rows, _] = table.sizes(role)?;
            table.expect_shape(role, &[table_rows, width])?;
            if ids.len() < rows {
                return Err(Error::Invalid(format!("{role} has {} ids, but needs {rows}", ids.len())));
            }
            Ok(Lookup { table: self.view(table)?, table_rows: table_rows as u32, ids: self.view(ids)? })
        };
        let p = Gather {
            tokens: lookup("gather_rows: table", table)?,
            positions: positions.map_or(Ok(Lookup::NONE), |pair| lookup("gather_rows: positions", pair))?,
            out: self.view(out)?,
            len: out.len() as u32,
            width: Divisor::new(width as u32),
        };
        let blocks = p.len.div_ceil(THREADS * len_for::<T>(width as u32));
        // SAFETY: each row has an id, the kernel checks it, and each thread writes its own vector.
        unsafe { self.launch(gather_rows(), Grid::new(blocks, THREADS).moving(2 * out.bytes()), &p) }
    }
}
