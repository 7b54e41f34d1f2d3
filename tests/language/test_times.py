import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from projector.language.times import MAX_TIME, MIN_TIME, find_zone, format_time, parse_time
from projector.language.values import BadValue

MOMENT = 1_732_801_629_000  # 2024-11-28T13:47:09Z
PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("value", "offset"),
    [
        ("2024-11-28T13:47:09Z", 0),
        ("2024-11-28t13:47:09z", 0),
        ("2024-11-28 13:47:09Z", 0),
        ("2024-11-28 13:47:09 UTC", 0),
        ("2024-11-28T08:17:09-05:30", 0),
        ("2024-11-28T14:47:09+0100", 0),
        ("2024-11-28T22:47:09+09:00[Asia/Tokyo]", 0),
        ("2024-11-28T13:47:09.999999999Z", 999),
        ("2024-11-28T13:47:60Z", 50_000),
        ("2024-11-28T13:47Z", -9000),
        ("2024-11-28 14:47:09.25", 250),
        ("2024-11-28T14:47:09", 0),
        ("Thu Nov 28 13:47:09 GMT 2024", 0),
        ("Thu Nov 28 14:47:09 CET 2024", 0),
        ("Thu Nov 28 05:47:09 PST 2024", 0),
        ("Thu Nov 28 19:17:09 GMT+05:30 2024", 0),
        (MOMENT, 0),
        (str(MOMENT), 0),
        (Decimal(MOMENT) + Decimal("0.9"), 0),
    ],
)
def test_forms(value, offset):
    assert parse_time(value, PARIS) == MOMENT + offset


@pytest.mark.parametrize(
    ("value", "cause", "hint"),
    [
        ("01/02/2024 10:00", "AmbiguousTime", "day or its month"),
        ("20241128", "AmbiguousTime", "epochSeconds"),
        ("1732801629", "AmbiguousTime", "epochSeconds"),
        ("Thu Nov 28 13:47:09 IST 2024", "AmbiguousTime", "timeZone"),
        ("2024-11-28", "InvalidTime", "parseTime"),
        ("2024-W48-4T13:47:09", "InvalidTime", "parseTime"),
        ("2024-11-28T13:47:09[Asia/Tokyo]", "InvalidTime", "parseTime"),
        ("2024-02-30T13:47:09Z", "InvalidTime", "does not exist"),
        ("", "InvalidTime", "RFC 3339"),
        (True, "InvalidTime", "a boolean"),
        (None, "InvalidTime", "null"),
        (MOMENT * 1000, "InvalidTime", "nanoseconds"),
        (Decimal("1e999999"), "InvalidTime", "9999"),
        ("0001-01-01T00:00:00+01:00", "InvalidTime", "9999"),
    ],
)
def test_refusals_name_their_cause(value, cause, hint):
    with pytest.raises(BadValue, match=hint) as caught:
        parse_time(value, UTC)
    assert caught.value.cause == cause


def test_the_zone_settles_an_ambiguous_abbreviation():
    assert parse_time("Thu Nov 28 19:17:09 IST 2024", ZoneInfo("Asia/Kolkata")) == MOMENT
    assert parse_time("Thu Nov 28 07:47:09 CST 2024", ZoneInfo("America/Chicago")) == MOMENT
    assert parse_time("Thu Nov 28 21:47:09 CST 2024", ZoneInfo("Asia/Shanghai")) == MOMENT


def test_clock_changes():
    assert format_time(parse_time("2024-10-27 02:30:00", PARIS)) == "2024-10-27T00:30:00Z"
    assert format_time(parse_time("Sun Oct 27 02:30:00 CET 2024", PARIS)) == "2024-10-27T01:30:00Z"
    assert format_time(parse_time("2024-03-31 02:30:00", PARIS)) == "2024-03-31T01:30:00Z"


def test_times_before_the_epoch_round_down():
    assert parse_time("1969-12-31T23:59:59.9995Z", UTC) == parse_time(Decimal("-0.5"), UTC) == -1


def test_formatting_round_trips():
    rng = random.Random(1)
    for millis in [MIN_TIME, MAX_TIME, 0, *(rng.randint(MIN_TIME, MAX_TIME) for _ in range(2000))]:
        text = format_time(millis)
        assert datetime.fromisoformat(text) == datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)
        assert parse_time(text, PARIS) == millis
    assert format_time(MOMENT + 5) == "2024-11-28T13:47:09.005Z"


@pytest.mark.parametrize("name", ["Mars/Olympus", "Europe", "localtime", "../UTC", "zone.tab", ""])
def test_unknown_zones(name):
    with pytest.raises(BadValue, match="IANA"):
        find_zone(name)
