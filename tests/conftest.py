import gc

from hypothesis import settings

pytest_plugins = ["tests.guard", "tests.lab.fixtures"]

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("repeatable")


def pytest_collection_finish():
    """Thousands of collected tests live to the end of the run, so the garbage collector need not search them."""
    gc.freeze()
