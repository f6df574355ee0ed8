// Checks every kernel at every instruction set against plain loops, without Python, so that it can
// run under sanitizers and emulators. Arguments name the sets, or else all run; `--best NAME` only
// checks which set comes first.

#include "cases.h"

using namespace hsface;

namespace {

template <class T>
constexpr bool kWide = sizeof(T) == 8;

template <class Args>
bool alarmed(void (*kernel)(const Args&, Job&), const Args& args) {
  Job job(between(1, 3));
  kernel(args, job);
  return job.alarm();
}

Groups random_groups() {
  const Index outer = up_to(400), count = up_to(40000 / outer);
  return {outer, count, up_to(40000 / outer / count)};
}

template <class Term>
std::vector<double> group_norms(const Groups& g, Term term) {
  std::vector<double> norms(g.count);
  for (Index i = 0; i < g.outer * g.count * g.inner; ++i)
    norms[i / g.inner % g.count] += term(i) * term(i);
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

template <class T>
void check_prox(const Kernels& set) {
  const Groups g = random_groups();
  const std::vector<T> before = noise<T>(g.outer * g.count * g.inner);
  std::vector<T> weight = before, found(g.count);
  const auto norms = group_norms(g, [&](Index i) { return double(before[i]); });
  const double t = norms[0] * 0.99;
  alarmed(set.prox, {weight.data(), kWide<T>, g, true, t, nullptr, found.data()});
  for (Index i = 0; i < Index(before.size()); ++i) {
    const Index c = i / g.inner % g.count;
    const double factor = std::max(0.0, 1 - t / norms[c]);
    expect_close(weight[i], before[i] * factor, 1e-6 * factor * std::abs(before[i]), "prox");
    expect_close(found[c], norms[c] * factor, 1e-6 * norms[c] * factor, "norm");
  }
}

// A first step has d = |grad| + eps. The result must solve d (w - z) + t w / |w| = 0, or be zero.
template <class T>
void check_adam(const Kernels& set) {
  const Groups g = random_groups();
  const Index size = g.outer * g.count * g.inner;
  const std::vector<T> before = noise<T>(size), grad = noise<T>(size);
  std::vector<T> w = before, avg(size), avg_sq(size);
  const auto metric = [&](Index i) { return std::abs(double(grad[i])) + 1e-8; };
  const auto pull = [&](Index i) { return metric(i) * before[i] - 0.5 * grad[i]; };
  const auto pulls = group_norms(g, pull);
  const double t = 0.9 * pulls[0];
  alarmed(set.adam, {w.data(), grad.data(), avg.data(), avg_sq.data(), kWide<T>, g, 1, 0.5, 0.9,
                     0.99, 1e-8, 2 * t});
  const auto norms = group_norms(g, [&](Index i) { return double(w[i]); });
  for (Index i = 0; i < size; ++i) {
    const Index c = i / g.inner % g.count;
    expect_close(avg[i], 0.1 * grad[i], 1e-7, "first moment");
    expect_close(avg_sq[i], 0.01 * grad[i] * grad[i], 1e-8, "second moment");
    expect((norms[c] == 0) == (pulls[c] <= t), "removed group");
    if (norms[c] > 0) expect_close((metric(i) + t / norms[c]) * w[i], pull(i), 1e-5, "Adam prox");
  }
}

template <class T>
void check_distances(const Kernels& set) {
  const Index width = up_to(800), count = up_to(30), size = up_to(100000 / (width + 16));
  const Kind kind = Kind(between(0, kKinds - 1));
  const Form form = Form(between(kind >= kOutliers, 2));
  const auto queries = vectors<T>(kind, count, width), rows = vectors<T>(kind, size, width);
  const double gamma = (kind == kTiny ? 1e60 : kind == kOutliers ? 1e-50 : 1) / width;
  std::vector<T> out(count * size);
  expect(!alarmed(set.distances, {queries.data(), rows.data(), kWide<T>, count, size, width, form,
                                  gamma, out.data()}),
         "false alarm");
  for (Index i = 0; i < count * size; ++i) {
    const double s = square(&queries[i / size * width], &rows[i % size * width], width);
    const double forms[] = {s, std::exp(-gamma * s), -2 * std::expm1(-gamma * s)};
    expect_close(out[i], forms[form], (kWide<T> ? 1e-12 : 1e-4) * forms[form] + 1e-44, "distance");
  }
}

template <class T>
void check_pull(const Kernels& set) {
  const Index width = up_to(200), count = up_to(120), size = up_to(400);
  const auto own = noise<T>(count * width), other = noise<T>(size * width);
  const auto weights = noise<T>(count * size);
  const Index along = between(0, 1) ? size : 1, across = along == size ? 1 : count;
  std::vector<T> out(count * width);
  alarmed(set.pull, {own.data(), other.data(), weights.data(), kWide<T>, count, size, width, along,
                     across, 3, out.data()});
  for (Index i = 0; i < count * width; ++i) {
    double sum = 0;
    for (Index j = 0; j < size; ++j)
      sum +=
          weights[i / width * along + j * across] * (double(own[i]) - other[j * width + i % width]);
    expect_close(out[i], 3 * sum, (kWide<T> ? 1e-13 : 1e-5) * size, "gradient of distances");
  }
}

template <class Query, class Row>
void check_search(const Kernels& set) {
  const Index width = between(0, 1) ? between(60, 200) : up_to(1500), count = up_to(90);
  const Index size = between(0, 3) && width < 300 ? between(1, 3000) : up_to(600), k = up_to(size);
  const Kind kind = Kind(between(0, kKinds - 1));
  const auto queries = vectors<Query>(kind, count, width);
  const auto rows = vectors<Row>(kind, size, width), centre = vectors<Row>(kind, 1, width);
  const Quantiser frame{centre.data(),
                        kind == kTiny ? 1e-30 : 2,
                        0x1p-18,
                        0x1p-100,
                        0x1p60,
                        127,
                        between(0, 3) ? set.strand_limit : kAnyStrand};
  const Index padded = round_up(size, kRowBlock);
  std::vector<std::uint8_t> codes(padded * round_up(width, 4));
  std::vector<float> stats(padded * kStats);
  std::vector<std::uint32_t> checksums(size);
  PackArgs gallery{rows.data(), kWide<Row>,   size,         width,
                   frame,       codes.data(), stats.data(), checksums.data()};
  expect(!alarmed(set.pack, gallery), "false alarm");
  const Index route = between(0, 3);
  if (route < 2) gallery.codes = nullptr;
  if (route < 1) gallery.quantiser.centre = nullptr;
  std::vector<Query> found(count * k);
  std::vector<Index> indices(count * k);
  SearchArgs search{gallery, queries.data(), kWide<Query>, count, k, found.data(), indices.data()};
  const Index columns = up_to(width) + 1;
  const auto short_rows = sketches(rows, width, columns);
  const auto short_queries = sketches(queries, width, columns);
  std::vector<float> origin(columns), rests(size), short_stats(stats.size());
  std::vector<std::uint8_t> short_codes(padded * round_up(columns, 4));
  if (route < 3 && !kWide<Row> && between(0, 1)) {
    for (Index j = 0; j < size; ++j) rests[j] = short_rows[(j + 1) * columns - 1];
    PackArgs packed{short_rows.data(), false, size, columns, frame, short_codes.data(),
                    short_stats.data()};
    packed.quantiser.centre = origin.data(), packed.quantiser.unit = 1;
    alarmed(set.pack, packed);
    search.sketch = {packed, short_queries.data(), rests.data()};
  }
  if (route < 3 || alarmed(set.search, search)) {
    search.gallery.checksums = nullptr;
    expect(!alarmed(set.search, search), "false alarm");
  }
  for (Index q = 0; q < count; ++q) {
    std::vector<std::pair<double, Index>> all;
    for (Index j = 0; j < size; ++j)
      all.emplace_back(square(&queries[q * width], &rows[j * width], width), j);
    const auto unsorted = all;
    std::partial_sort(all.begin(), all.begin() + k, all.end());
    for (Index j = 0; j < k; ++j) {
      const auto [distance, row] = all[j];
      // Only pairs within float64 rounding of each other may swap, and whole numbers have none.
      if (kind == kTies) expect(indices[q * k + j] == row, "tie");
      expect_close(unsorted.at(indices[q * k + j]).first, distance, 1e-13 * distance, "neighbour");
      if (std::isfinite(Query(distance)))
        expect_close(found[q * k + j], distance, 1e-6 * distance + 1e-44, "neighbour's distance");
    }
  }
}

// The normal equations: X^T (z - X a) = mu a.
template <class X, class Z, class A>
void expect_solved(X x, Z z, A a, Index width, Index columns, double mu) {
  std::vector<double> rest(width);
  for (Index i = 0; i < width; ++i) {
    rest[i] = z(i);
    for (Index j = 0; j < columns; ++j) rest[i] -= double(x(i, j)) * a(j);
  }
  for (Index j = 0; j < columns; ++j) {
    double slope = 0;
    for (Index i = 0; i < width; ++i) slope += x(i, j) * rest[i];
    expect_close(slope, mu * a(j), 1e-6 * (width + columns), "normal equations");
  }
}

template <class T>
void check_ridge(const Kernels& set) {
  const bool large = between(0, 3) == 0;
  const Index d = large ? between(100, 400) : up_to(200), n = large ? between(100, 400) : up_to(99);
  const Index m = up_to(large ? 60 : 300), count = large ? 1 : up_to(9);
  const auto x = noise<T>(count * d * n), z = noise<T>(count * d * m);
  const auto laid_out = [&](const std::vector<T>& values, Index columns) {
    return between(0, 1) ? Strided{values.data(), d * columns, columns, 1}
                         : Strided{values.data(), d * columns, 1, d};
  };
  const Strided xs = laid_out(x, n), zs = laid_out(z, m);
  std::vector<T> out(count * n * m);
  expect(!alarmed(set.ridge, {xs, zs, kWide<T>, count, d, n, m, 0.5, 1e-13, out.data()}), "alarm");
  for (Index p = 0; p < count; ++p)
    for (Index t : {Index(0), between(0, m - 1), m - 1})
      expect_solved([&](Index i, Index j) { return x[p * xs.batch + i * xs.row + j * xs.column]; },
                    [&](Index i) { return z[p * zs.batch + i * zs.row + t * zs.column]; },
                    [&](Index j) { return out[(p * n + j) * m + t]; }, d, n, 0.5);
}

template <class Query, class Row>
void check_represent(const Kernels& set) {
  const Index d = between(0, 1) ? between(380, 1300) : up_to(400), n = up_to(200),
              size = up_to(300), count = up_to(5) + 1;
  const auto queries = noise<Query>(count * d);
  const auto rows = noise<Row>(size * d);
  std::vector<Index> indices(count * n), labels(size);
  for (Index& index : indices) index = between(0, size - 1);
  for (Index& label : labels) label = between(-2, 2);
  indices.back() = size;
  std::vector<Query> a(count * n), residuals(count * n);
  expect(alarmed(set.represent,
                 {queries.data(), rows.data(), kWide<Query>, kWide<Row>, count, size, d, n,
                  indices.data(), labels.data(), 0.5, 1e-13, a.data(), residuals.data()}) &&
             std::isnan(a.back()),
         "index out of range");
  for (Index q = 0; q + 1 < count; ++q) {
    const Index *picks = &indices[q * n], j = between(0, n - 1);
    const auto x = [&](Index i, Index column) { return rows[picks[column] * d + i]; };
    expect_solved(
        x, [&](Index i) { return queries[q * d + i]; },
        [&](Index column) { return a[q * n + column]; }, d, n, 0.5);
    std::vector<double> own(d);
    for (Index column = 0; column < n; ++column)
      for (Index i = 0; i < d && labels[picks[column]] == labels[picks[j]]; ++i)
        own[i] += double(a[q * n + column]) * x(i, column);
    expect_close(residuals[q * n + j], square(&queries[q * d], own.data(), d), 1e-5 * d,
                 "residual");
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> names(argv + 1, argv + argc);
  std::vector<Kernels> sets = usable_kernels("");
  if (argc == 3 && names[0] == "--best") {
    context = sets[0].name;
    expect(names[1] == sets[0].name, "best set");
    return 0;
  }
  for (const std::string& name : names) {
    context = name;
    expect(usable_kernels(name)[0].name == name, "set is missing");
  }
  const std::vector<void (*)(const Kernels&)> checks = {check_prox<float>,
                                                        check_prox<double>,
                                                        check_adam<float>,
                                                        check_adam<double>,
                                                        check_distances<float>,
                                                        check_distances<double>,
                                                        check_search<float, float>,
                                                        check_search<double, float>,
                                                        check_search<double, double>,
                                                        check_pull<float>,
                                                        check_pull<double>,
                                                        check_ridge<float>,
                                                        check_ridge<double>,
                                                        check_represent<float, float>,
                                                        check_represent<double, float>,
                                                        check_represent<double, double>};
  const char* examples = std::getenv("EXAMPLES");
  for (const Kernels& set : sets) {
    if (argc > 1 && !std::count(names.begin(), names.end(), set.name)) continue;
    for (int seed = 0; seed < (examples ? std::atoi(examples) : 30); ++seed) {
      for (std::size_t i = 0; i < checks.size(); ++i) {
        context = std::string(set.name) + ", check " + std::to_string(i) + ", seed " +
                  std::to_string(seed);
        generator.seed(seed * checks.size() + i);
        checks[i](set);
      }
    }
    std::printf("%s: passed\n", set.name);
  }
}
