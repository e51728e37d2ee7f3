"""Kernels as native code: trace the tensor operations, write them as C++, compile, and cache."""
