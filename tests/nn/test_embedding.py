import numpy as np
import pytest

from minigrad import Value, nn


@pytest.mark.parametrize("form", [list, np.uint8, np.float32, Value])
def test_rows_are_looked_up_and_their_gradients_added(form):
    table, indices = nn.Embedding(4, 2, seed=0, dtype=np.float32), [[0, 3, 0], [1, 0, 3]]
    vectors = table(form(indices))
    assert np.all(vectors == table.weight.data[indices]) and vectors.dtype == np.float32
    flat = nn.Flatten()(vectors)
    flat.sum().backward()
    assert flat.shape == (2, 6)
    assert table.weight.grad[:, 0].tolist() == [3, 1, 0, 2]
    assert (table(1).shape, list(table.state_dict())) == ((2,), ["weight"])


@pytest.mark.parametrize("index", [-1, 4, 0.5])
def test_an_index_outside_the_table_is_refused(index):
    with pytest.raises(ValueError, match=f"from 0 to 3, got {index}"):
        nn.Embedding(4, 2)([0, index])
