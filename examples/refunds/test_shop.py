"""The shop's own tests: pytest examples/refunds"""

from pathlib import Path

import pytest
from shop_sim import FIXED, REFUNDS

from sharness_sim import check_regression

DOUBLE_REFUND = Path(__file__).with_name("double-refund.json")


def test_the_double_refund_stays_fixed():
    check_regression(FIXED, DOUBLE_REFUND, nearby=5)


def test_the_regression_check_catches_the_old_clerk(tmp_path):
    with pytest.raises(AssertionError, match="an order is refunded once"):
        check_regression(REFUNDS, DOUBLE_REFUND, out=tmp_path, shrink_seconds=0)
