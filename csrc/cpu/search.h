// Exact search: shares the queries and the gallery among threads, and merges what they find.

template <class Query, class Row>
class Search {
 public:
  Search(const SearchArgs& a, Job& job) : a_(a), job_(job) {}

  void run() {
    const Index size = a_.gallery.size, width = a_.gallery.width, k = a_.k;
    const double cycles =
        double(a_.count + 8) * size * (width + 32) / 128 + double(a_.count) * k * (width / 4 + 200);
    const Index threads = job_.threads_for(cycles);
    // Few queries split the gallery instead, so that each thread reads only its own slice.
    const Index wanted = threads / ceil_div(a_.count, kFewQueries);
    const Index slices = k > kMostSliced ? 1 : most(1, least(wanted, size / (16 * k + 256)));
    const Index each = List::bytes_per_query(k) + List::kMostOffered * sizeof(Candidate) + width;
    const Index fit = most(1, least(kMostQueries, kMemory / threads / each));
    const Index groups = round_up(ceil_div(a_.count, fit), most(1, threads / slices));
    const Index group = ceil_div(a_.count, groups);
    Buffer<Neighbour> shares(slices > 1 ? a_.count * slices * k : 0);
    // With a huge k, even one query per thread would pass the memory budget.
    job_.run(ceil_div(a_.count, group) * slices, each * threads > kMemory ? 0 : cycles,
             [&](Index t) {
               const Index first = t / slices * group, slice = t % slices;
               find(first, least(group, a_.count - first), Slice(size, slice, slices),
                    [&](Index q, const Neighbour* found) {
                      if (slices == 1) return write(q, found);
                      std::copy_n(found, k, shares + (q * slices + slice) * k);
                    });
             });
    if (a_.gallery.checksums && job_.alarm()) return;
    for (Index q = 0; slices > 1 && q < a_.count && !job_.was_cancelled(); ++q) {
      Neighbour* found = shares + q * slices * k;
      for (Index slice = 1; slice < slices; ++slice) {
        std::copy_n(found + slice * k, slice > 1 ? k : 0, found + k);
        std::inplace_merge(found, found + k, found + 2 * k);
      }
      write(q, found);
    }
  }

 private:
  using List = Shortlist<Query, Row>;
  static constexpr Index kMemory = 160 << 20;  // scratch, for all threads together
  static constexpr Index kMostQueries = 512, kFewQueries = 48, kMostSliced = 2048;
  static constexpr double kMostSketchSurvivors = 0.03;

  template <class Report>
  void find(Index first, Index count, Slice slice, Report report) {
    const PackArgs& gallery = a_.gallery;
    const Query* queries = static_cast<const Query*>(a_.queries) + first * gallery.width;
    if (gallery.size <= a_.k + a_.k / 4 + 4)
      return gallery.checksums ? job_.raise_alarm() : rank_all(queries, first, count, report);
    if (a_.sketch.rows.codes && find_by_sketch(queries, first, count, slice, report)) return;
    for (bool coarse = gallery.quantiser.centre; !job_.cancelled(); coarse = false) {
      if (gallery.checksums && !coarse) return job_.raise_alarm();
      List list(gallery, queries, count, a_.k, coarse ? frame_scale(gallery) : 1, job_);
      if (coarse ? CodeScan<Query, Row>(gallery, queries, count, list).run(slice, job_)
                 : float_scan(gallery, queries, count, list, slice, job_)) {
        for (Index q = 0; q < count; ++q) report(first + q, list.nearest(q));
        return;
      }
    }
  }

  // False if so many rows survive that the full codes would be quicker.
  template <class Report>
  bool find_by_sketch(const Query* queries, Index first, Index count, Slice slice, Report report) {
    const SketchArgs& sketch = a_.sketch;
    const Query* stand_ins = static_cast<const Query*>(sketch.queries) + first * sketch.rows.width;
    List list(a_.gallery, queries, count, a_.k, 1, job_, kMostSketchSurvivors);
    if (!CodeScan<Query, Row>(sketch.rows, stand_ins, count, list, sketch.rests).run(slice, job_))
      return false;
    for (Index q = 0; q < count; ++q) report(first + q, list.nearest(q));
    return true;
  }

  // When nearly every row is wanted, a scan has nothing to rule out.
  template <class Report>
  void rank_all(const Query* queries, Index first, Index count, Report report) {
    const Index size = a_.gallery.size, width = a_.gallery.width;
    const Index batch = std::clamp<Index>((1 << 16) / size, 1, least(count, 16));
    Buffer<Neighbour> found(batch * size);
    for (Index begin = 0; begin < count; begin += batch) {
      if (begin * size % 4096 < batch * size && job_.cancelled()) return;
      const Index end = least(count, begin + batch);
      for (Index j = 0; j < size; ++j) {
        const Row* row = static_cast<const Row*>(a_.gallery.rows) + j * width;
        for (Index q = begin; q < end; ++q) {
          const double distance = exact_square(queries + q * width, row, width, row + width);
          if (distance != distance) job_.raise_alarm();
          found[(q - begin) * size + j] = Neighbour::at(distance, j);
        }
      }
      for (Index q = begin; q < end; ++q) {
        sort_neighbours(found + (q - begin) * size, size);
        report(first + q, found + (q - begin) * size);
      }
    }
  }

  // A query that is not finite has no neighbours: it gets NaN and the first k rows.
  void write(Index q, const Neighbour* found) {
    for (Index j = 0; j < a_.k; ++j) {
      static_cast<Query*>(a_.distances)[q * a_.k + j] = Query(found[j].distance());
      a_.indices[q * a_.k + j] = found[j].row < a_.gallery.size ? found[j].row : j;
    }
  }

  const SearchArgs& a_;
  Job& job_;
};

void search(const SearchArgs& a, Job& job) {
  if (a.gallery.wide) return Search<double, double>(a, job).run();
  if (a.wide) return Search<double, float>(a, job).run();
  Search<float, float>(a, job).run();
}
