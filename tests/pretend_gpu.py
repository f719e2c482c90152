"""A CUDA device where there is none. The sums are the CPU's, but each tensor has a place, and CUDA's rules hold.

It fails where a GPU would: on operands in two places, on NumPy's view of a GPU tensor, and on a generator of the other
place. It also fails on the one product that torch gives to Triton. It cannot show a missing or wrong CUDA kernel.
"""

import contextlib
import time
import weakref
from collections import Counter
from unittest import mock

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_PROPERTIES = {
    Tensor.device: CUDA,
    Tensor.is_cuda: True,
    Tensor.is_cpu: False,
}
_COPIES = (Tensor.to, Tensor.cpu, Tensor.cuda, Tensor.tolist, torch.as_tensor, torch.tensor)
#: They only look at their arguments.
_AS_THEY_ARE = (torch.device, torch._C._nn._parse_to)


class DeviceError(RuntimeError):
    pass


class Usage(Counter):
    """How often each kernel ran on the GPU, with the memory that its tensors take and the time of its work."""

    held = peak = 0
    #: CPU seconds in calls that a GPU would carry out. A copy between it and the host is the host's work.
    seconds = 0.0

    def __init__(self, *counts):
        super().__init__(*counts)
        self._large = []

    def sweep(self):
        """Handing large blocks back to the system takes time that a GPU would not, so it is done inside its calls."""
        self._large = [one for one in self._large if torch._C._storage_Use_Count(one._cdata) > 1]

    def hold(self, storage):
        self._large += [storage] * (storage.nbytes() > 2**22)
        self.held += storage.nbytes()
        self.peak = max(self.peak, self.held)
        weakref.finalize(storage, self._release, storage.nbytes())

    def _release(self, size):
        self.held -= size


#: Those of the pretences that are under way.
_usages = []


def _holder(tensor):
    """The place is noted on the storage, so that views and `.data` share it."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout is torch.strided else tensor


def place(tensor):
    """None for a tensor that torch has made for itself, beside its operands."""
    return getattr(_holder(tensor), "place", None)


def _settle(values, where):
    for tensor in _tensors(values):
        if place(tensor) is None:
            _put(tensor, where)


def _put(tensor, where):
    holder = _holder(tensor)
    if where is CUDA and place(tensor) is not CUDA and not isinstance(holder, Tensor):
        _usages[-1].hold(holder)
    holder.place = where


def _tensors(values):
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple):
        for value in values:
            yield from _tensors(value)


def _named_place(value):
    if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cuda", "cpu"))):
        return {"cuda": CUDA, "cpu": CPU}.get(str(value).partition(":")[0])
    return None


class _Move(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor, where):
        copy = tensor.clone()
        _put(copy, where)
        return copy

    @staticmethod
    def setup_context(context, inputs, output):
        context.origin = place(inputs[0])

    @staticmethod
    def backward(context, gradient):
        return _Move.forward(gradient, context.origin), None


class Places(TorchFunctionMode):
    """What Python asks for: it makes tensors in their place, moves them, and says where they are."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, usage = dict(kwargs or {}), _usages[-1]
        if function in _AS_THEY_ARE:
            return function(*args, **kwargs)
        before, start = usage.seconds, time.process_time()
        given = list(_tensors([*args, *kwargs.values()]))
        _settle(given, CPU)
        on_gpu = any(place(tensor) is CUDA for tensor in given)
        if on_gpu and function not in _COPIES:
            usage.sweep()
        result = self._called(function, args, kwargs, given, on_gpu)
        ends_on_gpu = isinstance(result, Tensor) and place(result) is CUDA
        if (on_gpu and ends_on_gpu) if function in _COPIES else (on_gpu or ends_on_gpu):
            usage.seconds = before + time.process_time() - start
        return result

    def _called(self, function, args, kwargs, given, on_gpu):
        if on_gpu and getattr(function, "__self__", None) in _PROPERTIES:
            return _PROPERTIES[function.__self__]
        if on_gpu and function in (Tensor.numpy, Tensor.__array__):
            raise DeviceError("can't convert a cuda tensor to numpy: use Tensor.cpu() first")

        wanted = {Tensor.cuda: CUDA, Tensor.cpu: CPU}.get(function) or _named_place(kwargs.get("device"))
        if function is Tensor.cuda:
            function, args, kwargs = Tensor.cpu, args[:1], {}
        if function in (Tensor.to, Tensor.type_as) and len(args) > 1:
            wanted = wanted or (place(args[1]) if isinstance(args[1], Tensor) else _named_place(args[1]))
            args = (args[0], CPU if _named_place(args[1]) else args[1], *args[2:])
        if _named_place(kwargs.get("device")):
            kwargs["device"] = CPU
        here = wanted or (CUDA if on_gpu else CPU)
        if (generator := kwargs.get("generator")) and getattr(generator, "place", CPU) is not here:
            raise DeviceError(f"{function.__name__} on {here} was given a generator of another device")
        result = function(*args, **kwargs)
        shares_numpy = wanted is CUDA and function is torch.as_tensor and not given
        if wanted and isinstance(result, Tensor) and (shares_numpy or place(result) not in (None, wanted)):
            return _Move.apply(result, wanted)
        _settle(result, here)
        return result


class Operands(TorchDispatchMode):
    """What each kernel is given, in the backward pass too."""

    def __init__(self, allow_triton):
        super().__init__()
        self.allow_triton, self.on_gpu = allow_triton, Usage()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, packet = kwargs or {}, function.overloadpacket
        with torch._C.DisableTorchFunction():
            operands = list(_tensors([*args, *kwargs.values()]))
            if not any(place(tensor) is CUDA for tensor in operands):
                return function(*args, **kwargs)
            self.on_gpu[packet.__name__] += 1
            if packet is aten.copy_:
                return function(*args, **kwargs)
            if packet in _INDEXING and place(args[0]) is not CPU:  # the indices may be on the host
                operands = [args[0], *_tensors(args[2:])]
            written = operands[0] if function._schema.is_mutable or packet in _INDEXING else None
            if any(place(tensor) is CPU and (tensor.dim() or tensor is written) for tensor in operands):
                raise DeviceError(f"{function}: expected all tensors to be on the same device, but found cuda and cpu")
            if packet is aten.bmm and args[0].shape[2] == 1 and not self.allow_triton:
                raise DeviceError("a bmm of inner size 1 goes to Triton, which needs a C compiler")
            result = function(*args, **kwargs)
            _settle(result, CUDA)
            return result


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = _named_place(device)
        return generator


@contextlib.contextmanager
def pretend_gpu(*, allow_triton=False, memory=80 * 2**30):
    """Gives its `Usage`. It says that it has `memory` bytes, and does not run out of them."""
    fork, backward = torch.random.fork_rng, torch.autograd._engine_run_backward
    places, operands = Places(), Operands(allow_triton)
    usage = operands.on_gpu

    def watched_backward(*args, **kwargs):
        """A mode is off inside the call that it handles, and a backward pass calls back into Python."""
        with places:
            return backward(*args, **kwargs)

    cuda = {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "default_generators": (torch.Generator(),),
        "memory_reserved": lambda device=None: usage.held,
        "memory_allocated": lambda device=None: usage.held,
        "mem_get_info": lambda device=None: (memory - usage.held, memory),
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch, "Generator", _Generator),
        mock.patch.object(torch.random, "fork_rng", lambda devices=None, **_: fork([])),
        mock.patch.object(torch.autograd, "_engine_run_backward", watched_backward),
        contextlib.ExitStack() as stack,
        places,
        operands,
    ):
        _usages.append(usage)
        stack.callback(_usages.pop)
        yield usage
