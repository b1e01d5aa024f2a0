import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.model.batching import packed_batches, padded_batches
from sparring.model.packing import Packed, Row

STEM = tuple(range(1000, 3000))


def tokens_read(rows, budget):
    batches = [[rows[index] for index in batch] for batch in packed_batches(rows, budget, 40)]
    return [len(Packed(batch, torch.device("cpu")).tokens) for batch in batches]


def test_a_prompt_longer_than_the_budget_is_read_once_for_its_rows():
    assert tokens_read([Row(STEM, (n,) * 33) for n in range(8)], 1536) == [2000 + 8 * 32]


def test_a_long_instruction_is_read_once_for_several_prompts():
    assert tokens_read([Row(STEM + (n,) * 20) for n in range(6)], 1536) == [2000 + 6 * 20]


def test_the_keys_that_attention_copies_for_each_row_count_against_the_budget():
    batches = list(packed_batches([Row(STEM, (n, n)) for n in range(64)], 1536, 40))
    assert 1 < len(batches) < 8 and max(map(len, batches)) * len(STEM) <= 1536 // 2 * 40


def test_a_prompts_rows_stay_together_where_they_fit():
    rows = [Row((prompt,) * 30, (n,) * 10) for n in range(4) for prompt in range(2)]
    assert list(packed_batches(rows, 120, 40)) == [[0, 2, 4, 6], [1, 3, 5, 7]]


ids = st.builds(lambda token, count: (token,) * count, st.integers(0, 3), st.integers(1, 40))
any_rows = st.lists(st.builds(Row, ids, ids), max_size=20)


@pytest.mark.parametrize("stem", [0, 50])
@settings(max_examples=100, deadline=None, derandomize=True)
@given(any_rows, st.integers(16, 200))
def test_packed_batches_hold_each_row_once_and_exceed_the_budget_only_for_a_long_prompt(stem, rows, budget):
    rows = [Row(STEM[:stem] + row.prompt, row.completion) for row in rows]
    batches = list(packed_batches(rows, budget, 40))
    assert sorted(index for batch in batches for index in batch) == list(range(len(rows)))
    for batch, tokens in zip(batches, tokens_read(rows, budget), strict=True):
        limit = max(budget, len(rows[batch[0]].prompt) + (budget + 1) // 2)
        assert len(batch) == 1 or tokens <= limit * 8 / 7  # a stem of under an eighth is not shared


@settings(max_examples=100, deadline=None, derandomize=True)
@given(any_rows, st.integers(16, 400), st.integers(1, 100))
def test_padded_batches_hold_each_row_once_and_count_every_rows_prompt(rows, budget, predictions):
    batches = list(padded_batches(rows, budget, predictions))
    assert sorted(index for batch in batches for index in batch) == list(range(len(rows)))
    for batch in ([rows[index] for index in batch] for batch in batches if len(batch) > 1):
        assert len(batch) * max(len(row.prompt + row.completion) for row in batch) <= budget
        assert sum(len(row.completion) for row in batch) <= predictions
