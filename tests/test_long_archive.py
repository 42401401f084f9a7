"""Reading and ordering an archive of many baselines."""

import random

import pytest
from msgspec.structs import replace
from support import OPERATORS

from forgekernel import ArchiveEntry, UsageError
from forgekernel.archive import precedence, store
from forgekernel.report.baselines import print_baselines

FILE = store.files_in(OPERATORS / "rms_norm" / "baselines")[-1]
RECORD = store.read_record(FILE)


def entry(name, ms, seen):
    baseline = replace(RECORD, source="file", readings=[], workloads=[], ms_device=ms, earlier_records=seen)
    return ArchiveEntry(baseline, f"archive/{name}", [])


@pytest.mark.parametrize("seed", range(20))
def test_a_record_goes_behind_an_older_one_only_to_let_a_faster_one_that_it_never_saw_ahead(seed):
    dice, entries = random.Random(seed), []
    for number in range(12):
        entries.insert(
            0, entry(number, dice.random() + 1, [str(each) for each in range(number) if dice.random() < 0.8])
        )

    def must_wait(one, waiting):
        older = waiting[waiting.index(one) + 1 :]
        unseen = [each for each in older if each.path.split("/")[1] not in one.baseline.earlier_records]
        return any(each.baseline.ms_device < one.baseline.ms_device for each in unseen)

    waiting = list(entries)
    for placed in precedence.in_order(entries):
        assert placed is next(each for each in waiting if not must_wait(each, waiting))
        waiting.remove(placed)
    assert not waiting


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"role": "library",', '"role": "library",\n "role": "architecture",', "gives 'role' twice"),
        ('"schema_version": 1,', '"schema_version": 2,', "has schema_version 2"),
    ],
)
def test_an_edited_record_gets_every_check(tmp_path, old, new, says):
    (tmp_path / "edited.json").write_text(FILE.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=says):
        store.read_record(tmp_path / "edited.json")


def test_a_long_list_of_other_records_is_cut_short(capsys):
    print_baselines("rms_norm", [], [entry(number, 1.0, []) for number in range(25)])
    shown = capsys.readouterr().out
    assert shown.count("superseded") == 20 and "and 5 more, which --json lists" in shown
