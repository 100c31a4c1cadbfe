"""Convolution by Winograd's minimal filtering, with a fraction of the multiplications (Lavin and Gray, 2016).

For 3×3 filters, images are split into tiles d of 6×6 pixels, each of which gives 4×4 outputs
y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A. Summed over the channels, the ⊙ is 36 GEMMs. Tiles are processed in blocks, so that their
transforms stay in the cache.

A 4×4 filter of stride 2 is four 2×2 filters of stride 1, one for each phase: the pixels whose row and column have given
parities. Their tiles have 5×5 pixels. The convolution sums the four results, and its transpose interleaves them.
"""

from autograd_core.backends.cpu.conv.winograd.forward import compute_input_gradient, convolve_images
from autograd_core.backends.cpu.conv.winograd.gradient import compute_weight_gradient
from autograd_core.backends.cpu.conv.winograd.planning import is_applicable, is_forward_applicable
