from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from targets.vulkan.runtime import native

# A size, and the first and the last command that use the tensor.
lifetimes = st.builds(
    lambda size, first, length: (size, first, first + length),
    st.integers(0, 5000),
    st.integers(-1, 12),
    st.integers(0, 6),
)


def place(tensors, chunk_limit=1 << 30):
    return native.query("place", tensors=tensors, chunk_limit=chunk_limit)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(lifetimes, max_size=20), st.sampled_from([5120, 8192, 1 << 30]))
def test_tensors_alive_together_never_overlap(tensors, chunk_limit):
    places, chunk_sizes = place(tensors, chunk_limit)
    assert all(size <= chunk_limit for size in chunk_sizes)
    placed = [
        (chunk, range(offset, offset + max(size, 16)), range(first, last + 1))
        for (size, first, last), (chunk, offset) in zip(tensors, places, strict=True)
    ]
    assert all(span.start % 256 == 0 and span.stop <= chunk_sizes[chunk] for chunk, span, _ in placed)
    for (a_chunk, *a), (b_chunk, *b) in combinations(placed, 2):
        assert a_chunk != b_chunk or any(set(x).isdisjoint(y) for x, y in zip(a, b, strict=True))


def test_a_chain_needs_room_for_two():
    assert place([(1024, i, i + 1) for i in range(100)])[1] == [2048]


def test_an_arena_beyond_one_allocation_takes_several():
    assert place([(1024, 0, 1)] * 5, chunk_limit=2048)[1] == [2048, 2048, 1024]
