from numba import njit

from nextword_cli.compiling import announcing_compiles


def test_compiling_is_announced_once_and_only_when_it_happens(capsys):
    double = njit(lambda value: 2 * value)
    with announcing_compiles():
        double(1), double(1.5)
    assert capsys.readouterr().err.count("Compiling") == 1

    with announcing_compiles():
        double(2)
    assert not capsys.readouterr().err
