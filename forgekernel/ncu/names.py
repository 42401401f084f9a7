"""Shorten kernel names, which can be pages of C++ templates."""

import re
from collections.abc import Iterator

_LONGEST = 64

_ANONYMOUS = re.compile(r"(?:\(anonymous namespace\)|<?unnamed>)::")
_TOKEN = re.compile(r"[A-Za-z_][\w$.]*(?:::)?|\d\w*|[<>()\[\]]")
# Literals, back-references and array sizes hold digits that are not the length of a name.
_MANGLED_TOKEN = re.compile(r"L[a-z]n?\d+E|[STA][0-9A-Z]{0,3}_(?:n?\d+E)?|En?\d+E|(\d{1,4})|.", re.DOTALL)

# Launchers whose first template argument is the real kernel.
_WRAPPERS = {"device_kernel", "Kernel", "Kernel2"}
_WRAPPER_NOISE = re.compile(r"enable_\w+|cutlass|flash|gemm|kernel|fmha|conv|device|detail")
# Launchers shared by many operations, where one template argument tells which.
_GENERIC = re.compile(r"\w*elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|kernel|cunn_\w+")
_OPERATION = re.compile(r"Functor|_functor|Ops$|Epilogue$|_kernel|_cuda|KernelImpl|^cublas|^launch_")
_PLUMBING = re.compile(r"gpu_kernel\w*|[AB]?(?:Unary|Binary)Functor|_GLOBAL__N\w*|\w*_internal")
_SUFFIXES = (
    (re.compile(r"^cudnn_generated_(?:fort_native_)?(\w+?)(?:_knob_\w*)?$"), r"cudnn_\1"),
    (re.compile(r"_(?:\d+[cde]+)+\d*$(?<!_[123]d)"), ""),  # Triton 2 appends how each argument was specialised
    (re.compile(r"_(?:warpgroupsize|execute_)\w*$"), ""),
)


def readable_name(name: str) -> str:
    """Return a short name for display. Different kernels may share one, so the archive must not use it as a key."""
    name = name.strip()
    if name.startswith(("Memcpy ", "Memset ")):
        return name[:_LONGEST]
    function, arguments = _parts_of_mangled(name) if name.startswith("_Z") else _parts(_ANONYMOUS.sub("", name))
    short = function or name
    if function in _WRAPPERS:
        short = next((word for word in arguments if not _WRAPPER_NOISE.fullmatch(word)), function)
    elif _GENERIC.fullmatch(function):
        operation = next((word for word in arguments if _OPERATION.search(word) and not _PLUMBING.fullmatch(word)), "")
        short = f"{function}<{operation}>" if operation else function
    for pattern, replacement in _SUFFIXES:
        short = pattern.sub(replacement, short[: 4 * _LONGEST]) or short
    return short if len(short) <= _LONGEST else short[: _LONGEST - 1] + "…"


def _parts(name: str) -> tuple[str, list[str]]:
    """The function's own name, and the names in its template arguments, both without namespaces."""
    if not re.search(r"[<(\[]|::", name):
        return name.removeprefix("void "), []
    function, depth = "", 0
    arguments: list[str] = []
    for token in _TOKEN.findall(name):
        if token == "(" and depth == 0 and function:
            break
        if token in "<([":
            depth += 1
        elif token in ">)]":
            depth = max(depth - 1, 0)
        elif depth == 0:
            # The return type and the namespaces come first, so the last name wins.
            function, arguments = token.removesuffix("::"), []
        elif not token.endswith("::") and not token[0].isdigit():
            arguments.append(token)
    return function, arguments


def _parts_of_mangled(name: str) -> tuple[str, list[str]]:
    """The same for an Itanium-mangled name. Namespaces stay among the arguments."""
    function = ""
    tokens = _mangled_tokens(name)
    for token, is_name in tokens:
        if is_name:
            function = token
            if not name.startswith("_ZN"):
                break
        elif function and token[0] in "IE":
            break
    return function, [token for token, is_name in tokens if is_name]


def _mangled_tokens(name: str) -> Iterator[tuple[str, bool]]:
    position = len("_Z")
    while match := _MANGLED_TOKEN.match(name, position):
        position = match.end() + int(match[1] or 0)
        yield (name[match.end() : position], True) if match[1] else (match[0], False)
