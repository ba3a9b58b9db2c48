import json
from xml.etree import ElementTree

from rankscope.stacks import formats
from rankscope.stacks.model import is_helper, parse_folded


def test_both_formats_keep_the_proportions_and_names_stay_text():
    counts = parse_folded("main;a;<script>\x01 3\nmain;a 1\nother;b 4\nnot a line\n")
    boxes = ElementTree.fromstring(formats.flame_graph("a & b", counts)).findall("{*}g")
    widths = {box[0].text.partition(":")[0]: float(box[1].get("width")) for box in boxes}
    assert widths == {"main": 600, "a": 600, "<script>?": 450, "other": 600, "b": 600}
    profiles = json.loads(formats.speedscope("title", counts, rate=2))["profiles"]
    assert [(item["name"], item["weights"]) for item in profiles] == [("main", [1.5, 0.5]), ("other", [2])]


def test_pools_and_launchers_are_helpers():
    assert is_helper(["_bootstrap (multiprocessing/process.py:3)", "worker (multiprocessing/pool.py:114)"])
    assert not is_helper(["_wrap (torch/multiprocessing/spawn.py:90)", "worker (train.py:4)"])
