"""The `triton` engine. Only the modules `engine` and `kernels` import Triton."""
