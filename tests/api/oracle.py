"""Random rows and queries, and the pages that SQLite gives for them."""

import json
import sqlite3
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation

NUMBERS = [
    "0", "-0.0", "1", "1.0", "1e1", "10", "2", "23", "23.5", "-1", "-1.2", "-1.23", "-10", "0.1", "0.25", "-0.25",
    "9007199254740992", "9007199254740993", "-9007199254740993", "100",
]  # fmt: skip
TEXTS = [
    "",
    "a",
    "a\0",
    "ab",
    "b",
    "B",
    "23",
    "1.0",
    "true",
    "null",
    "é",
    "\uffff",
    "😀",
    "a,b",
    '"',
    "x" * 700,
    "x" * 701,
]
VALUES = [*NUMBERS, *map(json.dumps, TEXTS), "true", "false", "null", "[1]", '{"z":1}']
OPERANDS = [*NUMBERS, *TEXTS, "false", "5", "-1.21", "aa"]
KEYS = [
    first + second + third
    for first in "abé"
    for second in ["", "\0", ":", "a", "b", "😀"]
    for third in ["", *"\0/123456789xyz"]
]
KEYS = sorted(set(KEYS))
COLUMNS = {"value.mixed": "mixed", "value.few": "few", "value.n": "n", "value.deep.x": "x"}
HOUR = 3_600_000
FIRST_WINDOW = 1_700_000_000_000 // HOUR * HOUR
WINDOWS = 5
COMPARISONS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


def random_row(random):
    fields = {
        "mixed": random.choice(VALUES),
        "few": random.choice(['"open"', '"open"', '"shut"', "true", "1"]),
        "n": str(Decimal(random.randrange(-3000, 3000)) / 100),
        "deep": random.choice([f'{{"x": {random.choice(VALUES)}}}'] * 4 + ["7"]),
    }
    return (
        "{" + ", ".join(f'"{name}": {text}' for name, text in fields.items() if random.random() < 0.85) + "}"
    ).encode()


def stored(value):
    """SQLite orders integers, then texts, then blobs. Numbers are scaled so that they stay exact."""
    if isinstance(value, bool):
        return bytes([value])
    if isinstance(value, int | Decimal):
        return int(value * 100)
    return b"\2" if isinstance(value, list | dict) else value


def readings(operand):
    found = [operand]
    try:
        found.append(stored(Decimal(operand)))
    except InvalidOperation:
        found += [stored(operand == "true")] if operand in ("true", "false") else []
    return found


def rfc3339(millis):
    return datetime.fromtimestamp(millis / 1000, UTC).isoformat().replace("+00:00", "Z")


class Oracle:
    def __init__(self, windowed):
        self.windowed = windowed
        self.database = sqlite3.connect(":memory:")
        self.database.execute("create table rows (key, start, json, mixed, few, n, x, primary key (key, start))")

    def apply(self, key, row, timestamp):
        if row is None:
            self.database.execute("delete from rows where key = ?", [key])
            return
        value = json.loads(row, parse_float=Decimal)
        deep = value.get("deep")
        fields = [value.get("mixed"), value.get("few"), value.get("n"), deep["x"] if isinstance(deep, dict) else None]
        start = timestamp // HOUR * HOUR if self.windowed else 0
        self.database.execute("replace into rows values (?, ?, ?, ?, ?, ?, ?)", [key, start, row, *map(stored, fields)])

    def random_query(self, random):
        """The key in the path or None, the parameters, and the items that all the pages hold."""
        params, where, bound = [], ["true"], []

        def add(name, text, sql, *values):
            params.append((name, text))
            where.append(f"({sql})")
            bound.extend(values)

        for _ in range(random.choice([0, 1, 1, 1, 2, 3])):
            path = random.choice(list(COLUMNS))
            add(path, *self._filter(random, COLUMNS[path]))
        path_key = random.choice(KEYS) if self.windowed and random.random() < 0.15 else None
        if path_key is not None:
            where.append("key = ?")
            bound.append(path_key)
        elif (chance := random.random()) < 0.15:
            prefix = random.choice(KEYS)[: random.randint(1, 2)]
            add("prefix", prefix, "substr(cast(key as blob), 1, ?) = ?", len(prefix.encode()), prefix.encode())
        elif chance < 0.25:
            for name, sign in (("keyFrom", ">="), ("keyTo", "<")):
                add(name, key := random.choice(KEYS), f"key {sign} ?", key)
        elif chance < 0.35:
            keys = random.sample(KEYS, random.choice([1, 3, 40]))
            params += [("key", key) for key in keys[1:]]
            add("key", keys[0], f"key in ({','.join('?' * len(keys))})", *keys)
        if self.windowed:
            for name in random.choice([[], [], ["at"], ["from"], ["to"], ["from", "to"]]):
                time = FIRST_WINDOW + random.randrange(2 * WINDOWS + 1) * HOUR // 2
                sql = {"at": f"? - start between 0 and {HOUR - 1}", "from": "start >= ?", "to": "start < ?"}[name]
                add(name, rfc3339(time), sql, time)
        text, order = self._order(random)
        params += [("order", text)] if text else []
        order = order or ("start desc, " if path_key is not None else "")
        found = self.database.execute(
            f"select key, start, json from rows where {' and '.join(where)} order by {order} key, start", bound
        )
        return path_key, params, [self._item(*row) for row in found]

    def _item(self, key, start, row):
        window = {"window": {"start": rfc3339(start), "end": rfc3339(start + HOUR)}} if self.windowed else {}
        return {"key": key, "value": json.loads(row, parse_float=Decimal), **window}

    @staticmethod
    def _filter(random, column):
        operands = {"few": ["open", "shut", "true", "1"], "n": NUMBERS}.get(column, OPERANDS)
        operator = random.choice(["eq", "eq", "neq", "in", "is", *COMPARISONS])
        operand, no = random.choice(operands), random.choice(["", "", "", "not"])
        if operator == "is":
            operand = random.choice(["null", "not_null", "true", "false"])
            target = {"null": "null", "not_null": "not null", "true": "x'01'", "false": "x'00'"}[operand]
            sql, values = f"{column} is {target}", []
        elif operator in COMPARISONS:
            values = readings(operand)
            types = [{str: "text", int: "integer", bytes: "blob"}[type(value)] for value in values]
            cases = " ".join(f"when '{kind}' then {column} {COMPARISONS[operator]} ?" for kind in types)
            sql = f"case typeof(nullif({column}, x'02')) {cases} end"
        else:
            chosen = random.sample(operands, random.randint(1, 4)) if operator == "in" else [operand]
            if operator == "in":
                operand = "(" + ",".join('"' + each.replace('"', '\\"') + '"' for each in chosen) + ")"
            values = [value for each in chosen for value in readings(each)]
            sql = f"{column} {'not in' if operator == 'neq' else 'in'} ({','.join('?' * len(values))})"
        return f"{no and 'not.'}{operator}.{operand}", f"{no} ({sql})", *values

    def _order(self, random):
        columns = COLUMNS | {"key": "key"} | ({"window.start": "start"} if self.windowed else {})
        texts, sql = [], ""
        for path in random.sample(list(columns), random.choice([0, 0, 1, 1, 1, 2, 3])):
            direction, first = random.choice(["asc", "desc"]), random.random() < 0.2
            texts.append(f"{path}.{direction}{'.nullsfirst' if first else ''}")
            sql += f"{columns[path]} {direction} nulls {'first' if first else 'last'}, "
        return ",".join(texts), sql + ("start desc, " if [text[:8] for text in texts] == ["key.desc"] else "")
