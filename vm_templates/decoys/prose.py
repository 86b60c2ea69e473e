"""Office prose and ledger rows to fill decoys with. ASCII only, and safe in XML and PDF strings."""

from random import Random

_WHO = [
    "The board", "Our supplier", "The finance team", "The landlord", "Head office", "The auditor",
    "The bank", "The client", "The insurer", "Each department", "The contractor", "The committee",
    "Purchasing",
]  # fmt: skip
_DID = [
    "approved", "will review", "has queried", "asked for", "signed off", "postponed", "must confirm",
    "sent back", "is preparing", "objected to", "has paid", "expects", "withdrew", "agreed to extend",
    "could not find",
]  # fmt: skip
_WHAT = [
    "the revised budget", "a second quotation", "last year's accounts", "the maintenance contract",
    "the deposit", "our travel claims", "the delivery schedule", "an updated forecast",
    "the pension statement", "the lease", "two open invoices", "the stock count", "a written warranty",
    "the training plan", "the tax return",
]  # fmt: skip
_WHEN = [
    "before the quarter ends", "at Monday's meeting", "in March", "after the audit", "within thirty days",
    "by Friday", "once prices are known", "earlier than planned", "in October", "without further comment",
]  # fmt: skip
_ITEMS = [
    "Rent", "Software", "Fuel", "Postage", "Catering", "Repairs", "Insurance", "Hotel", "Printing",
    "Telephone", "Consulting", "Electricity", "Furniture", "Freight",
]  # fmt: skip
HEADINGS = ("Date", "Reference", "Item", "Quantity", "Amount")


def sentence(rng: Random) -> str:
    number = rng.randrange(10**10)
    details = (f", under reference {number % 999_983}", f", for a total of {number % 899_981 / 100:.2f}", "")
    return (
        f"{rng.choice(_WHO)} {rng.choice(_DID)} {rng.choice(_WHAT)} {rng.choice(_WHEN)}{details[number % 3]}."
    )


def paragraphs(rng: Random, size: int) -> list[str]:
    """Paragraphs of just over `size` characters in all."""
    written = []
    while size > 0:
        written.append(" ".join(sentence(rng) for _ in range(min(rng.randint(2, 6), 1 + size // 100))))
        size -= len(written[-1])
    return written


def ledger(rng: Random, rows: int) -> list[tuple[str, str, str, int, float]]:
    year, first = rng.randint(2018, 2020), rng.randrange(10_000, 900_000)
    return [
        (
            f"{year}-{1 + row * 12 // rows:02}-{1 + row * 336 // rows % 28:02}",
            f"INV-{first + row}",
            rng.choice(_ITEMS),
            1 + rng.getrandbits(5),
            rng.getrandbits(18) / 100,
        )
        for row in range(rows)
    ]
