// What each instruction set provides. hsface_kernels/backends/__init__.py has the contracts.
// A `wide` flag means float64 rather than float32. Matrices are contiguous unless they have
// strides.
#pragma once

#include "job.h"

namespace hsface {

// A dense weight, in memory order.
struct Groups {
  Index outer, count, inner;
};

struct ProxArgs {
  void* weight;
  bool wide;
  Groups groups;
  bool shrink;               // false: only measure
  double threshold;          // for every group, unless there are `thresholds`
  const double* thresholds;  // one per group, or null
  void* norms;
};

struct AdamArgs {
  void* weight;
  const void* grad;
  void *exp_avg, *exp_avg_sq;
  bool wide;
  Groups groups;
  double step, lr, beta1, beta2, eps, strength;
};

enum Form { kSquared, kGaussian, kKernelDistance };

struct DistanceArgs {
  const void *queries, *rows;
  bool wide;
  Index count, size, width;
  Form form;
  double gamma;
  void* out;
};

// `own` has `count` rows and `other` has `size`. weight[i][j] is at i * along + j * across.
struct PullArgs {
  const void *own, *other, *weights;
  bool wide;
  Index count, size, width, along, across;
  double factor;
  void* out;
};

// A set without int8 dot products sums in int16, over runs of words. A strand is the codes of a run
// that share a place in their words: the first two bytes, or the last two. Its sum is at most the
// product of the query's and the row's strand norms, so limits on those keep it from wrapping.
constexpr float kAnyStrand = 720;  // above the norm of any 32 codes

// Shorter runs cost 8% of the scan and allow finer codes, which wide rows need most.
constexpr Index run_words(Index words) { return words > 256 ? 8 : 16; }

// The frame and the constants of hsface_kernels/bounds.py.
struct Quantiser {
  const void* centre;  // in the rows' type
  double unit, relative_slack, absolute_slack, largest_norm;
  int code_limit;
  float strand_limit;  // for rows; one value per process, so that any set can scan any gallery
};

// The packed layout, the same for every instruction set. For each block of rows:
// codes[ceil(width / 4)][kRowBlock][4], each plus 128, and stats[kStats][kRowBlock].
constexpr int kRowBlock = 16;
enum Stat { kScale, kBase, kError, kNorm, kStats };

struct PackArgs {
  const void* rows;
  bool wide;
  Index size, width;
  Quantiser quantiser;
  std::uint8_t* codes;
  float* stats;
  std::uint32_t* checksums = nullptr;  // one per row, for a gallery in a file
};

// Short stand-ins for float32 rows and, in their own type, the queries. Scanned first if there are
// codes. They are packed in a frame with unit 1. `rests` is the last column of the rows' stand-ins.
struct SketchArgs {
  PackArgs rows;
  const void* queries;
  const float* rests;
};

// Without codes the rows are packed on the way, and without a centre they are scanned as floats.
// With checksums, an alarm voids the result: a row failed its check, or all would have to be read.
struct SearchArgs {
  PackArgs gallery;
  const void* queries;
  bool wide;  // the queries and distances; true if the rows are wide
  Index count, k;
  void* distances;
  Index* indices;
  SketchArgs sketch{};
};

// A batch of matrices. Either the row stride or the column stride is 1.
struct Strided {
  const void* data;
  Index batch, row, column;
};

struct RidgeArgs {
  Strided x, z;
  bool wide;
  Index count, width, columns, targets;
  double mu, pivot_floor;
  void* out;
};

struct RepresentArgs {
  const void *queries, *rows;
  bool wide, wide_rows;  // wide rows need wide queries
  Index count, size, width, columns;
  const Index *indices, *labels;
  double mu, pivot_floor;
  void *coefficients, *residuals;
};

struct Kernels {
  const char* name;
  float strand_limit;  // the one that suits this set's scan
  void (*prox)(const ProxArgs&, Job&);
  void (*adam)(const AdamArgs&, Job&);
  void (*distances)(const DistanceArgs&, Job&);
  void (*pull)(const PullArgs&, Job&);
  void (*pack)(const PackArgs&, Job&);
  void (*search)(const SearchArgs&, Job&);
  void (*ridge)(const RidgeArgs&, Job&);
  void (*represent)(const RepresentArgs&, Job&);
};

// The instruction sets that this CPU runs, best first, starting at `cap` unless that is empty.
// Throws std::invalid_argument for an unknown name.
std::vector<Kernels> usable_kernels(const std::string& cap);

}  // namespace hsface
