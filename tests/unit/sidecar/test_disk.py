import pytest

from rankscope_sidecar.files import disk_space


@pytest.mark.parametrize(
    ("free", "limit", "words"),
    [(500, None, None), (1, None, "free"), (101, None, "evicts"), (50, None, None), (500, 3, "ephemeral-storage")],
)
def test_room_on_the_disk(free, limit, words):
    disk = disk_space.Disk(free << 30, 1000 << 30, 0, limit and limit << 30)
    cause = disk.shortage(2 << 30)
    assert (disk.room < 2 << 30) == bool(words)
    assert words in cause if words else cause is None
