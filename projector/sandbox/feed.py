"""Made-up sensor readings and badge-ins for the demo, some of them late as real ones are."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

SENSORS, BADGES = "SENSOR.READINGS", "DOOR.BADGEIN"
_PLACES = [
    f"{building}-{floor}-{room}" for building in ("DE", "G", "H") for floor in range(3) for room in range(10, 30)
]


class Feed:
    def __init__(self, address: str) -> None:
        settings: dict[str, Any] = {"bootstrap.servers": address, "log_level": 0}
        admin = AdminClient(settings)
        for created in admin.create_topics([NewTopic(topic, 3) for topic in (SENSORS, BADGES)]).values():
            created.result()
        self._producer = Producer(settings | {"partitioner": "murmur2_random"})
        self._random = random.Random(0)

    def everywhere(self, rounds: int) -> None:
        for place in _PLACES * rounds:
            self._send(place)
        self._producer.flush()

    def somewhere(self) -> None:
        self._send(self._random.choice(_PLACES))
        self._producer.poll(0)

    def _send(self, place: str) -> None:
        chance, now = self._random, datetime.now(UTC)
        reading = {
            "sensortime": f"{now - timedelta(seconds=chance.uniform(0, 300)):%a %b %d %H:%M:%S GMT %Y}",
            "sensorid": place,
            "temperature": round(chance.uniform(19, 25), 1),
            "humidity": chance.randint(41, 58),
        }
        self._producer.produce(SENSORS, json.dumps(reading), place)
        record_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        badge_in = {
            "recordid": record_id,
            "door": place,
            "employee": f"employee-{chance.randint(100, 999)}",
            "badgetime": f"{now - timedelta(seconds=chance.uniform(0, 180)):%Y-%m-%d %H:%M:%S.%f}"[:-3],
        }
        self._producer.produce(BADGES, json.dumps(badge_in), record_id)
