"""Jobs without Qt that combine a camera with a model, a dataset or a calibration."""
