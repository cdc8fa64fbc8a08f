from qhybrid.utils.sorting import compute_natural_sort_key


def test_digit_runs_are_compared_as_integers():
    names = ["a10", "10", "b1", "a2b10", "2", "a2b9", "a"]
    expected = ["2", "10", "a", "a2b9", "a2b10", "a10", "b1"]
    assert sorted(names, key=compute_natural_sort_key) == expected
