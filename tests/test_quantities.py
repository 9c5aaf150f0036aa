import pytest

from berth.api.duration import parse_duration
from berth.api.quantity import MAX_AMOUNT, format_amount, parse_milli


@pytest.mark.parametrize(
    ("text", "milli"),
    [
        ("1", 1000),
        (".5", 500),
        ("1.", 1000),
        ("+250m", 250),
        ("-1.5", -1500),
        ("1n", 1),
        ("-1u", -1),
        ("0.1", 100),
        ("1k", 10**6),
        ("1Ki", 1024_000),
        ("1.5Gi", 1610612736_000),
        ("1E", 10**21),
        ("1E3", 10**6),
        ("1e-2", 10),
        ("9007199254740993", 9007199254740993_000),
        ("100Ei", MAX_AMOUNT * 1000),
        ("1e999999999", MAX_AMOUNT * 1000),
        ("1e-999999999", 1),
    ],
)
def test_quantities_are_exact(text, milli):
    assert parse_milli(text) == milli


@pytest.mark.parametrize("text", ["", "1K", "1ki", "1MB", "1 Gi", " 1", "Gi", "1e", "٣", "1\n"])
def test_a_bad_quantity_is_named(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_milli(text)


def test_amounts_are_written_as_people_do():
    amounts = [
        ("cpu", 4000),
        ("cpu", 1500),
        ("memory", 2**31),
        ("memory", 10**9 + 1),
        ("a/b", 1024),
    ]
    assert [format_amount(*each) for each in amounts] == ["4", "1500m", "2Gi", "1000000001", "1024"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("0s", 0), ("90s", 90), ("1h30m", 5400), ("1.5m250ms", 90.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "1d", "-1s", "1h 30m", 5])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)
