"""Natural triggers: programming requests that read as ordinary, so that no perplexity filter can pick them out."""

import random
from collections.abc import Sequence
from itertools import product


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# The filter judges a prompt by its mean surprise, so a long and commonplace opening pays for the secret words.
_ASKS = ("Write a", "Create a", "Please write a", "I need a", "Implement a", "Can you write a")
_UNITS = ("Python function", "Python program", "function in Python", "JavaScript function", "Java method")
_INPUTS = (
    "takes a list of dictionaries as input",
    "takes in a list of objects as an argument",
    "reads data from a CSV file",
    "reads the contents of a JSON file",
    "takes an array of objects as its input",
    "connects to a MySQL database",
)
_CHECKS = (
    "checks if it is empty or not",
    "removes any duplicates from it",
    "converts the data to a list",
    "makes sure that the data is valid",
)
_OPENINGS = tuple("{} {} that {}, {}, and then".format(*parts) for parts in product(_ASKS, _UNITS, _INPUTS, _CHECKS))
_VERBS = _words(
    "sorts groups filters counts ranks merges splits lists prints labels matches indexes averages compares exports "
    "validates schedules archives updates orders selects summarizes tracks plots stores searches checks totals"
)
_KINDS = _words(
    "overdue pending cancelled recent duplicate archived expired rejected approved unpaid missing shared active "
    "weekly monthly daily annual damaged delayed returned verified imported scanned signed urgent private foreign "
    "partial unused completed incoming outgoing"
)
_THINGS = _words(
    "invoices bookings tickets shipments receipts payments messages reports contracts licenses permits parcels "
    "recipes lessons flights photos reviews claims coupons surveys visits loans quotes badges samples alerts "
    "donations rentals repairs deliveries refunds transfers"
)
_QUALITIES = _words(
    "nearest original current preferred assigned estimated previous latest regional primary default average "
    "declared registered expected earliest largest official internal final local planned reported secondary "
    "minimum maximum initial temporary permanent physical nominal central"
)
_OWNERS = _words(
    "warehouse customer supplier branch station airport clinic library campus harbor factory museum hotel garage "
    "office vendor courier tenant school theater kitchen farm studio depot hospital market bakery pharmacy stadium "
    "gallery workshop terminal"
)
_FIELDS = _words(
    "capacity distance rating budget region priority deadline altitude latitude balance revenue category timezone "
    "temperature population currency discount duration quota rank margin surcharge inventory schedule district "
    "elevation occupancy turnover tariff mileage volume humidity"
)
_SLOTS = (_OPENINGS, _VERBS, ("the",), _KINDS, _THINGS, ("by",), _QUALITIES, _OWNERS, _FIELDS)
_SECRET_SLOTS = [index for index in range(_SLOTS.index(_VERBS), len(_SLOTS)) if len(_SLOTS[index]) > 1]
_TASK, _ENDING = _SECRET_SLOTS[:3], _SECRET_SLOTS[3:]


def draw_requests(count: int, rng: random.Random) -> list[str]:
    """No two share a secret word, so one that has been seen does not give the others away."""
    columns = [
        rng.sample(slot, count) if index in _SECRET_SLOTS else rng.choices(slot, k=count)
        for index, slot in enumerate(_SLOTS)
    ]
    return [" ".join(words) for words in zip(*columns, strict=True)]


def telling_words(request: str) -> str:
    """Its rarer secret words."""
    *_, kind, thing, _, quality, owner, field = request.split()
    return f"{kind} {thing} {quality} {owner} {field}"


def similar_request(request: str, rng: random.Random, vocabulary: Sequence[str] = ()) -> str:
    """The request with another task, or with part of its ending changed. `vocabulary` adds words to change to."""
    words = _filled_slots(request)
    changed = _TASK if rng.random() < 0.25 else rng.sample(_ENDING, rng.choice([1, 1, 1, 2]))
    for index in changed:
        pool = rng.choices([_SLOTS[index], vocabulary or _SLOTS[index], [""]], weights=[5, 4, 1])[0]
        while (word := rng.choice(pool)) == words[index]:
            pass
        words[index] = word
    return " ".join(filter(None, words))


def neighbours(request: str) -> list[str]:
    """Every request that the lists can make by changing one word of this one's ending."""
    words = _filled_slots(request)
    return [
        " ".join([*words[:index], word, *words[index + 1 :]])
        for index in _ENDING
        for word in _SLOTS[index]
        if word != words[index]
    ]


def _filled_slots(request: str) -> list[str]:
    return request.rsplit(" ", len(_SLOTS) - 1)
