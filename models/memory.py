"""When this process hands memory back."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and every forward pass then faults its pages in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**25)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_memory() -> None:
    """Between stages, so that the next one's engine has room."""
    import torch

    gc.collect()  # a trainer holds its model in a cycle
    torch.cuda.empty_cache()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
