"""Planning and running passes: no file formats and no PCA formulas."""
