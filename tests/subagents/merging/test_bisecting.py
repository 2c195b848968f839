import math
import random

import pytest

from subagents.merging.bisecting import find_culprits


async def search(count, fails):
    tried = []

    async def test(items):
        tried.append(list(items))
        return frozenset(items) if fails(set(items)) else None

    return *await find_culprits(range(count), test), tried


async def test_one_run_if_all_are_good_and_at_most_eight_for_one_culprit_among_64():
    assert len((await search(64, lambda _: False))[2]) == 1
    for bad in range(64):
        good, culprits, tried = await search(64, lambda items, bad=bad: bad in items)
        assert [*culprits] == [bad] and len(good) == 63 and len(tried) <= 8


@pytest.mark.parametrize("seed", range(5))
async def test_what_is_kept_has_passed_and_each_culprit_has_failed(seed):
    chance = random.Random(seed)
    for _ in range(100):
        count = chance.randint(1, 70)
        sizes = (min(count, chance.randint(1, 3)) for _ in range(chance.randrange(5)))
        clashes = [set(chance.sample(range(count), size)) for size in sizes]
        cure = chance.choice([None, None, chance.randrange(count)])

        def fails(items, clashes=clashes, cure=cure):
            return cure not in items and any(clash <= items for clash in clashes)

        good, culprits, tried = await search(count, fails)
        assert sorted([*good, *culprits]) == list(range(count)) and good == sorted(good)
        assert not fails(set(good)) and (not good or good in tried)
        for culprit, failure in culprits.items():
            assert failure == {*(item for item in good if item < culprit), culprit}
            assert fails(failure) and not fails(failure - {culprit})
        assert len(tried) <= 1 + len(culprits) * (1 + math.ceil(math.log2(count)))
