// Seeded inputs for check.cpp. Each array is exactly its size, so that a sanitizer sees overruns.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>

#include "api.h"

using hsface::Index;

inline std::mt19937_64 generator;
inline std::string context;  // names the case in a failure

inline Index between(Index low, Index high) { return low + generator() % (high - low + 1); }

// Every order of magnitude is about as likely as any other.
inline Index up_to(Index high) {
  return Index(std::exp(std::uniform_real_distribution<>(0, std::log(high + 1.0))(generator)));
}

inline void expect(bool fine, const char* what) {
  if (fine) return;
  std::printf("FAILED: %s, in %s\n", what, context.c_str());
  std::exit(1);
}

inline void expect_close(double found, double expected, double tolerance, const char* what) {
  expect(std::abs(found - expected) <= tolerance, what);
}

template <class T>
std::vector<T> noise(Index size) {
  std::vector<T> values(size);
  for (T& value : values) value = T(std::int32_t(generator()) * 0x1p-30);
  return values;
}

enum Kind { kNoise, kFarClusters, kTies, kParallel, kOutliers, kTiny, kKinds };

template <class T>
std::vector<T> vectors(Kind kind, Index count, Index width) {
  std::vector<T> values = noise<T>(count * width);
  for (Index row = 0; row < count; ++row) {
    const bool marked = generator() % (kind == kOutliers ? 50 : 2) == 0;
    for (Index i = 0; i < width; ++i) {
      T& value = values[row * width + i];
      if (kind == kFarClusters && marked) value += 5000;
      if (kind == kTies) value = i < 3 ? std::round(value) : 255;
      if (kind == kParallel && i) value = values[row * width] + value / 1000;
      if (kind == kOutliers && marked) value *= T(1e25);
      if (kind == kTiny) value *= T(1e-30);
    }
  }
  return values;
}

// Each vector's first columns, then the length of the others.
template <class T>
std::vector<T> sketches(const std::vector<T>& values, Index width, Index columns) {
  std::vector<T> result(values.size() / width * columns);
  for (std::size_t row = 0; row < values.size() / width; ++row) {
    const T* x = &values[row * width];
    double rest = 0;
    for (Index i = columns - 1; i < width; ++i) rest += double(x[i]) * x[i];
    *std::copy_n(x, columns - 1, &result[row * columns]) = T(std::sqrt(rest));
  }
  return result;
}

template <class A, class B>
double square(const A* a, const B* b, Index width) {
  double sum = 0;
  for (Index i = 0; i < width; ++i) sum += (double(a[i]) - b[i]) * (double(a[i]) - b[i]);
  return sum;
}
