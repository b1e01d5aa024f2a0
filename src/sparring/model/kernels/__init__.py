"""Triton kernels for the GPU. Each computes in fp32 whatever its inputs are, and has a plain PyTorch counterpart.

Without Triton this package holds only `AVAILABLE`. No kernel is specialised on a number of tokens, so ragged batches
compile nothing new.
"""

from importlib.util import find_spec

AVAILABLE = find_spec("triton") is not None

if AVAILABLE:
    from sparring.model.kernels.decode import attend_pages
    from sparring.model.kernels.gate import Gate
    from sparring.model.kernels.norm import Norm
    from sparring.model.kernels.rotary import Rotary
    from sparring.model.kernels.vocabulary import Scores, draw

__all__ = ["AVAILABLE", "Gate", "Norm", "Rotary", "Scores", "attend_pages", "draw"]
