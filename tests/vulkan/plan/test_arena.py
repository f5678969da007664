from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from targets.vulkan.plan.arena import Lifetime, place

lifetimes = st.builds(
    lambda size, first, length: Lifetime(size, first, first + length),
    st.integers(0, 5000),
    st.integers(-1, 12),
    st.integers(0, 6),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(lifetimes, max_size=20))
def test_tensors_alive_together_never_overlap(tensors):
    offsets, size = place(tensors)
    placed = [(t, offset, offset + max(t.size, 16)) for t, offset in zip(tensors, offsets, strict=True)]
    assert all(start % 256 == 0 and end <= size for _, start, end in placed)
    for (a, a_start, a_end), (b, b_start, b_end) in combinations(placed, 2):
        assert a.last < b.first or b.last < a.first or a_end <= b_start or b_end <= a_start


def test_a_chain_needs_room_for_two():
    assert place([Lifetime(1024, i, i + 1) for i in range(100)])[1] == 2048
