"""The division of a GPU's trace among sites."""

from forgekernel.worker.training.attribution import SITE, Event, Owner, divide

MS = 10**6


def test_a_kernel_belongs_to_the_site_that_launched_it_or_made_its_node():
    events = [
        Event(f"{SITE}0", 0, 100, thread=1, correlation=1),
        Event(f"{SITE}1", 10, 50, thread=1, correlation=2),
        # It makes no node, so it has the number of the next operation that does.
        Event("aten::empty", 20, 30, thread=1, sequence=7, correlation=3),
        Event("aten::mm", 60, 70, thread=1, sequence=7, correlation=4),
        Event("autograd::engine::evaluate_function: MmBackward0", 200, 300, 2, 7, 1, correlation=5),
        Event("aten::mm", 210, 220, thread=2, correlation=6),
        Event("Optimizer.step#AdamW.step", 400, 500, thread=1, correlation=7),
        Event("a_triton_kernel", 1 * MS, 2 * MS, correlation=2, on_gpu=True),
        Event("gemm", 2 * MS, 4 * MS, correlation=4, on_gpu=True),
        Event("gemm", 5 * MS, 9 * MS, correlation=6, on_gpu=True),
        Event("ncclDevKernel_AllReduce", 6 * MS, 10 * MS, on_gpu=True),
        Event("adam", 11 * MS, 14 * MS, correlation=7, on_gpu=True),
    ]
    assert divide(events, on_gpu=True) == {
        Owner((0, 1)): 1,
        Owner((0,)): 2,
        Owner((0,), backward=True): 4,
        Owner(part="communication"): 1,
        Owner(part="optimizer"): 3,
    }
