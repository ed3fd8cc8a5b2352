"""The functions of the topology under test. An edit changes `version`, which makes a new actor and the same result."""

from benchmarks.chaos.ledger import note


async def prepare(number, ledger, version=0):
    stamp = note(ledger, number, "prepare")
    return {"number": number, "stamp": stamp, "items": [[number, index, stamp] for index in range(2)]}


async def square(item, ledger, version=0):
    number, index, seen = item
    return {"value": (number + index) ** 2, "stamp": note(ledger, number, f"square{index}", seen)}


async def total(parts, ledger, version=0):
    number, doubled, stamp = parts["ask"].split()
    first, second = parts["square"]
    stamp = note(ledger, int(number), "total", stamp, first["stamp"], second["stamp"])
    return {"number": int(number), "amount": int(doubled) + second["value"] - first["value"], "stamp": stamp}
