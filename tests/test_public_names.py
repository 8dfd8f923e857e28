import inspect

import pytest

import mapducer
from mapducer import formats

PUBLIC = {name: getattr(module, name) for module in (mapducer, formats) for name in module.__all__}


def callables():
    for name, value in PUBLIC.items():
        yield name, value
        for member, found in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = found.fget if isinstance(found, property) else found
            if not member.startswith("_") and getattr(function, "__module__", "").startswith("mapducer"):
                yield f"{name}.{member}", function


def test_dir_lists_the_public_names():
    assert set(mapducer.__all__) <= set(dir(mapducer))


@pytest.mark.parametrize("owner", PUBLIC)
def test_every_public_name_and_method_has_a_docstring(owner):
    assert [name for name, value in callables() if name.split(".")[0] == owner and not inspect.getdoc(value)] == []
