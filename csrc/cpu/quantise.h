// Rows and queries as int8 codes, with the terms of the bound in docs/search-bound.md.

// What the frame multiplies by: a power of two near 1 / unit, so that the product is exact.
inline double frame_scale(const PackArgs& a) {
  const int limit = a.wide ? 400 : 120;
  return std::ldexp(1.0, std::clamp(-std::ilogb(a.quantiser.unit), -limit, limit));
}

inline Index block_bytes(Index width) { return round_up(width, 4) * kRowBlock; }

// The same on every set. Its terms are one-to-one, so a change within one word always shows.
template <class Row>
std::uint32_t row_checksum(const Row* row, Index width) {
  const auto* words = reinterpret_cast<const std::uint32_t*>(row);
  Words sums{}, weights;
  for (int j = 0; j < kLanes<float>; ++j) weights[j] = 2 * j + 1;
  for_vectors<float>(width * sizeof(Row) / 4, [&](Index i, Index n) HSFACE_LAMBDA {
    const Words v = load<std::uint32_t>(words + i, n);
    sums += (v ^ v >> 16) * weights;
    weights += 2 * kLanes<float>;
  });
  return sum_lanes(sums);
}

// On a code, on the sum of the first or last two codes of a word, and on a strand's norm.
struct Limits {
  int code, pair;
  float strand;
};

struct Encoded {
  float stats[kStats];
  bool wild;  // too large for float32, or not finite: its lower bound is always minus infinity
};

template <class Row>
class Encoder {
 public:
  explicit Encoder(const PackArgs& a)
      : a_(a),
        scale_(frame_scale(a)),
        padded_(round_up(a.width, 16)),
        framed_(round_up(a.width, 64), 0.0f) {}

  // Writes round_up(width, 16) codes within the limits, each plus `offset`.
  template <class T>
  Encoded encode(const T* x, Limits limits, int offset, std::uint8_t* codes, const T* next) {
    float step = std::max(into_frame(x, next) / limits.code, 0x1p-100f);
    // Rounding adds at most 1 to a pair, and sqrt(32) / 2 to a strand's norm.
    if (limits.pair < 2 * limits.code) step = std::max(step, largest_pair() / (limits.pair - 0.5f));
    if (limits.strand < kAnyStrand) step = std::max(step, longest_strand() / (limits.strand - 3));
    // Adding `magic` rounds, and leaves the code in the low byte.
    const float inverse = 1 / step, magic = 0x1.8p23f + offset;
    const float* framed = framed_;
    Doubles squares{}, errors{};
    for (Index start = 0, padded = padded_; start < padded; start += kRun) {
      Floats square{}, error{};
      for (Index i = start; i < least(padded, start + kRun); i += kLanes<float>) {
        const Floats y = load<float>(framed + i), rounded = y * inverse + magic;
        const Floats rest = y - (rounded - magic) * step;
        square += y * y, error += rest * rest;
        store_low_bytes(codes + i, Words(rounded));
      }
      squares += add_halves(square), errors += add_halves(error);
    }
    const double square = sum_lanes(squares), norm = std::sqrt(square);
    if (!(norm <= a_.quantiser.largest_norm)) {
      std::memset(codes, offset, padded_);
      return {{0, -kInfinity, 0, 0x1p64f}, true};
    }
    // Rounded up, and with room for squares that underflowed.
    const double error = std::sqrt(sum_lanes(errors) + padded_ * 0x1p-125) * (1 + 0x1p-12);
    const double base = (1 - a_.quantiser.relative_slack) * square;
    return {{step, float(base), float(error), float((norm + error) * (1 + 0x1p-12))}, false};
  }

 private:
  static constexpr Index kRun = 8 * kLanes<float>;  // at most 8 float32 roundings in any sum

  static HSFACE_INLINE Doubles add_halves(Floats v) {
    HalfFloats halves[2];
    std::memcpy(halves, &v, sizeof v);
    return widen(halves[0]) + widen(halves[1]);
  }

  // Fills `framed_` and returns its largest magnitude.
  template <class T>
  float into_frame(const T* x, const T* next) {
    const Row* centre = static_cast<const Row*>(a_.quantiser.centre);
    const T scale = T(scale_);
    float* framed = framed_;
    Vec<T> peak{}, other{};
    for_vectors<T>(a_.width, [&](Index i, Index n) HSFACE_LAMBDA {
      prefetch(next + i, 1);
      const Vec<T> y = (load<T>(x + i, n) - load<T>(centre + i, n)) * scale;
      const Vec<T> higher = larger(larger(y, -y), peak);
      peak = other, other = higher;
      store(framed + i, y);
    });
    return float(std::min<T>(largest_lane(larger(peak, other)), 0x1p100f));
  }

  float largest_pair() const {
    Floats largest{};
    for (Index i = 0; i < padded_; i += kLanes<float>) {
      const Floats y = load<float>(framed_ + i), pairs = y + shuffle<SwapRuns<1>>(y, y);
      largest = larger(largest, larger(pairs, -pairs));
    }
    return largest_lane(largest);
  }

  // The largest norm of a strand of `framed_`, with room for squares that underflow.
  float longest_strand() const {
    const float* framed = framed_;
    const Index run = 4 * run_words(ceil_div(a_.width, 4));
    Floats longest{};
    for (Index start = 0; start < padded_; start += run) {
      Floats squares{};
      for (Index i = start; i < start + run; i += 32) {
        HSFACE_UNROLL
        for (int j = 0; j < 32; j += kLanes<float>)
          squares += load<float>(framed + i + j) * load<float>(framed + i + j);
      }
      squares += shuffle<SwapRuns<1>>(squares, squares);
      if constexpr (kLanes<float> > 4) squares += shuffle<SwapRuns<4>>(squares, squares);
      if constexpr (kLanes<float> > 8) squares += shuffle<SwapRuns<8>>(squares, squares);
      longest = larger(longest, squares);
    }
    return std::sqrt(largest_lane(longest) + 0x1p-120f);
  }

  const PackArgs& a_;
  const double scale_;
  const Index padded_;
  Buffer<float> framed_;
};

template <class Row>
class Packer {
 public:
  explicit Packer(const PackArgs& a)
      : a_(a), encoder_(a), words_(round_up(a.width, 16) / 4), lines_(kRowBlock * words_) {}

  // Packs the rows from `first` into `blocks` blocks.
  void pack(Index first, Index blocks, std::uint8_t* codes, float* stats, Job& job) {
    for (Index b = 0; b < blocks; ++b) {
      encode_block(first + b * kRowBlock, stats + b * kStats * kRowBlock, job);
      auto* out = reinterpret_cast<std::uint32_t*>(codes + b * block_bytes(a_.width));
      for (int row = 0; row < kRowBlock; row += kLanes<float>) {
        const std::uint32_t* lines[kLanes<float>];
        for (int j = 0; j < kLanes<float>; ++j) lines[j] = lines_ + (row + j) * words_;
        for_transposed<std::uint32_t>(lines, ceil_div(a_.width, 4), 0,
                                      [=](Index i, Words v)
                                          HSFACE_LAMBDA { store(out + i * kRowBlock + row, v); });
      }
    }
  }

 private:
  void encode_block(Index first, float* stats, Job& job) {
    const Index width = a_.width, ahead = ceil_div(1024, width) * width;
    for (int j = 0; j < kRowBlock; ++j) {
      auto* codes = reinterpret_cast<std::uint8_t*>(lines_ + j * words_);
      Encoded encoded{{0, kInfinity, 0, 0}, false};
      if (first + j < a_.size) {
        const Row* row = static_cast<const Row*>(a_.rows) + (first + j) * width;
        encoded = encoder_.encode(row, {a_.quantiser.code_limit, 254, a_.quantiser.strand_limit},
                                  128, codes, row + ahead);
        if (encoded.wild && !all_finite(row, width)) job.raise_alarm();
        if (a_.checksums) a_.checksums[first + j] = row_checksum(row, width);
      } else {
        std::memset(codes, 128, 4 * words_);
      }
      for (int stat = 0; stat < kStats; ++stat) stats[stat * kRowBlock + j] = encoded.stats[stat];
    }
  }

  const PackArgs& a_;
  Encoder<Row> encoder_;
  const Index words_;
  Buffer<std::uint32_t> lines_;
};

inline void pack(const PackArgs& a, Job& job) {
  const Index blocks = ceil_div(a.size, kRowBlock), bytes = block_bytes(a.width);
  const Index step = ceil_div(32 << 10, bytes);
  advise_huge_pages(a.codes, blocks * bytes);
  advise_huge_pages(a.stats, blocks * kStats * kRowBlock * sizeof(float));
  job.run(ceil_div(blocks, step), a.size * (0.5 * a.width + 60), [&](Index task) {
    const Index block = task * step, count = least(step, blocks - block);
    std::uint8_t* codes = a.codes + block * bytes;
    float* stats = a.stats + block * kStats * kRowBlock;
    if (a.wide) return Packer<double>(a).pack(block * kRowBlock, count, codes, stats, job);
    Packer<float>(a).pack(block * kRowBlock, count, codes, stats, job);
  });
}
