// The rows that a scan could not rule out for a group of queries, and their exact rescoring.
//
// A row is ruled out only when its lower bound exceeds the query's limit, and the limit is always
// an upper bound on the k-th distance. Candidates wait in one list, in scan order: most are ruled
// out later without being read, and queries that need the same row read it together.

struct Candidate {
  float low, high;
  std::uint64_t pair;  // the row, and the query in the low 16 bits

  Index query() const { return pair & 0xffff; }
  Index row() const { return pair >> 16; }
};

template <class Query, class Row>
class Shortlist {
 public:
  static Index candidates_per_query(Index k) { return 2048 + 4 * least(k, 1 << 16); }
  static Index bytes_per_query(Index k) {
    return (candidates_per_query(k) + least(k, 1 << 16)) * sizeof(Candidate) +
           Smallest<float>::room(k) * (sizeof(float) + sizeof(Neighbour));
  }

  // Bounds are distances times `scale` squared. A query that is not finite gets no candidates.
  Shortlist(const PackArgs& gallery, const Query* queries, Index count, Index k, double scale,
            Job& job, double most_survivors = 0.2)
      : rows_(static_cast<const Row*>(gallery.rows)),
        checksums_(gallery.checksums),
        queries_(queries),
        width_(gallery.width),
        count_(count),
        k_(k),
        quota_(least(k, 1 << 16)),
        scale_(scale),
        most_survivors_(most_survivors),
        job_(job),
        full_(count * least(candidates_per_query(k), gallery.size + 1)),
        crowded_(least(full_, count * (4 * k + 128))),
        high_room_(round_up(k <= kMostSorted ? k : Smallest<float>::room(k), kLanes<float>)),
        limits_(count + kSpareLimits, kNaN),
        high_values_(count * high_room_, kInfinity),
        nearest_values_(count * Smallest<Neighbour>::room(k)),
        states_(count),
        candidates_(full_ + count * kMostOffered),
        likely_(count * quota_ + 1) {
    for (Index q = 0; q < count; ++q) {
      states_[q] = {{high_values_ + q * high_room_, 0, kInfinity},
                    {nearest_values_ + q * Smallest<Neighbour>::room(k), 0, Neighbour::none()},
                    0};
      if (all_finite(queries + q * width_, width_)) {
        limits_[q] = kInfinity;
      } else {
        job.raise_alarm();
      }
    }
  }

  // Between calls of `make_room`, each query may be offered this many rows.
  static constexpr Index kMostOffered = 256;

  // NaN, which no bound is at most, for a bad query and for a few past the last.
  const float* limits() const { return limits_; }

  // Offers rows first + j for each bit j. high(j) bounds the distance from above, or is NaN.
  template <class High>
  HSFACE_INLINE void offer(Index q, Index first, std::uint64_t bits, const float* lows, High high) {
    Candidate* next = candidates_ + size_;
    for (; bits; bits &= bits - 1) {
      const int j = __builtin_ctzll(bits);
      const float upper = high(j);
      *next = {lows[j], upper, std::uint64_t(first + j) << 16 | q};
      next += lows[j] <= limits_[q];
      if (upper < limits_[q]) add_high(q, upper);
    }
    size_ = next - candidates_;
  }

  // Call after each step of a scan, with the number of rows seen. A `coarse` scan gets false when
  // its bounds rule out so little that a finer scan would be quicker.
  bool make_room(Index seen, bool coarse) {
    if (size_ < crowded_) return true;
    drop_ruled_out();
    if (2 * size_ < crowded_) return true;
    const bool grew = crowded_ < full_;
    crowded_ = least(full_, 2 * crowded_);
    if (grew && size_ < full_) return true;
    rescore_likely();
    // The share of survivors falls as a scan goes on, unless the bounds cannot tell the rows apart.
    if (coarse && survivors(seen) > (seen < 4 * full_ / count_ ? 0.7 : most_survivors_))
      return false;
    if (4 * size_ >= 3 * full_) rescore_rest(coarse);
    return true;
  }

  // Ends a scan; false as for `make_room`.
  bool finish(Index seen, bool coarse) {
    rescore_likely();
    // A second scan would have to rescore the nearest k again.
    if (coarse && count_ > 4 && size_ > count_ * (most_survivors_ * seen + 2 * k_)) return false;
    rescore_rest(coarse);
    return true;
  }

  // After `finish`: k neighbours, nearest first, padded with `Neighbour::none()`.
  const Neighbour* nearest(Index q) {
    Smallest<Neighbour>& found = states_[q].nearest;
    if (found.size > k_ + k_ / 2) found.trim(k_);
    sort_neighbours(found.values, found.size);
    for (; found.size < k_; ++found.size) found.values[found.size] = Neighbour::none();
    return found.values;
  }

 private:
  static constexpr Index kMostSorted = 32 * kLanes<float>, kSpareLimits = 32;

  struct State {
    Smallest<float> highs;
    Smallest<Neighbour> nearest;
    Index likely;
  };

  double survivors(Index seen) const { return double(size_ + rescored_) / (count_ * seen); }

  void lower_limit(Index q, float bound) { limits_[q] = bound < limits_[q] ? bound : limits_[q]; }

  // A short list is kept sorted, by an insertion with no branches.
  HSFACE_INLINE void add_high(Index q, float high) {
    if (k_ > kMostSorted) {
      if (states_[q].highs.add(high, k_)) lower_limit(q, states_[q].highs.kth);
      return;
    }
    float* sorted = high_values_ + q * high_room_;
    Floats before = splat(-kInfinity);
    for (Index i = 0; i < k_; i += kLanes<float>) {
      const Floats here = load<float>(sorted + i);
      store(sorted + i, smaller(here, larger(shuffle<ShiftInLast>(before, here), splat(high))));
      before = here;
    }
    lower_limit(q, sorted[k_ - 1]);
  }

  void limit_to(Index q, double distance) {
    const double bound = distance * scale_ * scale_ * (1 + 0x1p-22) + 0x1p-126;
    if (bound < std::numeric_limits<float>::max()) lower_limit(q, float(bound));
  }

  void drop_ruled_out() {
    Candidate* kept = candidates_;
    for (const Candidate *c = kept, *end = c + size_; c < end; ++c) {
      const Candidate candidate = *c;
      *kept = candidate;
      kept += candidate.low <= limits_[candidate.query()];
    }
    size_ = kept - candidates_;
  }

  // Rescores the rows whose upper bounds set the limits, which makes the limits nearly exact.
  void rescore_likely() {
    for (Index q = 0; q < count_; ++q) {
      states_[q].likely = 0;
      if (k_ > kMostSorted && states_[q].highs.trim(k_)) lower_limit(q, states_[q].highs.kth);
    }
    Candidate *kept = candidates_, *likely = likely_;
    for (const Candidate *c = kept, *end = c + size_; c < end; ++c) {
      const Candidate candidate = *c;
      Index& taken = states_[candidate.query()].likely;
      const bool take = (candidate.high <= limits_[candidate.query()]) & (taken < quota_);
      *kept = *likely = candidate;
      kept += !take & (candidate.low <= limits_[candidate.query()]), likely += take, taken += take;
    }
    size_ = kept - candidates_;
    rescore(likely_, likely - likely_, false);
    drop_ruled_out();
  }

  void rescore_rest(bool coarse) {
    rescore(candidates_, size_, coarse);
    rescored_ += size_, size_ = 0;
  }

  // Whether a float32 sum, at a third of the cost of the exact one, already rules the row out.
  HSFACE_INLINE bool screened_out(const Query* query, const Row* row, const Row* next,
                                  double kth) const {
    if constexpr (sizeof(Query) == 4) {
      const double sum = pair_square<float>(query, row, width_, next);
      const double error = (width_ / (4 * kLanes<float>)+16) * 0x1p-23;
      return sum < kInfinity && sum * (1 - error) - 0x1p-100 > kth;
    }
    return false;
  }

  // Queries that need the same row come within one panel of each other, and share its check.
  void check_row(Index row) {
    Index& recent = checked_[row % kPanelRows];
    if (recent == row + 1) return;
    recent = row + 1;
    if (row_checksum(rows_ + row * width_, width_) != checksums_[row]) job_.raise_alarm();
  }

  __attribute__((noinline)) void rescore(const Candidate* list, Index size, bool screen) {
    const Index ahead = ceil_div(4096, width_ * sizeof(Row) + 256);
    for (Index i = 0; i < size; ++i) {
      if (i % 1024 == 1023 && job_.cancelled()) return;
      const Index q = list[i].query();
      if (list[i].low > limits_[q]) continue;
      Smallest<Neighbour>& found = states_[q].nearest;
      const Query* query = queries_ + q * width_;
      const Row* row = rows_ + list[i].row() * width_;
      const Row* next = rows_ + list[least(i + ahead, size - 1)].row() * width_;
      const bool out = screen && screened_out(query, row, next, found.kth.distance());
      const double distance = out ? 0 : exact_square(query, row, width_, next);
      if (checksums_) check_row(list[i].row());
      if (out) continue;
      if (distance != distance) job_.raise_alarm();
      if (found.add(Neighbour::at(distance, list[i].row()), k_)) limit_to(q, found.kth.distance());
      if (found.size == k_ && found.kth.row == Neighbour::none().row) first_full(q);
    }
    for (Index q = 0; q < count_ && !screen; ++q) {
      Smallest<Neighbour>& found = states_[q].nearest;
      if (found.size > k_ + 4 && found.trim(k_)) limit_to(q, found.kth.distance());
    }
  }

  void first_full(Index q) {
    Smallest<Neighbour>& found = states_[q].nearest;
    found.kth = *std::max_element(found.values, found.values + k_);
    limit_to(q, found.kth.distance());
  }

  const Row* const rows_;
  const std::uint32_t* const checksums_;
  const Query* const queries_;
  const Index width_, count_, k_, quota_;
  const double scale_, most_survivors_;
  Job& job_;
  const Index full_;  // candidates at which rescoring cannot wait
  Index crowded_;     // candidates at which the list is next weeded
  const Index high_room_;
  Index size_ = 0, rescored_ = 0;
  Index checked_[kPanelRows] = {};  // rows plus 1
  Buffer<float> limits_, high_values_;
  Buffer<Neighbour> nearest_values_;
  Buffer<State> states_;
  Buffer<Candidate> candidates_, likely_;
};
