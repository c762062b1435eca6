from nextword.jit import cached_jit, helper

uncached_kernel = cached_jit(allocates=False, cache=False)


@helper
def scaled(value, factor):
    return value * factor


@helper
def picked(pair, index):
    return pair[index]


def test_a_helper_is_compiled_once_for_all_its_constant_arguments():
    @uncached_kernel
    def polynomial(value):
        return scaled(value, 2) + scaled(value, 3) + scaled(5, value)

    assert polynomial(7) == 70
    assert len(scaled.signatures) == 1


def test_a_helper_that_needs_its_constant_still_gets_it():
    @uncached_kernel
    def second(value):
        return picked((True, value), 1)

    assert second(2.5) == 2.5
