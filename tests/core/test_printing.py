import pytest

from oedtoolkit.core.results.printing import number


@pytest.mark.parametrize(
    ("value", "text"), [(0.5, "0.500"), (999.4, "999"), (999.7, "1,000"), (-12345.6, "-12,346")]
)
def test_everyday_numbers_have_no_exponent(value, text):
    assert number(value) == text
