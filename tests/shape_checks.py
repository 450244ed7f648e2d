"""Enforces the package's jaxtyping annotations during the tests.

Every function that annotates an array is wrapped as it is imported. The wrapper checks the shapes
of the arguments and the result, and that axes of one name have one length. It does not check the
kind of array, since NumPy arrays, JAX arrays and tracers all go through the same code.
"""

import ast
import functools
import inspect
import re
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import UnionType
from typing import Any, Union, get_args, get_origin

import jax
from jaxtyping import AbstractArray, Shaped, jaxtyped

ANNOTATES_AN_ARRAY = re.compile(r"\b(Bool|Float|Int|Shaped)\[")


def shape_of(annotation):
    """Returns an annotation that accepts any array of the annotated shape, or None."""
    is_union = get_origin(annotation) in (Union, UnionType)
    for option in get_args(annotation) if is_union else [annotation]:
        if isinstance(option, type) and issubclass(option, AbstractArray):
            return Shaped[Any, option.dim_str]
    return None


def checked(function):
    signature = inspect.signature(function)
    shapes = {name: shape_of(kind) for name, kind in function.__annotations__.items()}
    shapes = {name: shape for name, shape in shapes.items() if shape}

    @jaxtyped(typechecker=None)
    def check(values):
        for name, shape in shapes.items():
            value = values.get(name)
            is_array = hasattr(value, "shape") and hasattr(value, "dtype") and not is_key(value)
            assert not is_array or isinstance(value, shape), (
                f"{function.__qualname__}: {name} has the shape {value.shape}, "
                f"not '{shape.dim_str}'"
            )

    @functools.wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)  # It comes first, as bad input has errors of its own.
        check(signature.bind(*args, **kwargs).arguments | {"return": result})
        return result

    return call if shapes else function


def is_key(value):
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


class CheckingLoader(SourceFileLoader):
    def get_code(self, name):
        tree = ast.parse(self.get_source(name))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                annotations = ast.unparse(node.args) + ast.unparse(node.returns or ast.Pass())
                if ANNOTATES_AN_ARRAY.search(annotations):
                    decorator = ast.Name("__check_shapes__", ast.Load())
                    node.decorator_list.append(ast.copy_location(decorator, node))
        return compile(tree, self.path, "exec")

    def exec_module(self, module):
        module.__check_shapes__ = checked
        super().exec_module(module)


class CheckingFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if not name.startswith("jaxdeleg."):
            return None
        if (spec := super().find_spec(name, path, target)) and spec.origin:
            spec.loader = CheckingLoader(name, spec.origin)
        return spec


def install():
    sys.meta_path.insert(0, CheckingFinder)
