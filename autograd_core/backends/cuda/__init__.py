"""The CUDA backend. It has no op definitions of its own: it runs the NumPy definitions on lazy arrays.

array              DeviceArray, which a Tensor on the GPU holds; CuPy runs what has no generated kernel
lazy, scalar_ops   LazyArray, whose NumPy calls build a graph of `nodes`
lowering/          that graph for indexing, products, windows, recurrences and random masks
schedule           which nodes are stored, which share a job, and which jobs share a launch
writer, templates/ CUDA C for each job, with `symbolic` index arithmetic
plan               the launches and the temporary memory for one graph of nodes
jit, graph         run a plan eagerly; replay it as a CUDA graph
driver, blas       NVRTC, the driver API and cuBLAS
"""
