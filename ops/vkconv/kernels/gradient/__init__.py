"""The gradient of a convolution's weights: an implicit GEMM whose reduction runs over the pixels.

Its `Problem` is the forward convolution's. A schedule reads x and y, which holds the gradient of
the outputs, and writes w.
"""
