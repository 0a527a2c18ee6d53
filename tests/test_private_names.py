"""Nothing outside a package touches its private names: by import, as an attribute, or by overriding one."""

import ast
from collections import defaultdict
from pathlib import Path

from conftest import ROOT

STANDARD = {"_replace", "_fields", "_asdict", "_make", "_max_workers"}  # Of named tuples and executors.


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in STANDARD


def overrides(nodes):
    """Private methods that a class shares with a base in another package."""
    classes = [(path, node) for path, node in nodes if isinstance(node, ast.ClassDef)]
    public = {node.name: (path, node) for path, node in classes if not is_private(node.name)}

    def bases(node):
        for name in {ast.unparse(base).partition("[")[0] for base in node.bases} & (public.keys() - {node.name}):
            yield from (public[name], *bases(public[name][1]))

    def methods(node):
        return {one.name for one in node.body if isinstance(one, ast.FunctionDef) and is_private(one.name)}

    for path, node in classes:
        for home, base in bases(node):
            if home.parent != path.parent:
                yield from (f"{path}:{node.lineno} {name}" for name in methods(node) & methods(base))


def trespasses(sources):
    """`sources` are by path, and a package is a folder. A name that no folder defines is some library's."""
    trees, owners = {path: ast.parse(text) for path, text in sources.items()}, defaultdict(set)
    nodes = [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]
    for path, node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                owners[name].add(path.parent)
            case ast.Name(id=name, ctx=ast.Store()):
                owners[name].add(path.parent)
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
                owners[name].add(path.parent)
    yield from overrides(nodes)
    for path, node in nodes:
        match node:
            case ast.ImportFrom(module=module, names=aliases) if module.startswith("penchant."):
                if Path("src", *module.split(".")).parent != path.parent:
                    yield from (f"{path}:{node.lineno} {one.name}" for one in aliases if is_private(one.name))
            case ast.Attribute(attr=name) | ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(name), *_]):
                if is_private(name) and owners[name] and path.parent not in owners[name]:
                    yield f"{path}:{node.lineno} {name}"


def test_no_private_name_is_used_outside_its_package():
    paths = (path for folder in ("src", "benchmarks", "docs") for path in (ROOT / folder).rglob("*.py"))
    assert list(trespasses({path.relative_to(ROOT): path.read_text("utf-8") for path in paths})) == []


def test_each_kind_of_use_is_found():
    owner = "_LIMIT = 1\nclass A:\n    def _hook(self):\n        self._table = 1"
    user = (
        "from penchant.a.x import _LIMIT\nmodel._table\nself.hook()\nx._LIMIT = 2\ngetattr(model, '_table')\nray._own"
    )
    user += "\nclass B(A[int]):\n    def _hook(self): ..."
    sources = {"src/penchant/a/x.py": owner, "src/penchant/a/y.py": user, "src/penchant/b/z.py": user}
    found = trespasses({Path(path): text for path, text in sources.items()})
    expected = {1: "_LIMIT", 2: "_table", 4: "_LIMIT", 5: "_table", 7: "_hook"}
    assert sorted(found) == [f"{Path('src/penchant/b/z.py')}:{line} {name}" for line, name in expected.items()]
