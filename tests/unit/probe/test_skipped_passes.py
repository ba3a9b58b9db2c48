"""Whether forward passes come from the training loop, or from a loop of their own."""

from rankscope_probe.skipped_passes import has_a_loop_of_its_own
from rankscope_probe.stacks import own_stack


def test_only_the_loops_around_the_step_are_the_training_loop():
    def evaluate():
        for _ in range(1):
            stacks["in a call that loops"] = own_stack()

    def forward():
        stacks["in a call"] = own_stack()

    stacks = {}
    for _ in range(1):
        for _ in range(1):
            forward()
            stacks["in the loop"] = own_stack()
            step = own_stack()
            evaluate()
        for _ in range(1):
            stacks["after an epoch"] = own_stack()
    stacks["unknown"] = []
    own = {name for name, stack in stacks.items() if has_a_loop_of_its_own(stack[1:], step[1:])}
    assert own == {"in a call that loops", "after an epoch", "unknown"}
