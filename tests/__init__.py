"""The test suite. It is a package so that tests/ stays off sys.path, where tests/nn would shadow `nn`."""

import pytest

pytest.register_assert_rewrite("tests.helpers")
