"""A header that NVRTC cannot read stops nothing unless device code needs it, and never changes what that means."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import kt
from kt.runtime.build.extern import skipped
from kt.runtime.sources import files
from support import needs_nvrtc

pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("error")]
needs_toolkit = pytest.mark.skipif("not files.find('cuda.h', files.nvidia_dirs())", reason="no toolkit's headers")
OUT = np.zeros(1, np.int32)


def kernel(value):
    return f"\n__global__ void k(int* out) {{ *out = {value}; }}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, headers={}, name="k", **options):  # noqa: B006
        for path, content in {"k.cu": text, **headers}.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_text(content)
        return kt.load_cuda(tmp_path / "k.cu", **options).kernel(name, block=1)

    return load


def stored(ptx):
    """The constant that a kernel stores."""
    (value,) = re.findall(
        r"(?:mov\.[bu]32\s+%r\d+|st\.global\.[bu]32\s+\[%rd\d+\]), (-?\d+);",
        ptx.partition(".entry _Z1k")[2].partition("\n}")[0],
    )
    return int(value)


def result(function):
    return stored(function.emit(OUT, arch="sm_90", stage="ptx"))


@pytest.mark.parametrize(
    "header",
    ["<strings.h>", "<typeinfo>", "<nvtx3/nvToolsExtCudaRt.h>", "<thrust/for_each.h>", "<sys/resource.h>", "<GL/gl.h>"]
    + ["<never/heard/of.hpp>", "<cuda_gl_interop.h>", "HEADER"],
)
def test_a_header_that_only_host_code_needs(load, header):
    host = "lib::Timer timer;\nint main() { lib::start(timer); k<<<1, 1>>>(0); }"
    assert result(load(f"#define HEADER <absent.h>\n#include {header}{kernel(7)}{host}")) == 7


# Each stores 7.
KEPT = {
    "a struct with host methods": "struct P { int x, y; std::string name() const; void show() { std::cout << x; } };"
    + kernel("sizeof(P) - 1"),
    "initialisers": "struct P { int a, b; P(Lib l) : a{l.a}, b(2) {} __device__ P() : a{3}, b(4) {} };"
    + kernel("P().a + P().b"),
    "a virtual function": "struct P { virtual void show() { std::cout << 1; } };" + kernel("sizeof(P) - 1"),
    "another kernel that needs the header": "__global__ void j(lib::half* x) {}\n__global__ void i() { lib::f(); }"
    + kernel(7),
    "a device function that is not called": "__device__ int f(int) { return lib::f(); }\n"
    + "__device__ int f(float) { return 7; }"
    + kernel("f(1.f)"),
    "a template that fails for the host": "template <class T> __host__ __device__ int f(T x) { return x + 1; }\n"
    + "struct S {};\ninline __host__ __device__ int g() { return f(S()); }"
    + kernel("f(6)"),
    "branches with unbalanced braces": "#ifdef _WIN32\nint wmain() {\n#else\nint main() {\n#endif\n lib::f(); }"
    + kernel(7),
    "a macro for a kernel and its launcher": "#define BOTH(name, n) __global__ void name(int* out) { *out = n; } \\\n"
    + "  void run_##name(lib::Tensor t) { name<<<1, 1>>>(t.data()); }\nBOTH(j, 6) BOTH(k, 7)",
    "unknown macros": 'MODULE(a, m) { m.def("f"); }\nREGISTER(x)\nREGISTER(y)\n__device__ int f() { return 7; }'
    + kernel("f()"),
    "a macro's namespace": "#define BEGIN namespace a {\n#define END }\nBEGIN\nlib::T t;\nconstexpr int n = 7;\nEND"
    + kernel("a::n"),
    "a type inside a host class": "class H { public: struct P { int x[2]; }; H(); virtual void f(lib::T);"
    " lib::T t; P p; };\nH::H() {}" + kernel("sizeof(H::P) - 1"),
    "a type inside a derived class": "struct B { lib::T t; };\nstruct H : B { enum { n = 7 }; H(B&); };"
    + kernel("H::n"),
    "a class that is only declared": "template <int> struct A;\ntemplate <> struct A<1> {};" + kernel(7),
    "a host operator": "template <class T> struct V {};\ntemplate <> std::ostream& operator<<(std::ostream&, V<int>) {}"
    + kernel("sizeof(V<int>) + 6"),
    "all on one line": "lib::T é; /* é */ constexpr int n = 7; lib::U u;" + kernel("n").strip(),
    "a local that is named like host code": "std::vector<int> data;\nusing std::count;\nint n(lib::T);\n"
    + "__global__ void k(int* data) { int count = 3, n = 4; *data = count + n; }",
    "a test in host code": "void f() {\n#if LIB_AT_LEAST(3)\n lib::g();\n#endif\n}\n#ifndef LIB\n#error no lib\n#endif"
    + kernel(7),
    "a test of the compiler": "__device__ int f() {\n#if _MSC_VER || __HIPCC__ || __GLIBCXX__\nreturn 1;\n#endif\n"
    + "return 7; }"
    + kernel("f()"),
    "an exported host function": "LIB_API int n(int);\n__global__ void k(int* out) { int n = 7; *out = n; }",
    "a macro that is put aside and back": '#pragma push_macro("min")\n#undef min\n#pragma pop_macro("min")'
    + kernel("min(7, 8)"),
    "a test before the header": kernel("N"),
    "lines that a generator numbered": '#line 100 "other.y"\nlib::T t;\nconst lib::T u;' + kernel(7),
    "many errors": "".join(f"const lib::T t{n};\n" for n in range(300)) + kernel(7),
}


@pytest.mark.parametrize("case", KEPT)
def test_what_device_code_uses_is_kept(load, case):
    assert result(load(f"#ifndef N\n#define N 7\n#endif\n#include <lib.h>\n#include <iostream>\n{KEPT[case]}")) == 7


WORSE = "__device__ int f(double) { return 2; }\n"
REFUSED = {
    "an overload that a macro marks": (WORSE + "LIB_HD int f(int) { return 1; }" + kernel("f(1)"), "`f` may mean"),
    "an overload by a macro": (WORSE + "LIB_OVERLOAD(f)" + kernel("f(1)"), "`f` may mean"),
    "a marked overload in a branch": (
        WORSE + "#define HD __device__\n#ifdef V\nHD int f(int) { return 1; }\n#endif" + kernel("f(1)"),
        "tests V",
    ),
    "a marked constructor": ("struct P { int x = 1; LIB_HD P() : x(2) {} };" + kernel("P().x"), "`P` may mean"),
    "a marked destructor": ("struct P { int* x; LIB_HD ~P() { ++*x; } };" + kernel("*P{out}.x"), "`P` may mean"),
    "a field's attribute": ("struct P { int a; float x LIB_ALIGN(16); };" + kernel("sizeof(P)"), "uses `P`"),
    "fields by a macro": ("struct P { int a; LIB_FIELDS(b); };" + kernel("sizeof(P)"), "uses `P`"),
    "fields before a method": ("struct P { int a;\nLIB_FIELDS\nvoid show(); };" + kernel("sizeof(P)"), "uses `P`"),
    "a type that hides CUDA's": (
        "namespace a { typedef lib::I uint; constexpr int n = sizeof(uint); }" + kernel("a::n"),
        "`uint` may mean",
    ),
    "a type of another width": ("typedef unsigned long uint32_t;" + kernel("sizeof(uint32_t)"), "`uint32_t` may mean"),
    "a namespace in a branch": (
        "namespace a { const int n = 1; }\nnamespace b { const int n = 2; }\n"
        "#ifdef V\nusing namespace a;\n#else\nusing namespace b;\n#endif" + kernel("n"),
        "tests V",
    ),
    "packing in a branch": (
        '#ifdef V\n_Pragma("pack(1)")\n#endif\nvoid f();\nstruct P { char c; int x; };' + kernel("sizeof(P)"),
        "tests V",
    ),
    "a macro that is restored": (
        '#define N 1\n#pragma push_macro("N")\n#undef N\n#define N 2\n#pragma pop_macro("N")' + kernel("N"),
        r"k.cu\(6\): NVRTC ignores `#pragma pop_macro`",
    ),
    "a function": (kernel("lib::f()"), "may need <lib.h>"),
    "a type through an alias": ("typedef lib_int T;\ntypedef T U;" + kernel("U(1)"), "lib_int.*may need <lib.h>"),
    "a parameter": ("__global__ void k(lib_int* x) {}", "lib_int.*may need <lib.h>"),
    "the better overload's body": (
        "__device__ int f(int) { return lib_f(); }\n__device__ int f(double) { return 2; }" + kernel("f(1)"),
        "lib_f.*may need <lib.h>",
    ),
    "the better overload's head": (
        "__device__ int f(lib_int) { return 1; }\n__device__ int f(double) { return 2; }" + kernel("f(1)"),
        "`f` may mean something else.*may need <lib.h>",
    ),
    "an operator": (
        "struct V {};\n__device__ int operator+(V, lib_int) { return 1; }\n"
        "__device__ int operator+(V, double) { return 2; }" + kernel("V() + 1"),
        "`V` may mean something else",
    ),
    "a method's overload": (
        "struct V { __device__ int f(lib_int) { return 1; }\n__device__ int f(double) { return 2; } };"
        + kernel("V().f(1)"),
        "`f` may mean something else",
    ),
    "a specialisation": (
        "template <class T> struct W { enum { n = 1 }; };\ntemplate <class T> struct W<T*> { enum { n = LIB_N }; };"
        + kernel("W<int*>::n"),
        "`W` may mean something else",
    ),
    "a specialisation by a macro": (
        "template <class T> struct W { enum { n = 1 }; };\nLIB_SPECIALISE(W, int)" + kernel("W<int>::n"),
        "`W` may mean something else",
    ),
    "an inner name": (
        "const int n = 1;\nnamespace a { const int n = LIB_N;\n__device__ int f() { return n; } }" + kernel("a::f()"),
        "`n` may mean something else",
    ),
    "a name that hides CUDA's": (
        "namespace a { using lib::min;\n__device__ int f() { return min(1, 2); } }" + kernel("a::f()"),
        "`min` may mean something else",
    ),
    "a field": ("struct P { int x; lib::Handle h; };" + kernel("sizeof(P)"), "may need <lib.h>"),
    "a virtual function": ("struct P { virtual void f(lib::T); };" + kernel("sizeof(P)"), "may need <lib.h>"),
    "a field of a base": (
        "struct B { lib::T t; };\nstruct P : B { enum { n = sizeof(B) }; };" + kernel("P::n"),
        "<lib.h>",
    ),
    "a derived class": ("struct B { lib::T t; };\nstruct P : B {};" + kernel("sizeof(P)"), "uses `B`.*<lib.h>"),
    "an alignment": ("LIB_ALIGN(16) struct P { int x; };" + kernel("sizeof(P)"), "may need <lib.h>"),
    "fields in a header": ("struct P { int x;\n#include <fields.h>\n};" + kernel("sizeof(P)"), "part of a.*<fields.h>"),
    "a default": ("#ifndef N\n#define N 4\n#endif" + kernel("N"), r"k.cu\(2\): this tests N.*<lib.h>"),
    "a branch in the kernel": (kernel("1\n#ifdef FAST\n+ 1\n#endif\n"), "tests FAST"),
    "a value": ("#if V > 2\ntypedef double T;\n#else\ntypedef float T;\n#endif" + kernel("sizeof(T)"), "tests V"),
    "a later branch": ("#if 0\n#elif V\n#define N 1\n#else\n#define N 2\n#endif" + kernel("N"), "tests V"),
    "through a macro": ("#define NEW (V > 2)" + kernel("1\n#if NEW\n+ 1\n#endif\n"), "tests V"),
    "through another test": ("#ifdef V\n#define NEW\n#endif" + kernel("1\n#ifdef NEW\n+ 1\n#endif\n"), "tests V"),
    "a field in a branch": ("struct P { int x;\n#ifdef V\nint y;\n#endif\n};" + kernel("sizeof(P)"), "tests V"),
    "an empty macro": (
        "#ifdef V\n#define A alignas(8)\n#else\n#define A\n#endif\nstruct A P {};" + kernel("sizeof(P)"),
        "tests V",
    ),
    "an overload in a branch": (
        "__device__ int f(double) { return 2; }\n#ifdef V\n__device__ int f(int) { return 1; }\n#endif"
        + kernel("f(1)"),
        "tests V",
    ),
    "a header in a branch": (
        '__device__ int f(double) { return 2; }\n#ifdef V\n#include "f.h"\n#endif' + kernel("f(1)"),
        "tests V",
    ),
    "a pasted name": (
        "#ifdef V\n#define N1 1\n#else\n#define N1 2\n#endif\n#define N(i) N##i" + kernel("N(1)"),
        "tests V",
    ),
    "the project's own header": (
        'template <class T> struct W { enum { n = 1 }; };\n#include "more.h"' + kernel("W<int>::n"),
        'may overload or specialise `W`.*"more.h"',
    ),
    "an assertion": ('static_assert(sizeof(int) == 8, "too narrow");' + kernel(1), "too narrow"),
    "an #error": ("#ifndef __HIPCC__\n#error only for HIP\n#endif" + kernel(1), "only for HIP"),
    "the standard library": (
        "#include <map>\n#include <vector>" + kernel("std::vector<int>().size()"),
        "need <vector>",
    ),
    "dynamic parallelism": (
        "__global__ void j() {}\n__global__ void k(int*) { j<<<1, 1>>>(); }",
        "dynamic parallelism",
    ),
    "a texture reference": ("texture<int, 1> t;" + kernel("tex1Dfetch(t, 0)"), "texture and surface references"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_device_code_needs_or_may_need_is_named(load, case):
    text, message = REFUSED[case]
    with pytest.raises(kt.CompileError, match=f"(?s){message}"):
        load(f"#include <lib.h>\n{text}", {"f.h": "__device__ int f(int) { return 1; }"})


def test_the_user_can_settle_a_doubt(load):
    text = '#include "config.h"\n#ifndef N\n#define N 4\n#endif' + kernel("N")
    with pytest.raises(kt.CompileError, match=r"include_dirs=.*host_headers=\['config.h'\]"):
        load(text)
    with pytest.warns(RuntimeWarning, match="config.h"):
        assert result(load(text, defines={"N": 5})) == 5
    assert result(load(text, host_headers=["config.h"])) == 4


@pytest.mark.parametrize("header", ["timer.h", "../../up.h"])
def test_a_missing_header_of_the_projects_is_a_warning(load, header):
    text = f'#include "{header}"\n__device__ int f(int x) {{ return x; }}{kernel("f(7)")}lib::Timer timer;'
    with pytest.warns(RuntimeWarning, match=f'cannot find "{header}".* macro, overload or #pragma'):
        assert result(load(text)) == 7


def test_a_header_that_only_nvcc_would_find(load, tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path / "system"))
    headers = {"system/f.h": "__device__ int f(int) { return 1; }", "system/real.h": "#define float double"}
    with pytest.raises(kt.CompileError, match="may overload or specialise `f`"):
        load("#include <f.h>\n__device__ int f(double) { return 2; }" + kernel("f(1)"), headers)
    text = "#include <real.h>" + kernel("sizeof(float)")
    with pytest.warns(RuntimeWarning, match="cannot find <real.h>.* add .*system to include_dirs="):
        load(text)
    assert result(load(text, include_dirs=[tmp_path / "system"])) == 8


@pytest.mark.parametrize("line", ['#include \\\n "f.h"', "#define S(x) #x\n#include S(f.h)", '#include "{}/f.h"'])
def test_other_ways_to_name_a_header(load, tmp_path, line):
    headers = {"f.h": "#include <vector>\nstd::vector<int> v;\n__device__ int f(int) { return 7; }"}
    assert (
        result(load(f"{line.format(tmp_path)}\n__device__ int f(double) {{ return 2; }}{kernel('f(1)')}", headers)) == 7
    )


def test_a_default_is_no_include_guard(load):
    with pytest.raises(kt.CompileError, match="tests N"):
        load('#include <lib.h>\n#include "n.h"' + kernel("N"), {"n.h": "#ifndef N\n#define N 1\n#define M 2\n#endif"})


def test_the_cache_notices_a_header_that_appears_and_changes(load):
    text = '#if __has_include("n.h")\n#include "n.h"\n#else\n#define N 1\n#endif\n#include <lib.h>' + kernel("N")
    assert result(load(text)) == 1
    assert result(load(text, {"n.h": "#define N 2"})) == 2
    assert result(load(text, {"lib.h": "#undef N\n#define N 3\nstd::mutex lock;"})) == 3


def test_a_header_of_the_systems_is_read_for_its_macros(load, tmp_path, monkeypatch):
    monkeypatch.setattr(skipped, "_system_folders", lambda: [str(tmp_path / "system")])
    text = "#include <lib.h>\n#ifndef N\n#define N 4\n#endif" + kernel("N")
    assert result(load(text, {"system/lib.h": "#include <inner.h>", "system/inner.h": "#define M 5"})) == 4
    with pytest.raises(kt.CompileError, match="tests N"):
        load(text, {"system/inner.h": "#define N 5"})


def test_with_nvrtc_alone(load, monkeypatch):
    monkeypatch.setattr(files, "nvidia_dirs", tuple)
    monkeypatch.setattr(skipped, "_system_folders", list)
    head = "".join(f"#include <{name}>\n" for name in "cuda.h cuda_fp16.h vector unistd.h torch/extension.h".split())
    assert result(load(f"{head}#ifndef N\n#define N 4\n#endif" + kernel("N"))) == 4
    with pytest.raises(kt.CompileError, match=r"(?s)tests CUDA_VERSION.*<cuda.h>.*pip install .*\[headers"):
        load(head + kernel("1\n#if CUDA_VERSION >= 11000\n+ 1\n#endif\n"))
    with pytest.raises(kt.CompileError, match=r"(?s)need <cuda_fp16.h>.*pip install .*\[headers"):
        load(head + kernel("__half2int_rn(half(1))"))


def test_a_header_of_the_projects_may_be_named_like_a_standard_one(load):
    assert result(load('#include "memory.h"' + kernel("N"), {"memory.h": "#include <memory>\n#define N 7"})) == 7


def test_a_file_that_is_included_twice(load):
    part = "__device__ int NAME() { return N; }\n#ifdef SECOND\nconst lib::T t;\n#endif"
    text = "".join(
        f'#define NAME f{n}\n#define N {n}\n#include "part.h"\n#undef NAME\n#undef N\n#define SECOND\n' for n in (3, 4)
    )
    assert result(load(text + kernel("f3() + f4()"), {"part.h": part})) == 7


def test_host_variables_take_no_memory_on_the_gpu(load):
    assert "table" not in load("#include <vector>\nfloat table[1 << 20];" + kernel(1)).emit(OUT, stage="ptx")


def test_errors_in_host_code_beside_an_instance_of_a_template(load):
    text = "template <class T, int N> struct Traits { enum { n = N }; };\nconst std::vector<int> v;\n"
    text += "template <class T> __global__ void k(int* out) { *out = T::n; }"
    assert result(load(text, name="k<Traits<float, 7>>")) == 7


def test_a_templates_argument_from_a_skipped_header(load):
    with pytest.raises(kt.CompileError, match="(?s)lib_int.*may need <lib.h>"):
        load("#include <lib.h>\ntemplate <class T> __global__ void k(T*) {}", name="k<lib_int>")


def test_pytorchs_headers_are_not_read_even_where_they_are_found(load):
    assert result(load("#include <torch/extension.h>" + kernel(7), {"torch/extension.h": "#error read"})) == 7


AS_NVCC = {
    "its macros": "#if defined(__NVCC__) && __GNUC__ > 4 && defined(__linux__)\n"
    "#define N 7\n#else\n#define N 1\n#endif",
    "byte order": "#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ || BYTE_ORDER == BIG_ENDIAN\n"
    "#define N 1\n#else\n#define N 7\n#endif",
    "GCC's words": "struct S { __extension__ union { int a; }; };\n#define N sizeof(__typeof__(S().a)) + 3",
    "pow": "#include <cmath>\n#define N sizeof(pow(1.f, 2)) + sizeof(std::pow(1.f, 2.f)) + sizeof(fdim(1.f, 2)) - 13",
    "pow, however it is called": "struct D {};\n__device__ D pow(D, int) { return {}; }\n#define POW pow\n"
    "#define N sizeof(POW(1.f, 2)) + sizeof(true ? 1.f :pow(1.f, 2)) - sizeof(pow(D(), 2)) - sizeof(fma(1.f, 2, 1.f))",
    "strings": '#define N sizeof("pow(x) __linux__") - 10',
    "the word's size": "#include <stdint.h>\n#if __WORDSIZE == 64\n#define N 7\n#else\n#define N 1\n#endif",
    "a limit of the file's own": "#ifndef FLT_MAX\n#define FLT_MAX 7\n#endif\n#define N FLT_MAX",
    "a host version of CUDA's function": "inline int min(int, int) { return 1; }\n#define N min(7, 8)",
    "a device version, and an overload": "__device__ inline int max(int a, int b) { return 1; }\n"
    "__device__ int max(int a, int b, int c) { return max(a, b) + c; }\n#define N max(3, 4, 3)",
    "folded constants": "const float a = 2;\nconst float b = 14.0 / a;\n#define N int(b)",
    "traits": "#include <type_traits>\n#define N sizeof(std::common_type_t<char, std::make_unsigned_t<long>>) - 1",
}


@pytest.mark.parametrize("case", AS_NVCC)
def test_a_file_means_what_it_does_under_nvcc(load, tmp_path, case):
    assert result(load(AS_NVCC[case] + kernel("N"))) == 7
    if shutil.which("nvcc"):
        assert stored(subprocess.check_output(["nvcc", "-ptx", tmp_path / "k.cu", "-o", "/dev/stdout"], text=True)) == 7


def test_a_function_of_the_users_may_be_called_pow():
    @kt.extern(source="namespace geo { __device__ int pow(int x, int n) { return x + n; } }", name="geo::pow")
    def plus(x: int, n: int) -> int: ...

    @kt.transpile(block=1)
    def apply(out):
        out[0] = plus(3, 2) + int(float(out[0] + 2) ** out[0])

    assert apply.compile(OUT, arch="sm_90").cubin
    apply[1](out := OUT + 2)
    assert out[0] == 5 + 4**2


def test_cudas_functions_are_the_same_on_both_back_ends(load):
    sizes = (
        "sizeof(abs(short(1))) + sizeof(min(short(1), short(2))) + sizeof(remainder(1.f, 2.f)) + sizeof(pow(1.f, 2))"
    )
    text = "inline float fminf(float, float) { return 100; }" + kernel(f"{sizes} + fminf(1, 2)")
    load(text)[1](out := OUT.copy())
    assert out[0] == 4 + 4 + 4 + 8 + 1


@needs_toolkit
@pytest.mark.parametrize("header", [None, "cudaNewerThanTheRuntime cublasMode();"])
def test_the_types_that_come_with_cublas_need_no_cublas(load, header, tmp_path_factory, monkeypatch):
    folder, others = tmp_path_factory.mktemp("cublas"), files.nvidia_dirs()
    if header:
        (folder / "cublas_v2.h").write_text(header)
    monkeypatch.setattr(files, "nvidia_dirs", lambda: (str(folder), *others))
    text = "#include <cublas_v2.h>\ncublasHandle_t handle;"
    assert result(load(text + kernel("sizeof(half) + sizeof(__nv_bfloat162) + 1"))) == 7


@needs_toolkit
def test_nvidias_headers_keep_their_macros_on_both_back_ends(load):
    text = (
        "#include <cuda.h>\nvoid f() { cuInit(0); }\n#if CUDA_VERSION >= 12000\n#define N 8\n#else\n#define N 1\n#endif"
    )
    load("#include <nvtx3/nvToolsExt.h>\n#include <cuda_fp16.h>\n" + text + kernel("N"))[1](out := OUT.copy())
    assert out[0] == 8


MIXED = """
#include <sys/resource.h>
#include <cuda.h>
#include <lib.h>
struct Gain { int by; void show(std::ostream& to) const; __device__ int of(int x) const; };
inline void Gain::show(std::ostream& to) const { to << by; }
inline void wait(cudaStream_t stream) { lib::wait(stream); }
__device__ inline int tripled(int x) { return Gain{3}.of(x); }
"""


def test_headers_linked_files_and_inline_source_of_an_extern(tmp_path):
    (tmp_path / "gain.cuh").write_text(f"#pragma once{MIXED}")
    (tmp_path / "gain.cu").write_text(
        '#include <GL/gl.h>\n#include "gain.cuh"\nGLuint buffer;\n'
        "__device__ int Gain::of(int x) const { return by * x; }"
    )
    source = "#include <mpi.h>\nMPI_Comm world;\n__device__ int next(int x) { return x + 1; }\n"

    @kt.extern(tmp_path / "gain.cuh", link=[tmp_path / "gain.cu"])
    def tripled(x: int) -> int: ...
    @kt.extern(source=source + "__device__ int rank(int) { return MPI_ROOT; }")
    def next(x: int) -> int: ...
    @kt.extern(source=source + "__device__ int rank(int) { return MPI_ROOT; }")
    def rank(x: int) -> int: ...

    @kt.transpile(block=1)
    def apply(out, NEEDS_MPI: kt.Constant[bool]):
        out[0] = rank(1) if NEEDS_MPI else next(tripled(2))

    apply[1](out := OUT.copy(), False)
    assert out[0] == 7
    with pytest.raises(kt.CompileError, match=r"(?s)<source of .*>\(4\).*MPI_ROOT.*need <mpi.h>"):
        apply[1](out, True)
