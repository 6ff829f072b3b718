"""Numba's decorator with the options that every compiled function here shares."""

import hashlib
import inspect
import pickle
import re
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

F = TypeVar("F", bound=Callable[..., Any])


_IMPORT = re.compile(r"^from colonnade\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_ROOT = Path(__file__).parent.parent  # The folder that holds comm, kernels and service.


@cache
def _imports(path: Path) -> frozenset[Path]:
    found = set()
    for module, names in _IMPORT.findall(path.read_text("utf-8")):
        home = _ROOT.joinpath(*module.split("."))
        found |= {home.with_suffix(".py"), *(home / f"{n}.py" for n in re.findall(r"\w+", names))}
    return frozenset(filter(Path.is_file, found))


@cache
def sources_digest(path: Path) -> str:
    """Of all that a function in this file may compile in: what it imports, at any depth."""
    seen, waiting = {path}, [path]
    while waiting:
        waiting += (new := _imports(waiting.pop()) - seen)
        seen |= new
    return hashlib.sha256(b"".join(sorted(each.read_bytes() for each in seen))).hexdigest()


class _FilesByContent(IndexDataCacheFile):  # type: ignore[misc]
    """Numba watches only a function's own file, and numbers its entries in a shared index, which
    processes that compile at once can mix up. Here an entry is named for all that it depends on.
    """

    def _name(self, key: Any) -> str:
        signature, *rest = key
        identity = repr(
            (self._version, self._source_stamp, [str(kind) for kind in signature], rest)
        )
        digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
        return f"{Path(self._index_name).stem}.{digest}.nbc"

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except (OSError, EOFError, pickle.UnpicklingError):  # Absent, or torn by a power cut.
            return None


class _Cache(FunctionCache):  # type: ignore[misc]
    def save_overload(self, signature: Any, data: Any) -> None:
        try:
            super().save_overload(signature, data)
        except OSError:
            _warn_unkept()


@cache
def _warn_unkept() -> None:
    warnings.warn(
        "Colonnade cannot keep its compiled code, so it will compile at every start; "
        "set NUMBA_CACHE_DIR to a writable folder with room",
        stacklevel=1,
    )


def cached(dispatcher: Any) -> Any:
    """Keep a Numba function's compiled code on disk."""
    function = dispatcher.py_func
    try:
        store = dispatcher._cache = _Cache(function)
    except RuntimeError:  # Numba finds no folder that it can write to.
        _warn_unkept()
        return dispatcher
    digest = sources_digest(Path(inspect.getfile(function)))
    store._cache_file = _FilesByContent(store.cache_path, store._impl.filename_base, digest)
    return dispatcher


def jit(function: F) -> F:
    """Compile on first call, cache on disk and release the GIL. Never fast-math."""
    return cast(F, cached(numba.njit(nogil=True, error_model="numpy")(function)))


def plain_array(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Numba would compile again for an array that is read-only, strided or unaligned."""
    return array.astype(dtype or array.dtype, "C", copy=not array.flags.carray)


@intrinsic  # type: ignore[untyped-decorator]
def borrowed(_typing: Any, arguments: Any) -> Any:
    """Nested tuples whose arrays have no owner, so that no step counts references to them."""

    def strip(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for place, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
            stripped = strip(context, builder, part, builder.extract_value(value, place))
            value = builder.insert_value(value, stripped, place)
        return value

    def build(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return strip(context, builder, arguments, values[0])

    return arguments(arguments), build


class _LinkOnly(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only ever linked into a caller's.

    Numba would optimise it and make machine code of it, again at each depth of nested helpers.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        """The outermost caller does."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _HelperCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Helper(CPUDispatcher):  # type: ignore[misc]
    """Has no compiled way in from Python, which would be two more copies for LLVM to optimise."""

    def __call__(self, *arguments: Any) -> Any:
        return self.py_func(*arguments)


def inline(function: F) -> F:
    """For helpers of compiled functions, which LLVM folds into their callers.

    Called from Python, one runs as plain Python.
    """
    options = {"nopython": True, "forceinline": True, "error_model": "numpy"}
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(
        F, _Helper(function, targetoptions=options | unwrapped, pipeline_class=_HelperCompiler)
    )
