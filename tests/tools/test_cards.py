"""The snapshot of what the GPU drivers report."""

from perf import cards, shim


def test_every_shim_is_a_card_with_a_real_core_count():
    assert set(shim.NAMES) <= set(cards.CARDS)
    assert all(info.cores > 2 for info in cards.CARDS.values())
    assert len(set(cards.CARDS.values())) == len(cards.CARDS)
    assert cards.CARDS["navi31"].matrix_shapes == ((16, 16, 16),)


def test_any_change_but_a_new_release_makes_the_snapshot_stale():
    stored = {"driver": "Mesa 26.1.6", "cores": 96}
    assert not list(cards.differences(stored, stored | {"driver": "Mesa 26.1.7"}))
    assert list(cards.differences(stored, stored | {"cores": 48, "new": None})) == [
        "cores is 48, but cards.json has 96",
        "new is None, but cards.json has nothing",
    ]
