from minigrad import Value


def differentiate(function, *inputs):
    """The data of `function`'s result, and then the gradient of its sum by each input."""
    values = [Value(x) for x in inputs]
    result = function(*values)
    result.sum().backward()
    return result.data, *(value.grad for value in values)
