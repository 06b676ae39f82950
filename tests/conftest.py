from hypothesis import settings

pytest_plugins = ["tests.guard", "tests.lab.fixtures"]

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("repeatable")
