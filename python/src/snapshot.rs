//! A store, as it was when it was opened. Python has checked that every row number is in range.

use std::ffi::OsString;
use std::path::PathBuf;

use ferroclip::unstable::{self, Detail, Row, Store, check_model, precision_of, revision_of};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::engine::Engine;
use crate::fork::{self, ParentOnly};
use crate::{exception, from_floats};

#[pyclass(frozen, module = "ferroclip._native")]
pub struct Snapshot {
    store: Store,
    snapshot: ParentOnly<unstable::Snapshot>,
}

/// A row's image path, caption, file, member and JSON.
type Metadata = (String, Option<String>, OsString, Option<OsString>, Option<String>);

#[pymethods]
impl Snapshot {
    #[new]
    fn new(py: Python, folder: PathBuf) -> PyResult<Self> {
        fork::check()?;
        let store = py.detach(|| Store::open(&folder)).map_err(exception)?;
        let snapshot = py.detach(|| store.snapshot()).map_err(exception)?;
        Ok(Self { store, snapshot: ParentOnly::new(snapshot) })
    }

    #[getter]
    fn model_name(&self) -> &str {
        &self.store.model().name
    }

    #[getter]
    fn model_revision(&self) -> Option<String> {
        revision_of(&self.store, self.model_name().as_ref())
    }

    #[getter]
    fn model_patches(&self) -> Option<u32> {
        self.store.model().patches
    }

    #[getter]
    fn model_precision(&self) -> String {
        precision_of(&self.store).to_string()
    }

    #[getter]
    fn dimension(&self) -> usize {
        self.store.model().dimensions
    }

    fn __len__(&self) -> PyResult<usize> {
        Ok(self.snapshot.get()?.len())
    }

    fn warnings(&self) -> PyResult<Vec<String>> {
        Ok(self.snapshot.get()?.warnings().iter().map(ToString::to_string).collect())
    }

    fn check_model(&self, engine: &Engine) -> PyResult<()> {
        check_model(&self.store, engine.engine.get()?).map_err(exception)
    }

    /// In float16, as they are stored. A row with no caption has zeros for its text.
    fn embeddings<'py>(
        &self,
        py: Python<'py>,
        rows: Vec<usize>,
        texts: bool,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let (snapshot, row_bytes) = (self.snapshot.get()?, 2 * self.dimension());
        let copy = |zeros: &mut [u8]| {
            for (&row, out) in rows.iter().zip(zeros.chunks_mut(row_bytes)) {
                let stored =
                    if texts { snapshot.text_embedding(row)? } else { Some(snapshot.embedding(row)) };
                stored.inspect(|values| out.copy_from_slice(bytemuck::cast_slice(values)));
            }
            Ok(())
        };
        PyByteArray::new_with(py, rows.len() * row_bytes, |zeros| {
            py.detach(|| copy(zeros)).map_err(exception)
        })
    }

    fn metadata(&self, py: Python, rows: Vec<usize>) -> PyResult<Vec<Metadata>> {
        let snapshot = self.snapshot.get()?;
        let rows = py.detach(|| snapshot.select(&rows, Detail::Whole)).map_err(exception)?;
        let cells = |Row { image_path, caption, location, json, .. }| {
            (image_path, caption, location.file().into(), location.member().map(OsString::from), json)
        };
        Ok(rows.into_iter().map(cells).collect())
    }

    /// Each row with its cosine, best first.
    fn nearest(&self, py: Python, query: &[u8], top: usize) -> PyResult<Vec<(usize, f32)>> {
        let snapshot = self.snapshot.get()?;
        let matches = py.detach(|| snapshot.nearest(&from_floats(query), top));
        Ok(matches.into_iter().map(|found| (found.row, found.cosine)).collect())
    }
}
