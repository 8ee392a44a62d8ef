#include "decoder/batch.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <stdexcept>
#include <string>

namespace decoder {
namespace {

std::vector<Ending> SearchWhole(BeamSearch& search, const Frames& frames, size_t count) {
  search.Feed(frames);
  const std::vector<Mark> settled = search.TakeSettled();
  std::vector<Ending> endings = search.Best(count);
  for (Ending& ending : endings) {
    ending.marks.insert(ending.marks.begin(), settled.begin(), settled.end());
  }
  return endings;
}

// So that no thread is left with a long utterance when the others are done.
std::vector<size_t> LongestFirst(const std::vector<Frames>& batch) {
  std::vector<size_t> order(batch.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return batch[a].count > batch[b].count; });
  return order;
}

}  // namespace

std::vector<std::vector<Ending>> SearchBatch(const BeamSearch& fresh,
                                             const std::vector<Frames>& batch, size_t count,
                                             size_t threads) {
  const std::vector<size_t> order = LongestFirst(batch);
  std::vector<std::vector<Ending>> results(batch.size());
  std::atomic<size_t> next{0};
  const auto work = [&] {
    BeamSearch search = fresh;
    for (size_t turn = next++; turn < order.size(); turn = next++) {
      const size_t item = order[turn];
      search = fresh;  // reuses the buffers of the utterance before
      try {
        results[item] = SearchWhole(search, batch[item], count);
      } catch (const std::invalid_argument& error) {
        next = order.size();
        if (batch.size() == 1) throw;
        throw std::invalid_argument("Batch item " + std::to_string(item) + ": " + error.what());
      }
    }
  };
  std::vector<std::future<void>> workers;  // each waits for its thread when destroyed
  while (workers.size() + 1 < std::min(threads, batch.size())) {
    workers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& worker : workers) worker.get();
  return results;
}

}  // namespace decoder
