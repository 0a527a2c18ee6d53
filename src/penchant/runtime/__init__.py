"""Compiling, SIMD, threads and the limits of the machine."""
