// The two scans that fill a shortlist: over int8 codes, and over the rows themselves.

// A thread's share of the gallery. It starts on a panel, and is the same for both scans.
struct Slice {
  Index begin, end;

  Slice(Index size, Index number, Index slices)
      : begin(ceil_div(size, kPanelRows) * number / slices * kPanelRows),
        end(least(size, ceil_div(size, kPanelRows) * (number + 1) / slices * kPanelRows)) {}
};

// A slice in steps of rows. Runs of steps come in a scattered order, so that a gallery sorted from
// far to near does not lower the limits one row at a time.
class Route {
 public:
  Route(Slice slice, Index step, Index steps_per_run)
      : begin_(slice.begin),
        size_(slice.end - slice.begin),
        step_(step),
        run_(step * steps_per_run),
        runs_(ceil_div(size_, run_)),
        left_(runs_) {
    for (jump_ = Index(runs_ * 0.618) | 1; std::gcd(jump_, runs_) != 1;) ++jump_;
  }

  bool done() const { return left_ == 0; }
  Index row() const { return begin_ + row_; }
  Index rows() const { return least(step_, size_ - row_); }

  void advance() {
    const Index run = row_ / run_;
    row_ += step_;
    if (row_ < least(size_, (run + 1) * run_)) return;
    row_ = (run + jump_) % runs_ * run_;
    --left_;
  }

 private:
  Index begin_, size_, step_, run_, runs_, left_, jump_, row_ = 0;
};

// One bit for each of the first `rows` of N bounds that is at most the limit.
template <int N>
HSFACE_INLINE std::uint64_t within(const float* lows, float limit, Index rows) {
  std::uint64_t bits = 0;
  HSFACE_UNROLL
  for (int j = 0; j < N; j += kLanes<float>)
    bits |= std::uint64_t(at_most(load<float>(lows + j), splat(limit))) << j;
  return bits & ~0ull >> (64 - least(rows, N));
}

template <class Query, class Row>
class CodeScan {
 public:
  // With `rests`, the rows and queries are sketches, and the list is of the vectors behind them.
  CodeScan(const PackArgs& gallery, const Query* queries, Index count, Shortlist<Query, Row>& list,
           const float* rests = nullptr)
      : a_(gallery),
        rests_(rests),
        count_(count),
        padded_(round_up(count, kMatrixQueries)),
        stride_(line_bytes(ceil_div(a_.width, 4))),
        list_(list),
        codes_(padded_ * stride_, 0),
        terms_(padded_, Terms{}) {
    Encoder<Row> encoder(a_);
    const Limits limits = query_limits(a_.quantiser);
    for (Index q = 0; q < count; ++q) {
      const Query* query = queries + q * a_.width;
      const Encoded e = encoder.encode(query, limits, 0, codes_ + q * stride_, query + a_.width);
      add_starts(codes_ + q * stride_, ceil_div(a_.width, 4));
      terms_[q] = {2 * e.stats[kScale], float(e.stats[kBase] - a_.quantiser.absolute_slack),
                   2 * e.stats[kError], 2 * e.stats[kNorm],
                   rests ? 4.001f * float(query[a_.width - 1]) : 0};
#ifdef HSFACE_AMX
      copy_last_step(codes_ + q * stride_, ceil_div(a_.width, 4));
#endif
    }
  }

  // False if the codes are too coarse for this data, or the job was cancelled.
  bool run(Slice slice, Job& job) {
    const Index bytes = block_bytes(a_.width), blocks = ceil_div(a_.size, kRowBlock);
    std::optional<Packer<Row>> packer;
    if (!a_.codes) packer.emplace(a_);
    Buffer<std::uint8_t> own_codes(packer ? kPanelBlocks * bytes : 0);
    alignas(kCacheLine) float own_stats[kPanelRows * kStats];
    // Few queries wait for memory, which is quickest in long runs.
    const Index run = count_ < 16 ? ceil_div(64 << 10, bytes) : 1;
    Index seen = 0, unpolled = 0;
    for (Route route(slice, kPanelRows, run); !route.done();) {
      first_ = route.row(), rows_ = route.rows();
      route.advance();
      const Index block = first_ / kRowBlock, present = least(kPanelBlocks, blocks - block);
      if (packer) packer->pack(first_, present, own_codes, own_stats, job);
      const std::uint8_t* codes = packer ? own_codes : a_.codes + block * bytes;
      const float* stats = packer ? own_stats : a_.stats + first_ * kStats;
      panel_.words = ceil_div(a_.width, 4);
      for (int b = 0; b < kPanelBlocks; ++b) {
        panel_.codes[b] = codes + least(b, present - 1) * bytes;
        panel_.stats[b] = stats + least(b, present - 1) * kStats * kRowBlock;
      }
      scan_panel(route.row());
      if (!list_.make_room(seen += rows_, true)) return false;
      if ((unpolled += (count_ + 8) * bytes) > 1 << 22 && (unpolled = 0, job.cancelled()))
        return false;
    }
    return list_.finish(seen, true);
  }

 private:
  static constexpr int kMatrixQueries = 32;

  // A query's stats, with the factors of 2 and the absolute slack folded in.
  struct Terms {
    float scale, base, error, norm, rest;
  };

  // Meanwhile fetches the panel at row `next`, a little with each tile.
  void scan_panel(Index next) {
    const Index row_bytes = a_.codes ? round_up(a_.width, 4) : a_.width * sizeof(Row);
    const auto* ahead = (a_.codes ? a_.codes : static_cast<const std::uint8_t*>(a_.rows));
    ahead += next * row_bytes;
    const Index share = count_ < 16 ? 0 : ceil_div(kPanelRows * row_bytes, count_);
    if (a_.codes) prefetch(a_.stats + next * kStats, kPanelRows * kStats * sizeof(float));
    const auto step = [&](Index q, auto m) HSFACE_LAMBDA {
      prefetch(ahead + q * share, m * share);
      tile<m>(q);
    };
    Index q = 0;
#ifdef HSFACE_AMX
    if (panel_.words >= kMatrixWords && count_ >= kFewestForMatrix) {
      const MatrixTiles tiles;
      for (; q + kFewestForMatrix <= count_; q += kMatrixQueries)
        step(q, std::integral_constant<int, kMatrixQueries>{});
    }
#endif
    for_tiles<kDotQueries>(q, count_, step);
  }

  template <int M>
  __attribute__((noinline)) void tile(Index first) {
    alignas(kCacheLine) float lows[M][kPanelRows];
    const Terms* terms = terms_ + first;
    const float* limits = list_.limits() + first;
    const Panel panel = panel_;
    std::uint32_t hit = 0;
    Floats lowest{};
    const auto finish = [&](int m, int row, Words dots) HSFACE_LAMBDA {
      const float* g = panel.stats[row / kRowBlock] + row % kRowBlock;
      const auto stat = [&](Stat which)
                            HSFACE_LAMBDA { return load<float>(g + which * kRowBlock); };
      const Terms& q = terms[m];
      const Floats product = __builtin_convertvector(Ints(dots), Floats) * stat(kScale);
      const Floats low =
          stat(kBase) + q.base - q.error * stat(kNorm) - q.norm * stat(kError) - q.scale * product;
      store(lows[m] + row, low);
      const int vector = row / kLanes<float> % kDotVectors;
      lowest = vector ? smaller(low, lowest) : low;
      if (vector == kDotVectors - 1)
        hit |= std::uint32_t(at_most(lowest, splat(limits[m])) != 0) << m;
    };
#ifdef HSFACE_AMX
    if constexpr (M == kMatrixQueries)
      matrix_dots(panel, codes_ + first * stride_, stride_, finish);
    else
#endif
      vector_dots<M>(panel, codes_ + first * stride_, stride_, finish);
    for (; hit; hit &= hit - 1) offer(first + __builtin_ctz(hit), lows[__builtin_ctz(hit)]);
  }

  HSFACE_INLINE void offer(Index query, const float* lows) {
    const Terms q = terms_[query];
    const float slack = 2 * a_.quantiser.relative_slack;
    const float own = slack * (q.norm * q.norm / 4) + float(2 * a_.quantiser.absolute_slack);
    const std::uint64_t bits = within<kPanelRows>(lows, list_.limits()[query], rows_);
    const float *stats = panel_.stats[0], *rests = rests_ ? rests_ + first_ : nullptr;
    list_.offer(query, first_, bits, lows, [=](int j) HSFACE_LAMBDA {
      const float* g = stats + j / kRowBlock * kStats * kRowBlock + j % kRowBlock;
      const float norm = g[kNorm * kRowBlock], error = g[kError * kRowBlock];
      // What two sketches leave out may point in opposite directions.
      const float apart = rests ? own + q.rest * rests[j] : own;
      // For a wild row or query this is infinity minus infinity.
      return lows[j] + (apart + slack * (norm * norm) + 2 * (q.error * norm + q.norm * error));
    });
  }

  const PackArgs& a_;
  const float* const rests_;
  const Index count_, padded_, stride_;
  Shortlist<Query, Row>& list_;
  Buffer<std::uint8_t> codes_;
  Buffer<Terms> terms_;
  Panel panel_;
  Index first_ = 0, rows_ = 0;
};

// Bounds from sums of squared differences, for data that int8 cannot resolve and for searches too
// small to repay packing. Its bounds have scale 1. False if the job was cancelled.
template <class Query, class Row>
bool float_scan(const PackArgs& a, const Query* queries, Index count, Shortlist<Query, Row>& list,
                Slice slice, Job& job) {
  using Block = SquareBlock<Query>;
  constexpr int N = Block::kPanel;
  constexpr float kTiny = 0x1p-100f;
  const Index step = count > 8 || a.width < 64 ? Shortlist<Query, Row>::kMostOffered : 64;
  const float error = float(Block::error(a.width)) + 0x1p-22f;
  const Index run = count < 16 ? ceil_div(64 << 10, step * a.width) : 1;
  Block block(count, least(step, a.size), a.width);
  Index seen = 0;
  for (Route route(slice, step, run); !route.done(); route.advance()) {
    const Index first = route.row(), size = route.rows();
    const auto finish = [&](Index q, Index row, const Query* sums) HSFACE_LAMBDA {
      alignas(kCacheLine) float lows[N];
      for (int j = 0; sizeof(Query) == 8 && j < N; j += kLanes<Query>)
        store(lows + j, load<Query>(sums + j));
      HSFACE_UNROLL
      for (int j = 0; j < N; j += kLanes<float>) {
        const Floats s = load<float>((sizeof(Query) == 8 ? lows : (const float*)sums) + j);
        // A sum that is not finite becomes NaN, and then minus infinity.
        store(lows + j, larger(s - (s * error + kTiny), splat(-kInfinity)));
      }
      if (const std::uint64_t bits = within<N>(lows, list.limits()[q], size - row))
        list.offer(q, first + row, bits, lows,
                   [=](int j) HSFACE_LAMBDA { return float(sums[j]) * (1 + 2 * error) + kTiny; });
    };
    block.run(queries, count, static_cast<const Row*>(a.rows) + first * a.width, size, finish);
    list.make_room(seen += size, false);
    if (job.cancelled()) return false;
  }
  return list.finish(seen, false);
}
