"""Neural models with 8-bit weights. Only `build` needs torch; queries run on NumPy and Numba."""

KIND = "neural-quantized"
