"""A large run's digests are kept small, and read as the whole ones do."""

import msgspec
from msgspec.structs import asdict

from rankscope import report
from rankscope.analysis.packing import compressed, read_digests
from rankscope.records.analysis import Analysis, Finding, FindingType, Rank
from rankscope.records.summary import Band, Collective, Copies, Digest, Idle, OwnTime, Phases, StepBreakdown, Tally


def digest_of(rank):
    return Digest(
        5,
        [Band(2, Phases(rank, 1000, 2000)), Band(3, Phases(0, 900, 2000))],
        [3000, 2900],
        kernels=[Tally("gemm", 5, 1e6 + rank)],
        collectives=[Collective("all_reduce", "0", "default", 2, 1024, 5, 500)],
        breakdown=StepBreakdown(5, 2900, 0, 0, Idle(), copies=[Copies("HtoD", "pinned", 1, rank, 3)]),
        own_kernels=[OwnTime(0, rank)],
    )


def plain(value):
    if hasattr(value, "__getitem__") and not isinstance(value, str | bytes):
        return [plain(value[at]) for at in range(len(value))]
    fields = asdict(value).items() if isinstance(value, msgspec.Struct) else ()
    return {name: plain(field) for name, field in fields if not name.startswith("known_")} or value


def test_each_field_reads_the_same_in_any_order_and_a_bad_digest_is_left_out():
    found = {}
    for pod in (0, 2):
        texts = {str(rank): msgspec.json.encode(digest_of(rank)).decode() for rank in (pod, pod + 1)}
        found |= read_digests(compressed(texts | {"bad": '{"seconds": 1, "bands": [], "kernels": [[1]]}'}))
    assert list(found) == ["0", "1", "2", "3"]
    for rank in (3, 0, 2, 1, 3):
        assert plain(found[str(rank)]) == plain(digest_of(rank)) and found[str(rank)].mean == digest_of(rank).mean


def test_a_very_large_job_s_tables_say_that_they_are_of_a_sample_which_has_the_named_rank():
    usual, odd = digest_of(0), digest_of(10**6)
    ranks = [Rank(number, odd if number == 4322 else usual) for number in range(9000)]
    page = report.render("large", Analysis("slow", [Finding(FindingType.STRAGGLER, "slow", "", "", rank=4322)]), ranks)
    assert page.count("Of 3,001 of the 9,000 ranks") == 2 and "40.0% (rank 4322)" in page
