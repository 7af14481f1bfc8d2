"""What is shipped, made of the build that exists and used from elsewhere: the installed C++ package, and the wheel."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np

import tegula as tg
from manual import BUILD, CHAT_MODEL, PAGES, ROOT, X, blocks, furnish
from serving import Served

TOOLS = Path(sysconfig.get_path("scripts"))
SYSTEM_CXX = shutil.which("g++", path=os.defpath) or TOOLS / "x86_64-conda-linux-gnu-g++"
# A machine with none of our tools, and with no driver for CUDA or Vulkan.
BARE = {"PATH": os.defpath, "CUDA_VISIBLE_DEVICES": "", "VK_DRIVER_FILES": os.devnull}
SYSTEM_LIBRARY = re.compile(r"ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so\.\d")


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=600, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_self_contained(folder, licenses):
    binaries = [path for path in folder.rglob("*") if ".so" in path.name or path.parent.name == "bin"]
    for binary in binaries:
        section = run(TOOLS / "x86_64-conda-linux-gnu-readelf", "--dynamic", binary)
        for name in re.findall(r"NEEDED.*\[(.*)\]", section):
            assert SYSTEM_LIBRARY.fullmatch(name) or name in {path.name for path in binaries}, (binary, name)
        for paths in re.findall(r"PATH.*\[(.*)\]", section):
            assert all(path.startswith("$ORIGIN") for path in paths.split(":")), (binary, paths)

    notice = (licenses / "NOTICE").read_text()
    named = set(re.findall(r"^(\S+)  ", notice, re.M))
    assert {path.parent.name for path in licenses.glob("*/*")} == named
    for library in {match[1] for path in binaries if (match := re.match(r"lib(.*)-\w{8}\.so", path.name))}:
        assert library.removesuffix("-8").replace("_native", "-native") in notice


def assert_does_the_main_job(program, folder):
    environment = BARE | furnish(folder, f"{CHAT_MODEL} model.onnx x.npy")
    devices = run(program, "devices", cwd=folder, env=environment)
    assert re.match(
        r"cpu .*\[auto\]\ncuda +not available: .+\n((vulkan|webgpu) +not available: .*install.*\n){2}", devices
    )

    reply = json.loads(run(program, "generate", CHAT_MODEL, "--prompt", "Hi", "--json", cwd=folder, env=environment))
    model = tg.llm.load(next(folder.glob("hub/*/snapshots/*")), device="cpu")
    assert reply["tokens"] == tg.llm.Session(model).generate("Hi").finish().tokens

    with Served(CHAT_MODEL, program=program, environment=environment, cwd=folder) as server:
        assert (
            server.fetch("/v1/completions", {"prompt": "Hi", "max_tokens": 8})[1]["choices"][0]["text"] == reply["text"]
        )
        assert "<title>Tegula" in server.fetch("/")[1]

    run(program, "run", "model.onnx", "--input", "x=x.npy", "--output", "out", cwd=folder, env=environment)
    np.testing.assert_allclose(np.load(folder / "out" / "y.npy"), np.exp(X) / np.exp(X).sum(1, keepdims=True), 1e-5)
    return environment


def install(folder):
    run(TOOLS / "cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def manual_in_cpp():
    """One program of all the pages' C++. A block's functions and aliases go before its statements."""
    definition = re.compile(
        r"^(?:namespace \w+ =|using ).*\n|^(?!for |if |while )[\w:<>]+ \w+\(.*\{\n(?:.*\n)*?\}\n", re.M
    )
    includes, pages, calls = ["#include <cassert>"], [], []
    for page, path in PAGES.items():
        definitions, statements = [], []
        for block in blocks(page, "cpp"):
            if "int main(" not in block.code:
                includes += re.findall(r"^#include.*", block.code, re.M)
                code = re.sub(r"^#include.*", "", block.code, flags=re.M)
                for match in definition.finditer(code):
                    definitions.append(f'#line {block.line + code.count("\n", 0, match.start())} "{path}"\n{match[0]}')
                rest = definition.sub(lambda match: "\n" * match[0].count("\n"), code)
                statements.append(f'{{\n#line {block.line} "{path}"\n{rest}')
        name = "page_" + re.sub(r"\W", "_", page)
        pages += [f"namespace {name} {{", *definitions, "void run() {", *statements, "}" * len(statements), "}}"]
        calls.append(f"{name}::run();")
    return "\n".join([*includes, *pages, "int main() {", *calls, "}"])


# The application's own allocator and count of exceptions must be the ones that the libraries use.
SHARED_RUNTIME = """
#include <tegula/dtype.h>
#include <tegula/error.h>
#include <cassert>
#include <cstdlib>
#include <exception>

int allocations = 0, unwinding = 0;
void* operator new(std::size_t size) { return ++allocations, std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
struct Guard { ~Guard() { unwinding = std::uncaught_exceptions(); } };

int main() {
  try {
    Guard guard;
    tegula::parse_dtype("float7");
  } catch (const tegula::Error&) {
  }
  assert(allocations > 0 && unwinding == 1 && std::uncaught_exceptions() == 0);
}
"""
MORE_PROGRAMS = """
add_executable(manual manual.cpp)
target_link_libraries(manual PRIVATE Tegula::tegula)
add_executable(runtime runtime.cpp)
target_link_libraries(runtime PRIVATE Tegula::core)
"""


def test_a_project_builds_and_runs_the_manual_on_the_installed_package(tmp_path):
    prefix = install(tmp_path)
    assert_self_contained(prefix, prefix / "share" / "licenses" / "tegula")
    environment = assert_does_the_main_job(prefix / "bin" / "tegula", tmp_path)

    [project], [main] = blocks("getting-started", "cmake"), blocks("getting-started", "cpp")
    (tmp_path / "CMakeLists.txt").write_text(project.code + MORE_PROGRAMS)
    (tmp_path / "main.cpp").write_text(main.code)
    (tmp_path / "manual.cpp").write_text(manual_in_cpp())
    (tmp_path / "runtime.cpp").write_text(SHARED_RUNTIME)
    settings = {"PREFIX_PATH": prefix, "CXX_COMPILER": SYSTEM_CXX, "MAKE_PROGRAM": TOOLS / "ninja"}
    options = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    run(TOOLS / "cmake", "-G", "Ninja", "-B", "build", *options, cwd=tmp_path, env=BARE)
    run(TOOLS / "cmake", "--build", "build", "-j", "1", cwd=tmp_path, env=BARE)

    assert run("build/hello", cwd=tmp_path, env=environment).startswith("30 on cpu\n")
    run("build/manual", cwd=tmp_path, env=environment)
    run("build/runtime", cwd=tmp_path, env=environment)


def declared_functions(node):
    """Each function outside a template, by its mangled name, and whether a library must define it."""
    if node["kind"] in ("NamespaceDecl", "CXXRecordDecl"):
        for child in node.get("inner", []):
            yield from declared_functions(child)
    elif "mangledName" in node:
        inline = node.keys() & {"isImplicit", "explicitlyDefaulted", "explicitlyDeleted", "pure", "init"}
        has_body = any(child.get("kind") == "CompoundStmt" for child in node.get("inner", []))
        yield node["mangledName"], not (inline or has_body)


def demangled(names):
    """Which also gives the variants of a constructor one name."""
    return set(run(TOOLS / "x86_64-conda-linux-gnu-c++filt", input="\n".join(names)).splitlines())


def test_the_libraries_export_what_the_headers_declare_and_no_more():
    source = "".join(f'#include "{header}"\n' for header in sorted(ROOT.glob("include/**/*.h")))
    dump = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=tegula"]
    text = run(TOOLS / "clang", "-std=c++20", f"-I{ROOT}/include", *dump, "-xc++", "-", input=source)
    namespaces = json.loads("[" + text.replace("\n}\n{", "},{") + "]")
    declared = [function for namespace in namespaces for function in declared_functions(namespace)]
    wanted = demangled(name for name, is_in_a_library in declared if is_in_a_library)
    assert "tegula::synchronize(tegula::Device const&)" in wanted

    symbols = run(TOOLS / "x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", *BUILD.glob("lib/*.so"))
    exported = demangled(re.findall(r" [TDBR] (\S+)", symbols))
    assert wanted - exported == set(), "not defined, in an INTERNAL component, or missed by cmake/exports.cmake"
    assert exported - wanted == set(), "private, but with a public function's name and namespace"
    inline = demangled(re.findall(r" [^TDBRA] (\S+)", symbols))
    assert [name for name in inline if not re.match(r"((typeinfo( name)?|vtable) for )?tegula::", name)] == []


def write_fake_cuda(path):
    """A driver with one card, whose every function succeeds."""
    names = set(re.findall(rb"\bcu[A-Z]\w+", Path(tg._core.__file__).read_bytes()))
    results = {"cuDriverGetVersion": 13000, "cuDeviceGetCount": 1, "cuDeviceGetAttribute": 8}
    bodies = {name.decode(): "" for name in names} | {name: f"*out = {value};" for name, value in results.items()}
    source = "".join(f"int {name}(int* out) {{ {body} return 0; }}\n" for name, body in bodies.items())
    run(SYSTEM_CXX, "-shared", "-fPIC", "-o", path, "-xc", "-", input=source, env=BARE)


def test_the_wheel(tmp_path):
    building = os.environ | {"TEGULA_BUILD_DIR": str(BUILD)}
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT, env=building)
    [wheel] = tmp_path.glob(f"tegula-{tg.__version__}-cp312-abi3-manylinux_*.whl")
    assert wheel.stat().st_size < 30e6
    with zipfile.ZipFile(wheel) as archive:
        assert {"tegula/py.typed", "tegula/_core/__init__.pyi"} <= set(archive.namelist())
        metadata = archive.read(f"tegula-{tg.__version__}.dist-info/METADATA").decode()
    assert re.search(r"Requires-Dist: nvidia-cuda-nvrtc.*extra == 'cuda'", metadata)

    # The environment sees our NumPy, so that nothing is downloaded.
    run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(python, "-m", "pip", "install", "--no-index", "--no-compile", wheel, env=BARE)
    [package] = tmp_path.glob("venv/lib/*/site-packages/tegula")
    assert_self_contained(package, package / "licenses")
    environment = assert_does_the_main_job(python.with_name("tegula"), tmp_path)

    script = "".join(block.code for block in blocks("getting-started", "python")) + "print(tg.__file__)"
    assert run(python, "-c", script, cwd=tmp_path, env=environment).endswith(f"{package}/__init__.py\n")

    # An NVRTC that lacks its functions, where the `cuda` extra puts the real one, shows which was loaded.
    write_fake_cuda(tmp_path / "libcuda.so.1")
    (package.parent / "nvidia" / "cu13" / "lib").mkdir(parents=True)
    shutil.copy(tmp_path / "libcuda.so.1", package.parent / "nvidia" / "cu13" / "lib" / "libnvrtc.so.13")
    reasons = "import tegula as tg; print(tg.missing_backends()[0].reason)"
    for command in [(python.with_name("tegula"), "devices"), (python, "-c", reasons)]:
        output = run(*command, env=BARE | {"LD_LIBRARY_PATH": str(tmp_path)})
        assert "/nvidia/cu13/lib/libnvrtc.so.13 is too old" in output
