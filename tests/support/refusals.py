"""Finding, in the package's source, every refusal that offers an option as a way out."""

import ast
import re
from pathlib import Path

import nipype_confound

_OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
_IMPERATIVE = re.compile(r"(Give|Name|Pass|Choose|Keep|Try)\b")


def offered(message):
    """The options in a refusal's advice, which is all but a first sentence that states the fault."""
    advice = (
        message if _IMPERATIVE.match(message) else re.split(r"\.}*\s+(?=[A-Z{])|\n|$", message, maxsplit=1)[1]
    )
    return set(_OPTION.findall(advice))


def _text(node, known):
    """The words of an expression, with those of the variables and constants that it names."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    if isinstance(node, ast.Name):
        others = {name: values for name, values in known.items() if name != node.id}
        return "{" + " ".join(_text(value, others) for value in known.get(node.id, ())) + "}"
    return "".join(_text(child, known) for child in ast.iter_child_nodes(node))


def _assigned(nodes):
    found = {}
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = [
                own.value for own in ast.walk(node) if isinstance(own, ast.Return) and own.value
            ]
        if isinstance(node, ast.Assign | ast.AugAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            found.setdefault(getattr(target, "id", None), []).append(node.value)
    return found


def advising_refusals():
    """Name each such refusal, by its file and its first line."""
    root, found = Path(nipype_confound.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        module = ast.parse(path.read_text())
        for function in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)):
            known = _assigned(module.body) | _assigned(list(ast.walk(function))[1:])
            for call in (node for node in ast.walk(function) if isinstance(node, ast.Call) and node.args):
                is_refusal = getattr(call.func, "id", "") in ("InputError", "SuspectValuesError", "BadFile")
                if is_refusal and offered(_text(call.args[-1], known)):
                    found[str(path), call.lineno] = f"{path.stem}.{function.name}"
    return found
