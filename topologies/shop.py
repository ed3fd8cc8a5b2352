"""The sample shop behind support_router.yaml and hub.yaml. Put calls to your own systems in its place."""

from pathlib import Path

from pydantic import BaseModel

import rigray

REFUNDS = Path("refunds")


class Order(BaseModel):
    order: str
    item: str
    amount: float
    days_since_delivery: int


ORDERS = {
    "ada@example.com": [Order(order="A-1001", item="kettle", amount=39.5, days_since_delivery=12)],
    "li@example.com": [Order(order="A-1002", item="teapot", amount=24.9, days_since_delivery=45)],
}


def list_orders(customer: str) -> list[Order]:
    """List a customer's orders."""
    return ORDERS.get(customer, [])


@rigray.tool(effect="none")
def find_order(customer: str, order: str | None) -> Order | None:
    """Find one of a customer's own orders."""
    return next((found for found in list_orders(customer) if found.order == order), None)


@rigray.tool
def refund_order(order: str) -> Order:
    """Pay an order back. Here that leaves a file under refunds/, and a second refund of one order fails."""
    [found] = [found for orders in ORDERS.values() for found in orders if found.order == order]
    REFUNDS.mkdir(exist_ok=True)
    with open(REFUNDS / f"{found.order}.json", "x") as receipt:
        receipt.write(found.model_dump_json())
    return found
