import polars as pl
import pytest

from batch_layer.runtime.engine import Engine
from upswell.core.errors import Unavailable, UpswellError


def test_an_error_keeps_its_type_through_every_shuffle(spark):
    def scatter(task):
        yield task, {"rows": pl.DataFrame({"n": [task]})}
        if task:
            raise Unavailable("Error: away")

    with pytest.raises(Unavailable, match=r"^Error: away$"):
        Engine(lambda: spark).exchange([0, 1], scatter, 2, lambda *_: 0, relay=lambda *block: [block])


def test_any_other_fault_is_named_without_its_stack_trace(spark):
    with pytest.raises(UpswellError, match=r"^A Spark job failed: ZeroDivisionError.*again\.$"):
        Engine(lambda: spark).run([0], lambda task: 1 / task)
