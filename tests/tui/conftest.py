from tests.worker.conftest import work  # noqa: F401
