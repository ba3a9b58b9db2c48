import pytest

from rankscope.records.frame import Frame
from rankscope.stacks.frames import COLLECTIVE, place_of

MAIN, PARSE = Frame("main", "/app/train.py", 80), Frame("parse", "/app/data.py", 25)


def inside(function, line=25, file=PARSE.file):
    return Frame(function, file, line)


@pytest.mark.parametrize("name", ["<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>", "parse.<locals>.<lambda>"])
def test_the_function_that_holds_it_is_named(name):
    assert place_of([MAIN, PARSE, inside(name), inside("<genexpr>", 27)])[0] == PARSE


@pytest.mark.parametrize("frame", [inside("<lambda>", 200), inside("<lambda>", file="/app/steps.py"), inside("split")])
def test_one_that_was_written_elsewhere_keeps_its_own_line(frame):
    assert place_of([MAIN, PARSE, frame])[0] == frame


def test_a_collective_in_a_comprehension_is_still_one():
    call = Frame("all_reduce", "/env/site-packages/torch/distributed/distributed_c10d.py", 9)
    assert place_of([MAIN, PARSE, inside("<listcomp>"), call]) == (PARSE, COLLECTIVE)
