// The Python binding. Arrays arrive as addresses, which costs far less than a buffer request;
// hsface_kernels/backends/cpu.py is the only caller, and owns the memory and the shapes.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api.h"

namespace py = pybind11;
using namespace hsface;

namespace {

struct Address {
  std::uintptr_t value;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

}  // namespace

template <>
struct py::detail::type_caster<Address> {
  PYBIND11_TYPE_CASTER(Address, const_name("int"));
  bool load(handle source, bool) {
    if (!PyLong_Check(source.ptr())) return false;
    value.value = reinterpret_cast<std::uintptr_t>(PyLong_AsVoidPtr(source.ptr()));
    return true;
  }
};

namespace {

using Shape = std::tuple<Index, Index, Index>;
using Settings = std::tuple<double, double, double, double, double>;
using Layout = std::pair<Address, Shape>;
using Frame = std::tuple<Address, double, double, double, double, int>;
using Sketched = std::optional<std::tuple<Index, Frame, Address, Address, Address, Address>>;

std::vector<Kernels> sets;
std::atomic<const Kernels*> active;

// Runs Python's signal handlers. An exception from one stays set until `call` raises it.
bool interrupted() {
  const py::gil_scoped_acquire gil;
  return PyErr_CheckSignals() != 0;
}

// Runs a kernel without the GIL and returns its alarm. One that works in place has to finish.
template <class Args>
bool call(void (*Kernels::*kernel)(const Args&, Job&), const Args& args, int threads,
          bool in_place = false) {
  Job job(threads, in_place ? nullptr : interrupted);
  {
    const py::gil_scoped_release released;
    (active.load()->*kernel)(args, job);
  }
  if (job.was_cancelled()) throw py::error_already_set();
  return job.alarm();
}

template <class Struct, class Tuple>
Struct as(const Tuple& tuple) {
  return std::apply([](auto... fields) { return Struct{fields...}; }, tuple);
}

Quantiser quantiser(const Frame& frame) {
  return as<Quantiser>(std::tuple_cat(frame, std::tuple(sets.at(0).strand_limit)));
}

SketchArgs sketch(const Sketched& sketched, Index size) {
  if (!sketched) return {};
  const auto& [width, frame, codes, stats, queries, rests] = *sketched;
  return {{nullptr, false, size, width, quantiser(frame), codes, stats}, queries, rests};
}

Strided strided(const Layout& layout) {
  const auto [batch, row, column] = layout.second;
  return {layout.first, batch, row, column};
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  m.attr("ROW_BLOCK") = kRowBlock;
  m.attr("STATS") = int(kStats);

  m.def("detect", [](const std::string& cap) {
    if (sets.empty()) sets = usable_kernels(cap);
    active = &sets[0];
    std::vector<std::string> names;
    for (const Kernels& set : sets) names.push_back(set.name);
    return names;
  });
  m.def("select", [](std::size_t index) { active = &sets.at(index); });
  m.def("selected", [] { return active.load()->name; });

  m.def("advise_huge_pages", [](Address data, Index bytes) { advise_huge_pages(data, bytes); });

  m.def("prox", [](Address weight, bool wide, Shape groups, bool shrink, double threshold,
                   Address thresholds, Address norms, int threads) {
    call(&Kernels::prox, {weight, wide, as<Groups>(groups), shrink, threshold, thresholds, norms},
         threads, shrink);
  });
  m.def("adam", [](Address weight, Address grad, Address avg, Address avg_sq, Address step,
                   bool wide, Shape groups, Settings settings, int threads) {
    const auto [lr, beta1, beta2, eps, strength] = settings;
    const float* count = step;
    call(&Kernels::adam,
         {weight, grad, avg, avg_sq, wide, as<Groups>(groups), *count, lr, beta1, beta2, eps,
          strength},
         threads, true);
  });
  m.def("distances", [](Address queries, Address rows, bool wide, Index count, Index size,
                        Index width, int form, double gamma, Address out, int threads) {
    advise_huge_pages(out, count * size * (wide ? 8 : 4));
    return call(&Kernels::distances,
                {queries, rows, wide, count, size, width, Form(form), gamma, out}, threads);
  });
  m.def(
      "pull", [](Address own, Address other, Address weights, bool wide, Index count, Index size,
                 Index width, Index along, Index across, double factor, Address out, int threads) {
        call(&Kernels::pull,
             {own, other, weights, wide, count, size, width, along, across, factor, out}, threads);
      });
  m.def("pack", [](Address rows, bool wide, Index size, Index width, Frame frame, Address codes,
                   Address stats, Address checksums, int threads) {
    PackArgs args{rows, wide, size, width, quantiser(frame), codes, stats, checksums};
    // A file may meet any set, and the portable one's limit suits them all.
    if (args.checksums) args.quantiser.strand_limit = sets.back().strand_limit;
    return call(&Kernels::pack, args, threads);
  });
  m.def("search", [](Address rows, bool wide_rows, Index size, Index width, Frame frame,
                     Address codes, Address stats, Address checksums, Address queries, bool wide,
                     Index count, Index k, Address distances, Address indices, Sketched sketched,
                     int threads) {
    const PackArgs gallery{rows, wide_rows, size, width, quantiser(frame), codes, stats, checksums};
    return call(&Kernels::search,
                {gallery, queries, wide, count, k, distances, indices, sketch(sketched, size)},
                threads);
  });
  m.def("ridge", [](Layout x, Layout z, bool wide, Index count, Index width, Index columns,
                    Index targets, double mu, double pivot_floor, Address out, int threads) {
    return call(
        &Kernels::ridge,
        {strided(x), strided(z), wide, count, width, columns, targets, mu, pivot_floor, out},
        threads);
  });
  m.def("represent",
        [](Address queries, Address rows, bool wide, bool wide_rows, Index count, Index size,
           Index width, Index columns, Address indices, Address labels, double mu,
           double pivot_floor, Address coefficients, Address residuals, int threads) {
          return call(&Kernels::represent,
                      {queries, rows, wide, wide_rows, count, size, width, columns, indices, labels,
                       mu, pivot_floor, coefficients, residuals},
                      threads);
        });
}
