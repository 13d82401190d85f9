"""Device and precision selection, and the process group of `torchrun`."""

import atexit
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from ..distributions import HEADS_WITH_ACTIVATION
from ..errors import SettingsError, TrainingError

# In earlier releases, MPS attention is wrong for short queries, and is not causal in bf16.
_MIN_MPS_TORCH_VERSION = "2.13"
_MIN_BF16_CUDA_CAPABILITY = (8, 0)  # Ampere.

_log = logging.getLogger(__name__)


def choose_device(name: str = "auto", tick_head: str | None = None) -> torch.device:
    """Return the device `name`, or raise `SettingsError` if it cannot run `tick_head`.

    `auto` selects the first usable one of the CUDA GPUs, MPS and the CPU.
    """
    name = str(name)
    if name == "auto":
        for candidate in _list_accelerators():
            try:
                return choose_device(candidate, tick_head)
            except SettingsError as error:
                _log.warning(f"Not using {candidate}: {error}")
        name = "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:[0-9]{1,2})?", name):
        raise SettingsError(f"there is no device {name!r}; choose from cpu, cuda, cuda:N and mps")
    device_type, _, index_text = name.partition(":")
    index = int(index_text or os.environ.get("LOCAL_RANK", "0")) if device_type == "cuda" else 0
    device_counts = {
        "cpu": 1,
        "mps": int(torch.backends.mps.is_available()),
        "cuda": torch.cuda.device_count(),
    }
    if index >= device_counts[device_type]:
        raise SettingsError(f"torch {torch.__version__} finds no device {name!r} on this machine")
    if device_type == "cuda":
        _check_cuda_kernels(index)
        return torch.device(device_type, index)
    if device_type == "mps":
        _check_mps_support(tick_head)
    return torch.device(device_type)


def _list_accelerators() -> list[str]:
    """Return the device names that `auto` tries before the CPU, in order."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = [f"cuda:{index}" for index in range(gpu_count)]
    if names and not _is_single_process():
        names = ["cuda"]  # Each process takes the GPU of its LOCAL_RANK.
    if torch.backends.mps.is_available():
        names.append("mps")
    return names


def _is_single_process() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) == 1


def _check_mps_support(tick_head: str | None) -> None:
    """Raise `SettingsError` if MPS cannot run this head, process group or torch version."""
    needs_float64 = tick_head in HEADS_WITH_ACTIVATION
    if needs_float64 or not _is_single_process():
        raise SettingsError("mps runs one process, with the chained or bitwise head; use the cpu")
    if torch.__version__ < _MIN_MPS_TORCH_VERSION:  # `TorchVersion` compares numerically.
        raise SettingsError(
            f"torch {torch.__version__} computes attention incorrectly on mps; "
            f"install torch {_MIN_MPS_TORCH_VERSION} or later, or use the cpu"
        )


def _check_cuda_kernels(gpu_index: int) -> None:
    """Raise `SettingsError` if this build of torch has no kernels for the GPU.

    A binary (`sm_*`) runs on later GPUs of its major version; PTX (`compute_*`) on any later GPU.
    """
    major, minor = torch.cuda.get_device_capability(gpu_index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if targets and not any(
        (int(target_major), int(target_minor)) <= (major, minor)
        and (code_type == "compute" or int(target_major) == major)
        for code_type, target_major, target_minor in targets
    ):
        raise SettingsError(
            f"torch {torch.__version__} has no kernels for this GPU (sm_{major}{minor}); "
            "install a build of torch that supports it, or use the cpu"
        )


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype for matrix products. `auto` is bf16 only where the hardware supports it."""
    if precision != "auto":
        use_bf16 = precision == "bf16"
    elif device.type == "cuda":
        use_bf16 = torch.cuda.get_device_capability(device) >= _MIN_BF16_CUDA_CAPABILITY
    else:
        use_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if use_bf16 else torch.float32


def make_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return an autocast context for `device`, which is disabled unless `dtype` is bf16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


@contextmanager
def translate_memory_errors(advice: str) -> Iterator[None]:
    """Convert any device's out-of-memory error into a `TrainingError` that ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|allocate memory|not enough memory", str(error)
        ):
            raise
        raise TrainingError(f"out of memory; {advice}") from error


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and rank among those that train one model. The default is one."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, which writes the files and reports progress."""
        return self.rank == 0

    def sum_values(self, values: Sequence[float]) -> list[float]:
        """Return `values` summed over the processes. It runs on the CPU and syncs with no GPU."""
        if self.world_size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(sums)
        return sums.tolist()

    def wait_for_all(self) -> None:
        """Block until every process has reached this call."""
        if self.world_size > 1:
            distributed.barrier()


def is_main_process() -> bool:
    """Return whether this process is rank 0. It works before the process group exists."""
    return _is_single_process() or os.environ.get("RANK", "0") == "0"


def join_process_group(device: torch.device) -> ProcessGroup:
    """Make `device` current, and join the processes that `torchrun` started, if any."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if _is_single_process():
        return ProcessGroup(device)
    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        # The group must outlive the DDP wrapper. As its last owner, the wrapper would hold the GIL
        # while it joins gloo's threads, which need the GIL to free their tensors.
        atexit.register(distributed.destroy_process_group)
    return ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
