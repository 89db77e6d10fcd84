import pickle

import pytest

from sharpcheck.features.ranks import mail


@pytest.mark.parametrize("code", [print, mail.packed, pickle.Pickler])
def test_only_data_is_read(code):
    with pytest.raises(pickle.UnpicklingError, match="not data"):
        mail.unpacked(pickle.dumps(code))
