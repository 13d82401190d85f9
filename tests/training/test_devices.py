"""GPU code paths, run on torch's `meta` device, and device selection on simulated machines."""

import sys

import pytest
import torch
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from midifaithful.distributions import HEADS, HEADS_WITH_ACTIVATION
from midifaithful.errors import SettingsError
from midifaithful.generation.continuation import generate
from midifaithful.generation.field_predictor import FieldPredictor
from midifaithful.generation.request import CorpusStatistics
from midifaithful.training.devices import ProcessGroup, choose_device
from midifaithful.training.settings import complete_settings
from midifaithful.training.trainer import _MAX_VALIDATION_POSITIONS, Trainer, create_model
from midifaithful.training.training_data import open_training_data

META = torch.device("meta")
aten = torch.ops.aten


class SimulatedAccelerator(TorchDispatchMode):
    """Records mixed-device operations, host reads and float64 use. A read returns 1 or 0."""

    def __init__(self):
        super().__init__()
        self.mixed_device_operations = []
        self.host_reads = []
        self.float64_operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if operation.overloadpacket in (
            aten.to,
            aten.item,
        ):  # Inference mode keeps these composite.
            with self:
                return operation.decompose(*arguments, **options)
        tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            if any(tensor.is_meta and tensor.dtype == torch.float64 for tensor in tensors):
                self.float64_operations.append(operation)
            if operation is aten._local_scalar_dense.default:
                self.host_reads.append(operation)
                return torch.ones((), dtype=tensors[0].dtype).item()
            if operation is aten._to_copy.default and options.get("device", META) != META:
                self.host_reads.append(operation)
                dtype = options.get("dtype", tensors[0].dtype)
                return torch.full(tensors[0].shape, dtype.is_floating_point, dtype=dtype)
            if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
                self.mixed_device_operations.append(operation)
        return operation(*arguments, **options)


@pytest.fixture
def accelerator(monkeypatch):
    autocast = torch.autocast
    monkeypatch.setattr(
        torch, "autocast", lambda _, *args, **options: autocast("cpu", *args, **options)
    )
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None
    )
    monkeypatch.setitem(_MAX_VALIDATION_POSITIONS, "meta", 100)
    return SimulatedAccelerator()


def count_calls(function, calls):
    return lambda *arguments: calls.append(None) or function(*arguments)


def test_simulated_accelerator_detects_each_fault(accelerator):
    on_device = torch.ones(3, device=META)
    with accelerator:
        on_device[torch.tensor([0])].double().sum().item()
    assert len(accelerator.mixed_device_operations) == 1
    assert len(accelerator.host_reads) == 1
    assert len(accelerator.float64_operations) == 2


@pytest.mark.parametrize(
    "options",
    [{"tick_head": head} for head in HEADS]
    + [{"preset": "paper", "view": "full"}, {"view": "bars"}],
    ids=str,
)
def test_training_validation_and_sampling_stay_on_the_device(
    music, small, accelerator, options, monkeypatch
):
    data = open_training_data(music, options.get("view"), default_view="full")
    settings = complete_settings(small | options | {"dropout": 0.1, "accumulate": 2}, META, 1e6)
    trainer = Trainer(create_model(settings, data), settings, data, ProcessGroup(META))
    steps = trainer.iter_steps(0, 0, lambda step: 1)
    with accelerator:
        assert [next(steps).loss.device for _ in range(2)] == [META, META]
        assert accelerator.host_reads == []
        assert len(trainer.compute_validation_totals()) == len(trainer.model.view.fields) + 1
        accelerator.host_reads.clear()
        monkeypatch.setattr(
            FieldPredictor,
            "start_position",
            count_calls(FieldPredictor.start_position, calls := []),
        )
        generate(trainer.model.eval(), CorpusStatistics(), events=3, samples=2)
    head_tensor_count = len([*trainer.model.fields.parameters(), *trainer.model.fields.buffers()])
    assert len(accelerator.host_reads) == head_tensor_count + len(calls)
    assert accelerator.mixed_device_operations == []
    assert bool(accelerator.float64_operations) == (settings.tick_head in HEADS_WITH_ACTIVATION)


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [([(6, 1)], "cpu"), ([(6, 1), (8, 9)], "cuda:1"), ([(11, 0)], "cpu"), ([(13, 0)], "cuda:0")],
)
def test_auto_device_skips_gpus_without_kernels(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(
        torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "compute_120"]
    )
    assert choose_device() == torch.device(expected)
    if expected != "cuda:0":
        with pytest.raises(SettingsError, match="no kernels for this GPU"):
            choose_device("cuda")


@pytest.mark.parametrize(
    ("version", "expected"), [("2.11.0", "cpu"), ("2.12.1", "cpu"), ("2.13.0", "mps")]
)
def test_mps_requires_a_torch_version_with_correct_attention(monkeypatch, version, expected):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert choose_device().type == expected
    if expected == "cpu":
        with pytest.raises(SettingsError, match="attention incorrectly"):
            choose_device("mps")
