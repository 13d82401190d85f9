"""The restoring code, written out as the docs state it and read back from its bits."""

import numpy as np
import pytest

from midifaithful.studies.compare.music import END, ONSET, VELOCITY, sort_notes
from midifaithful.studies.compare.restoring import compute_corrections, count_code_bits, match_notes


def write_numbers(numbers):
    def write_with_order(k):
        digits = [f"{number + 2**k:b}" for number in numbers]
        return f"{k:05b}" + "".join("0" * (len(binary) - k - 1) + binary for binary in digits)

    return min(map(write_with_order, range(32)), key=len) if len(numbers) else ""


def write_list(numbers):
    indexes = np.flatnonzero(numbers)
    sparse = [len(indexes)], np.diff(indexes, prepend=-1) - 1, numbers[indexes] - 1
    return min("0" + write_numbers(numbers), "1" + "".join(map(write_numbers, sparse)), key=len)


def write_signed(numbers):
    return write_list(np.where(numbers < 0, -2 * numbers - 1, 2 * numbers))


def write_corrections(corrections):
    ends = (
        "0" + write_signed(corrections.ends),
        "1" + write_signed(corrections.ends - corrections.onsets),
    )
    return "".join(
        [
            write_list(corrections.spurious),
            *map(write_signed, (corrections.onsets, corrections.velocities, corrections.programs)),
            min(ends, key=len),
            write_numbers([len(corrections.missing)]),
            *map(write_list, corrections.missing.T),
        ]
    )


class BitReader:
    def __init__(self, bits):
        self.bits = bits

    def read_integer(self, count):
        taken, self.bits = self.bits[:count], self.bits[count:]
        return int(taken, 2)

    def read_numbers(self, count):
        k = self.read_integer(5) if count else 0
        return np.array(
            [self.read_integer(2 * self.bits.index("1") + k + 1) - 2**k for _ in range(count)], int
        )

    def read_list(self, count):
        if not self.read_integer(1):
            return self.read_numbers(count)
        (nonzero,), numbers = self.read_numbers(1), np.zeros(count, int)
        indexes = np.cumsum(self.read_numbers(nonzero) + 1) - 1
        numbers[indexes] = self.read_numbers(nonzero) + 1
        return numbers

    def read_signed(self, count):
        zigzag = self.read_list(count)
        return np.where(zigzag % 2, -(zigzag + 1) // 2, zigzag // 2)


def restore_notes(decoded, bits):
    reader = BitReader(bits)
    notes = decoded[reader.read_list(len(decoded)) == 0]
    onsets, velocities, programs = (reader.read_signed(len(notes)) for _ in range(3))
    ends = reader.read_integer(1) * onsets + reader.read_signed(len(notes))
    notes += np.column_stack([onsets, ends, 0 * ends, velocities, programs])
    (count,) = reader.read_numbers(1)
    missing = np.column_stack([reader.read_list(count) for _ in range(5)])
    missing[:, ONSET] = np.cumsum(missing[:, ONSET])
    missing[:, END] += missing[:, ONSET]
    assert reader.bits == ""
    return np.vstack([notes, missing])


def make_notes(rng, count=300):
    notes = rng.integers((0, 1, 60, 1, 0), (20_000, 90, 64, 128, 2), (count, 5))
    notes[:, END] += notes[:, ONSET]
    return sort_notes(notes)


def find_corrections(original, decoded):
    return compute_corrections(original, decoded, match_notes(original, decoded))


@pytest.mark.parametrize("seed", range(12))
def test_code_has_the_counted_length_and_restores_the_notes(seed):
    rng = np.random.default_rng(seed)
    original = make_notes(rng)
    decoded = original[rng.random(len(original)) < (1, 0.9, 0.3, 0)[seed % 4]]
    decoded = decoded + rng.integers(0, 9, decoded.shape) * (
        rng.random(decoded.shape) < seed / 12 + 0.01
    )
    decoded = sort_notes(np.vstack([decoded, make_notes(rng, count=seed % 3 * 5)]))
    corrections = find_corrections(original, decoded)
    bits = write_corrections(corrections)
    assert len(bits) == count_code_bits(corrections)
    assert sorted(restore_notes(decoded, bits).tolist()) == sorted(original.tolist())


def test_code_is_empty_without_loss_and_short_for_one_error():
    original = make_notes(np.random.default_rng(0), count=5000)
    assert count_code_bits(find_corrections(original, original)) == 0
    for field in range(5):
        decoded = original.copy()
        decoded[77, field] += 1
        assert 0 < count_code_bits(find_corrections(original, sort_notes(decoded))) < 250


def test_dropping_two_random_bits_of_velocity_costs_a_little_over_two_bits():
    original = make_notes(np.random.default_rng(0), count=5000)
    decoded = original.copy()
    decoded[:, VELOCITY] = decoded[:, VELOCITY] // 4 * 4 + 2
    assert 2 < count_code_bits(find_corrections(original, decoded)) / 5000 < 3.1


def test_one_note_rounded_onto_its_neighbour_does_not_shift_the_pairs_after_it():
    original = np.array(
        [(onset, onset + 1, 60, 90, 0) for onset in (0, 13, 17, *range(32, 999, 16))]
    )
    decoded = original[:20].copy()
    decoded[1:3, ONSET] = 16
    assert match_notes(original, decoded)[0].tolist() == [*range(20)]
