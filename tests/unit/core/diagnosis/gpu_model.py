"""A host that launches kernels onto one stream, and the trace that it leaves. Times are microseconds.

Running it again without a fault gives the true gain, which a finding's cost is held against.
"""

from contextlib import contextmanager

from rankscope.diagnosis import diagnose
from rankscope.records.analysis import Rank
from rankscope.trace.digest import digest
from tests.unit.core.trace.timelines import summary_of

TENSOR_GEMM = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_nn"
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
FUSED_ADAM = "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4> >()"
A100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA A100-SXM4-80GB"}]}


class Machine:
    def __init__(self, start=1e6):
        self.events, self.now, self.free = [], start, start  # the host's clock, and when the device has finished

    def add(self, category, name, start, length, tid=1, **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": tid, "ts": start, "dur": length}
        self.events.append(event | {"args": args})
        return self.events[-1]

    @contextmanager
    def span(self, name, category="cpu_op", **args):
        event = self.add(category, name, self.now, 0, **args)
        yield
        event["dur"] = self.now - event["ts"]

    def function(self, name):
        return self.span(name, "python_function")

    def python(self, us):
        self.now += us

    def launch(self, name, us, category="kernel", call="cudaLaunchKernel", blocks=False, **args):
        correlation, start = len(self.events) + 1, max(self.free + 1, self.now + 5)
        self.add(category, name, start, us, tid=7, correlation=correlation, **args)
        self.free = start + us
        with self.span(call, "cuda_runtime", correlation=correlation):
            self.now = self.free + 2 if blocks else self.now + 5

    def operator(self, name, kernel, us, host_us=10, **args):
        with self.span(name, **args):
            self.python(host_us)
            self.launch(kernel, us)

    def compute(self, us, kernels=20, host_us=10):
        for _ in range(kernels):
            self.operator("aten::mm", TENSOR_GEMM, us / kernels, host_us)

    def wait(self, call="cudaStreamSynchronize", then_us=2):
        with self.span(call, "cuda_runtime"):
            self.now = max(self.now, self.free) + then_us

    def copy(self, what, size, us):
        blocks = "Pageable" in what
        self.launch(f"Memcpy {what}", us, "gpu_memcpy", "cudaMemcpyAsync", blocks, bytes=size)

    def item(self):
        with self.span("aten::item"), self.span("aten::_local_scalar_dense"):
            self.copy("DtoH (Device -> Pinned)", 4, 2)
            self.wait()

    def all_reduce(self, size, us, members=8):
        about = {"Collective name": "allreduce", "In msg nelems": size // 4, "dtype": "Float", "Group size": members}
        with self.span("nccl:all_reduce", "user_annotation"):
            self.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", us, **about)

    def optimizer(self, kernels=(FUSED_ADAM,), us=500, host_us=10):
        with self.span("Optimizer.step#AdamW.step", "user_annotation"):
            for kernel in kernels:
                self.operator("aten::add_", kernel, us, host_us)


def run(step, steps=6, marked=True, start=1e6):
    """The first step fills the queue, and is not marked."""
    machine = Machine(start)
    for number in range(steps + 1):
        with machine.span(f"ProfilerStep#{number}" if marked and number else "", "user_annotation" if marked else "x"):
            step(machine)
    machine.events = [event for event in machine.events if event["name"]]
    return machine


def analysed(machine, **metadata):
    summary = summary_of(machine.events, **A100 | metadata)
    return summary, diagnose([Rank(0, digest(summary))])
