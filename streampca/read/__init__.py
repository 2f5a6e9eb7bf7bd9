"""Reading and writing files: no dask and no PCA formulas."""
