"""Equation profiles, read back by the real pprof."""

import collections
import re

import jax
import jax.numpy as jnp
import opmem
import pytest
from jax.extend.core import jaxprs_in_params
from support import here, run, run_python


def layer(x):
    for _ in range(20):
        x = jnp.sin(x) * x
    return x


def model(x):
    x, _ = jax.lax.scan(lambda carry, _: (layer(carry), None), x, None, length=3)
    x = jax.lax.cond(x[0] > 0, jax.nn.relu, jnp.cos, x)
    return jax.nn.relu(x).sum()


def walk(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from walk(inner)


@pytest.mark.parametrize("function", [model, jax.grad(model), jax.jit(model)])
def test_pprof_counts_what_a_walk_of_the_jaxpr_does(function, tmp_path):
    x = jnp.ones(1024)
    equations = list(walk(jax.make_jaxpr(function)(x).jaxpr))
    opmem.jax.equation_profile(function, x).export(tmp_path / "p.pb.gz")

    tags = run("pprof", "-tags", tmp_path / "p.pb.gz").stdout
    counts = {name: int(count) for count, name in re.findall(r"(\d+)\.0 \(.*\): (\S+)", tags)}
    assert counts == collections.Counter(equation.primitive.name for equation in equations)

    top = run("pprof", "-top", tmp_path / "p.pb.gz").stdout
    assert "Type: equations" in top
    assert top.split("cum%\n")[1].splitlines()[0].endswith(" layer")

    size = sum(v.aval.size * v.aval.dtype.itemsize for each in equations for v in each.outvars)
    options = ("-top", "-sample_index=output_bytes", "-unit=B")
    assert f"of {size}B total" in run("pprof", *options, tmp_path / "p.pb.gz").stdout


def test_a_nested_equation_has_the_whole_stack():
    profile = opmem.jax.equation_profile(model, jax.ShapeDtypeStruct((1024,), "float32"))
    sine = next(equation for equation in profile if equation.primitive == "sin")
    assert [name for _, name, _ in sine.stack][:3] == ["layer", "model.<locals>.<lambda>", "model"]
    assert sine.output_bytes == 4096


def test_static_arguments_and_random_keys():
    f = jax.jit(lambda key, n: jax.random.split(key, n), static_argnums=1)
    *_, split = opmem.jax.equation_profile(f, jax.random.key(0), 4)
    assert (split.primitive, split.output_bytes) == ("random_split", 32)
    assert "{}:{}".format(*split.stack[0][::2]) == here(-3)


def test_an_export_that_cannot_be_made_says_why(tmp_path):
    profile = opmem.jax.equation_profile(jnp.sin, 1.0)
    with pytest.raises(ValueError, match="only pprof"):
        profile.export(tmp_path / "p", "html")
    with pytest.raises(opmem.Error, match="No such file"):
        profile.export(tmp_path / "missing" / "p.pb.gz")


def test_it_is_there_after_a_plain_import():
    source = "import opmem, sys; opmem.jax.equation_profile; print('jax' in sys.modules)"
    assert run_python(source).stdout == "False\n"
