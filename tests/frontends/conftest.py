from tests.passes.conftest import our_backend  # noqa: F401
